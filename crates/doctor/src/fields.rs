//! Reading objects of any version of Kubernetes, and manifests that may be wrong. What is absent reads as empty.

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// Paths have dots between their keys.
pub trait Fields {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn words(&self, path: &str) -> Vec<&str> {
        self.list(path).iter().filter_map(Value::as_str).collect()
    }

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn number(&self, path: &str) -> Option<i64> {
        self.at(path).as_i64().or_else(|| self.text(path).parse().ok())
    }

    fn pairs(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(path).as_object().into_iter().flatten()
    }

    fn time(&self, path: &str) -> Option<OffsetDateTime> {
        OffsetDateTime::parse(self.text(path), &Rfc3339).ok()
    }

    /// In bytes, cores or pieces.
    fn quantity(&self, path: &str) -> f64 {
        amount(self.at(path))
    }

    fn condition(&self, name: &str) -> &Value {
        self.list("status.conditions").iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }
}

pub fn amount(quantity: &Value) -> f64 {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().unwrap_or_default() };
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power = |unit: &str| "KMGTPE".find(&unit.to_uppercase()).map_or(0, |index| index as i32 + 1);
    let factor = match &text[digits.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "u" => 1e-6,
        "n" => 1e-9,
        unit => unit.strip_suffix('i').map_or_else(|| 1000f64.powi(power(unit)), |unit| 1024f64.powi(power(unit))),
    };
    digits.parse::<f64>().unwrap_or_default() * factor
}

/// A value as it would be written on a command line.
pub fn bare(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// `a=b,c=d`.
pub fn labels_text(labels: &Value) -> String {
    let pairs = labels.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", bare(value)));
    pairs.collect::<Vec<_>>().join(",")
}

/// The first few, for a sentence.
pub fn some_of(names: impl IntoIterator<Item: ToString>) -> String {
    let mut names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    let more = names.split_off(names.len().min(6)).len();
    match (names.len(), more) {
        (0, _) => "none".to_owned(),
        (_, 0) => names.join(", "),
        _ => format!("{} and {more} more", names.join(", ")),
    }
}

/// What `written` may be a slip for.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&written.to_lowercase(), &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.85).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_are_read_in_every_spelling() {
        let written = json!(["1Gi", "1G", "2k", "250m", "1.5", 2, 0.5, "1e3", "1Ki", "", null]);
        let meant = [1073741824.0, 1e9, 2000.0, 0.25, 1.5, 2.0, 0.5, 1000.0, 1024.0, 0.0, 0.0];
        assert_eq!(written.as_array().unwrap().iter().map(amount).collect::<Vec<_>>(), meant);
    }
}
