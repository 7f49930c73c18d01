//! A directory that an NFS server shares.

use std::fmt;
use std::str::FromStr;

/// `HOST:/PATH`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub server: String,
    /// It starts with `/`, and does not end with one unless that is all.
    pub path: String,
}

impl Share {
    pub fn new(server: &str, path: &str) -> Result<Self, String> {
        let server = server.trim_start_matches('[').trim_end_matches(']');
        if server.is_empty() || !server.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            return Err(format!("{server:?} is not a server's name or address"));
        }
        let parts: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
        if parts.contains(&"..") || path.contains(char::is_control) {
            return Err(format!("the share {path:?} has `..` or a control character in it"));
        }
        Ok(Self { server: server.to_owned(), path: format!("/{}", parts.join("/")) })
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let end_of_address = text.starts_with('[').then(|| text.find(']')).flatten().unwrap_or(0);
        let colon = text[end_of_address..].find(':').ok_or_else(|| format!("{text:?} is not HOST:/PATH"))?;
        Self::new(&text[..end_of_address + colon], &text[end_of_address + colon + 1..])
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.server.contains(':') {
            true => write!(f, "[{}]:{}", self.server, self.path),
            false => write!(f, "{}:{}", self.server, self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_has_one_spelling() {
        for (written, meant) in
            [("nas:data//a b/", "nas:/data/a b"), ("[fd00::1]:/a:b", "[fd00::1]:/a:b"), ("a:", "a:/")]
        {
            assert_eq!(written.parse::<Share>().unwrap().to_string(), meant);
        }
        for bad in ["nas", ":/a", "a,b:/c", "nas:/a/../b"] {
            assert!(bad.parse::<Share>().is_err(), "{bad}");
        }
    }
}
