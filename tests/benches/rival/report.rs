//! Medians, spreads and ratios.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::contestant::{Side, official_images};
use crate::measures::Reading;
use crate::profile::Share;

pub struct Measure {
    pub id: &'static str,
    unit: &'static str,
    /// Our median over kind's, at most.
    target: f64,
}

pub const MEASURES: [Measure; 11] = [
    Measure { id: "create3", unit: "s", target: 0.4 },
    Measure { id: "create1", unit: "s", target: 0.4 },
    Measure { id: "create-ha", unit: "s", target: 0.4 },
    Measure { id: "restart", unit: "s", target: 0.35 },
    Measure { id: "load", unit: "s", target: 0.5 },
    Measure { id: "reload", unit: "s", target: 0.05 },
    Measure { id: "idle-memory", unit: "MiB", target: 1.0 },
    Measure { id: "idle-cpu", unit: "millicores", target: 0.8 },
    Measure { id: "first", unit: "s", target: 0.8 },
    Measure { id: "reset", unit: "s", target: 0.1 },
    Measure { id: "clone", unit: "s", target: 0.4 },
];

/// In rising order.
#[derive(Default)]
struct Readings(Vec<f64>);

impl Readings {
    fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    fn figure(&self, unit: &str) -> String {
        format!("{:.*} {unit}", usize::from(unit == "s"), self.median())
    }

    fn words(&self, unit: &str) -> String {
        let places = usize::from(unit == "s");
        format!("{} ({:.places$} to {:.places$})", self.figure(unit), self.0[0], self.0[self.0.len() - 1])
    }

    fn json(&self) -> Value {
        json!({ "median": self.median(), "least": self.0.first(), "most": self.0.last(), "runs": self.0.len() })
    }
}

#[derive(Default)]
pub struct Results {
    values: BTreeMap<(&'static str, Side), Readings>,
    profiles: BTreeMap<(&'static str, Side, Share), Readings>,
}

fn images() -> &'static str {
    if official_images().is_some() { "official" } else { "stand-ins" }
}

impl Results {
    pub fn add(&mut self, side: Side, Reading { id, value, profile }: Reading) {
        self.values.entry((id, side)).or_default().add(value);
        for (share, seconds) in profile.into_iter().flat_map(|profile| profile.0) {
            self.profiles.entry((id, side, share)).or_default().add(seconds);
        }
    }

    /// Ours, kind's, and the ratio of their medians.
    fn rows(&self) -> impl Iterator<Item = (&'static Measure, &Readings, &Readings, f64)> {
        MEASURES.iter().filter_map(|measure| {
            let (ours, kind) =
                (self.values.get(&(measure.id, Side::Ours))?, self.values.get(&(measure.id, Side::Kind))?);
            Some((measure, ours, kind, ours.median() / kind.median()))
        })
    }

    pub fn tables(&self) -> String {
        if self.profiles.is_empty() { self.ratios() } else { format!("{}\n\n{}", self.ratios(), self.profile()) }
    }

    /// A column for each measure that has one, with our median and kind's in each cell.
    fn profile(&self) -> String {
        let is_profiled = |id: &&str| self.profiles.keys().any(|(profiled, ..)| profiled == id);
        let ids: Vec<&str> = MEASURES.iter().map(|measure| measure.id).filter(is_profiled).collect();
        let line = |first: &str, cell: &dyn Fn(&'static str) -> String| {
            format!("| {first} | {} |", Vec::from_iter(ids.iter().copied().map(cell)).join(" | "))
        };
        let row = |share: Share| {
            let median = |id, side| self.profiles.get(&(id, side, share)).map_or(0.0, Readings::median);
            line(share.name(), &|id| format!("{:.1} / {:.1}", median(id, Side::Ours), median(id, Side::Kind)))
        };
        let head = [line("Core-seconds, ours / kind's", &|id| format!("`{id}`")), line("---", &|_| "---".to_owned())];
        let shares: BTreeSet<Share> = self.profiles.keys().map(|(.., share)| *share).collect();
        Vec::from_iter(head.into_iter().chain(shares.into_iter().map(row))).join("\n")
    }

    fn ratios(&self) -> String {
        let rows = self.rows().map(|(Measure { id, unit, target }, ours, kind, ratio)| {
            let verdict = if ratio <= *target { "met" } else { "missed" };
            format!("| `{id}` | {} | {} | {ratio:.2} | {target}, {verdict} |\n", ours.words(unit), kind.words(unit))
        });
        let rows: String = rows.collect();
        format!(
            "| Id | kubewright | kind | Ratio | Target |\n|---|---|---|---|---|\n{rows}\nkind's images: {}",
            images()
        )
    }

    /// A pair of bars for each measure, with kind's always of one length.
    pub fn chart(&self) -> String {
        let pair = |(row, (measure, ours, kind, ratio)): (usize, (&Measure, &Readings, &Readings, f64))| {
            let top = 10 + 46 * row;
            let bar = |top: usize, side: Side, readings: &Readings, share: f64, colour: &str| {
                let (width, figure) = ((300.0 * share).round(), readings.figure(measure.unit));
                let label = format!("<text x='{}' y='{}'>{} {figure}</text>", width + 116.0, top + 13, side.name());
                format!("<rect x='110' y='{top}' width='{width}' height='16' fill='{colour}'/>{label}\n")
            };
            let name = format!("<text x='10' y='{}'>{}</text>\n", top + 22, measure.id);
            name + &bar(top, Side::Ours, ours, ratio, "#1f6feb") + &bar(top + 18, Side::Kind, kind, 1.0, "#b0b6bd")
        };
        let (pairs, height) = (String::from_iter(self.rows().enumerate().map(pair)), 10 + 46 * self.rows().count());
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='{height}' font-family='sans-serif' font-size='13'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{pairs}</svg>\n"
        )
    }

    pub fn json(&self) -> Value {
        let rows = self.rows().map(|(Measure { id, unit, target }, ours, kind, ratio)| {
            let (ours, kind) = (ours.json(), kind.json());
            (*id, json!({ "ratio": ratio, "target": target, "unit": unit, "kubewright": ours, "kind": kind, "kindImages": images() }))
        });
        rows.collect()
    }
}
