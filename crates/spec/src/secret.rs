//! Text that must not be shown.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A key or a password. It has no `Display`, and `Debug` hides it.
///
/// It does serialize, so keep it out of every type that is printed or stored unencrypted.
#[derive(Debug, Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.expose())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self::new)
    }
}

/// One value, such as a URL or an image's name, with `[hidden]` in place of a `USER:PASSWORD` before its host.
///
/// It need not be a valid URL: an unescaped `/`, `#`, `@` or space in the password is what makes many invalid.
pub fn without_login(value: &str) -> String {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphabetic());
    let start = value.find("://").filter(|end| is_scheme(&value[..*end])).map_or(0, |end| end + 3);
    let end = value.rmatch_indices('@').map(|(at, _)| at).find(|at| !value[*at..].starts_with("@sha256:"));
    // On the web, a lone user is a token.
    match end.filter(|end| value[start..*end].contains(':') || value[..start].starts_with("http")) {
        Some(end) => format!("{}[hidden]{}", &value[..start], &value[end..]),
        None => value.to_owned(),
    }
}

/// The same for each word of a message.
pub fn without_logins(text: &str) -> String {
    let of_word = |word: &str| {
        let value = word.trim_start_matches(|c: char| c.is_ascii_punctuation());
        format!("{}{}", &word[..word.len() - value.len()], without_login(value))
    };
    text.split_inclusive(char::is_whitespace).map(of_word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_hidden_and_all_else_stays() {
        for (value, shown) in [
            ("https://me:a/b#c@d e@hub.example/x", "https://[hidden]@hub.example/x"),
            ("me:word@hub.example:5000/app@sha256:0", "[hidden]@hub.example:5000/app@sha256:0"),
            ("https://token@hub.example", "https://[hidden]@hub.example"),
            ("me:a://b@hub.example", "[hidden]@hub.example"),
        ] {
            assert_eq!(without_login(value), shown);
        }
        assert_eq!(without_logins("no `http://a:b@c`\n here"), "no `http://[hidden]@c`\n here");
        let harmless = "hint: ops@192.0.2.1:22 ssh://ops@nas app:1@sha256:0 https://hub.example:5000/a";
        assert_eq!(without_logins(harmless), harmless);
    }
}
