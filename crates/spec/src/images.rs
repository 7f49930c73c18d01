//! Images' names, and how registries are reached.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::{checked_text, is_word, text_form};
use crate::yaml::values::{flag, is_default};
use crate::{Invalid, RegistryName, Secret};

const DOCKER_HUB: &str = "docker.io";

/// How an image registry is reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Registry {
    /// The registry's host, and port if any, as written in image names.
    pub name: RegistryName,
    /// Allow plain HTTP, and HTTPS with a certificate that cannot be verified.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "flag")]
    pub insecure: bool,
    /// A PEM file with the CA that signed the registry's certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    /// The user to log in as. Every node gets this login, so give it pull rights only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub username: Option<String>,
    /// The user's password. It is stored encrypted in the state, so later files can omit it.
    #[serde(default, skip_serializing)]
    #[schemars(with = "Option<String>")]
    pub password: Option<Secret>,
}

impl Registry {
    pub fn plain(name: RegistryName, insecure: bool) -> Self {
        Self { name, insecure, ca_file: None, username: None, password: None }
    }
}

fn is_repository(path: &str) -> bool {
    let is_part = |part| is_word(part, "-_.", 255) && !part.contains(|c: char| c.is_ascii_uppercase());
    path.len() <= 255 && path.split('/').all(is_part)
}

checked_text!(
    /// A registry, and perhaps a path within it.
    RegistryPath,
    "registry",
    "write a host, with a port and a lower-case path if it needs them, such as `registry.example:5000/lima`",
    |text| {
        let (host, path) = text.split_once('/').unwrap_or((text, ""));
        host.parse::<RegistryName>().is_ok() && (path.is_empty() || is_repository(path.trim_end_matches('/')))
    }
);

impl RegistryPath {
    pub fn host(&self) -> RegistryName {
        self.0.split('/').next().unwrap_or_default().parse().expect("it was checked")
    }

    /// What goes before the `/` of an image's name.
    pub fn prefix(&self) -> &str {
        self.0.trim_end_matches('/')
    }

    /// `image` as `repository` under this path.
    pub fn holding(&self, repository: &str, image: &ImageName) -> ImageName {
        let within = self.prefix().split_once('/').map(|(_, path)| format!("{path}/")).unwrap_or_default();
        ImageName { registry: self.host(), repository: within + repository, ..image.clone() }
    }

    /// Where a site keeps another registry's image: under that registry's name, as LIMA's manual has it.
    pub fn copy_of(&self, image: &ImageName) -> ImageName {
        if image.to_string().starts_with(&format!("{}/", self.prefix())) {
            return image.clone();
        }
        self.holding(&format!("{}/{}", image.registry.as_dir(), image.repository), image)
    }
}

impl From<RegistryName> for RegistryPath {
    fn from(name: RegistryName) -> Self {
        Self(name.to_string())
    }
}

impl RegistryName {
    /// As part of a repository's path.
    pub fn as_dir(&self) -> String {
        self.as_str().to_lowercase().replace(':', "_")
    }
}

/// In full, as runtimes know it: `nginx` is `docker.io/library/nginx:latest`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageName {
    pub registry: RegistryName,
    pub repository: String,
    pub tag: Option<String>,
    /// `sha256:…`. There is always this or a tag.
    pub digest: Option<String>,
}

impl FromStr for ImageName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "write it as for `docker pull`, such as `nginx:1.27` or `registry.example:5000/team/app:2`";
        let parse = || {
            let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
            let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
            let (host, rest) = rest.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, rest));
            let host = if host == "index.docker.io" { DOCKER_HUB } else { host };
            let (path, tag) = rest.split_once(':').map_or((rest, None), |(path, tag)| (path, Some(tag)));
            let is_tag = |tag: &str| {
                (1..=128).contains(&tag.len())
                    && !tag.starts_with(['.', '-'])
                    && tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
            };
            let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            let is_digest = |digest: &str| digest.strip_prefix("sha256:").is_some_and(is_hex);
            (is_repository(path) && tag.is_none_or(is_tag) && digest.is_none_or(is_digest)).then_some(())?;
            let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
            Some(Self {
                registry: host.parse().ok()?,
                repository: format!("{library}{path}"),
                tag: tag.or(digest.is_none().then_some("latest")).map(str::to_owned),
                digest: digest.map(str::to_owned),
            })
        };
        parse().ok_or_else(|| Invalid::new("image name", text, RULE))
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

text_form!(ImageName);

/// LIMA's `images` file: a name on each line. A YAML list of names reads the same.
pub fn image_list(name: &str, bytes: &[u8]) -> Result<Vec<ImageName>, crate::FileError> {
    let text = crate::yaml::Source::new(name, bytes)?.into_text();
    let mut images = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let word = line.split('#').next().unwrap_or_default().trim();
        let word = word.strip_prefix("- ").unwrap_or(word).trim().trim_matches(['"', '\'']);
        if !word.is_empty() && word != "---" {
            let image = word.parse().map_err(|error: Invalid| crate::FileError {
                file: name.to_owned(),
                line: Some(number),
                message: error.to_string(),
                hint: Some("list one image on each line".to_owned()),
            })?;
            if !images.contains(&image) {
                images.push(image);
            }
        }
    }
    Ok(images)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn names_are_completed_as_docker_does_and_copied_as_lima_does() {
        let image_registry: RegistryPath = "hub.example:5000/lima/".parse().unwrap();
        for (written, full, copy) in [
            ("nginx", "docker.io/library/nginx:latest", "docker.io/library/nginx:latest"),
            ("calico/node:v3", "docker.io/calico/node:v3", "docker.io/calico/node:v3"),
            ("localhost:5000/app:_1", "localhost:5000/app:_1", "localhost_5000/app:_1"),
            ("hub.example:5000/lima/app:1", "hub.example:5000/lima/app:1", "app:1"),
        ] {
            let name: ImageName = written.parse().unwrap();
            assert_eq!(name.to_string(), full);
            assert_eq!(image_registry.copy_of(&name).to_string(), format!("hub.example:5000/lima/{copy}"));
        }
        for bad in ["", "App", "a//b", "a/../b", "a:", "a:b:c", "a@sha256:0", "a b", "-a", "https://a.b/c"] {
            assert!(bad.parse::<ImageName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let plain = image_list("images", b"a:1\nb/c:2\n").unwrap();
        assert_eq!(
            image_list("images", "\u{FEFF}# ours\r\n- \"a:1\"\r\n\r\n  b/c:2 # x\r\na:1".as_bytes()).unwrap(),
            plain
        );
        insta::assert_snapshot!(image_list("images", b"a:1\nb c\n").unwrap_err(), @r#"
        images:2: "b c" is not a valid image name: write it as for `docker pull`, such as `nginx:1.27` or `registry.example:5000/team/app:2`
        "#);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_name_reads_back_as_it_is_written(text in "([a-b.]{1,4}(:5)?/)?[a-bA/._-]{1,5}(:[a1.]{0,2})?(@sha256:a{63,64})?") {
            if let Ok(name) = text.parse::<ImageName>() {
                prop_assert_eq!(name.to_string().parse(), Ok(name));
            }
        }
    }
}
