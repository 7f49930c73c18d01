//! Which Kubernetes a minor means, or no version at all.

use kw_spec::{Minor, Source, Version, VersionRequest};

use super::Upstream;
use super::files::ReleasedFile;
use crate::{Cache, Catalog, Error, Result, http};

#[derive(Debug, Clone, Copy)]
pub struct Wish {
    pub version: Option<VersionRequest>,
    pub source: Option<Source>,
    /// With no version named, a laptop may get one that is past its end of life, and servers may not.
    pub is_local: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Choice {
    pub version: Version,
    /// Why it is not what upstream has.
    pub notice: Option<String>,
}

impl Wish {
    /// The choice, if it needs no word from upstream.
    fn settled(self) -> Option<Version> {
        let catalog = Catalog::builtin();
        match (self.version, self.source) {
            (Some(VersionRequest::Exact(version)), _) => Some(version),
            (Some(VersionRequest::NewestOf(minor)), Some(Source::Catalog)) => catalog.newest_of(minor),
            (None, Some(Source::Catalog)) => Some(catalog.default_kubernetes),
            _ => None,
        }
    }

    fn minor(self) -> Minor {
        self.version.map_or(Upstream::table().default, VersionRequest::line)
    }

    /// The likely choice, for a command that asks no server.
    pub fn guess(self) -> Version {
        self.settled().unwrap_or_else(|| Upstream::table().newest_known(VersionRequest::NewestOf(self.minor())))
    }

    pub async fn choose(self, cache: &Cache) -> Result<Choice> {
        Upstream::table().check(self.guess())?;
        let answer = match self.settled() {
            Some(version) => Ok(version),
            None => newest_patch(self.minor()).await,
        };
        match answer {
            Ok(version) => Ok(Choice { version, notice: None }),
            Err(error @ Error::BadMirror { .. }) => Err(error),
            Err(error) => self.fall_back(error, &cache.kubernetes_versions()),
        }
    }

    fn fall_back(self, error: Error, cached: &[(Version, Source)]) -> Result<Choice> {
        let (catalog, wanted) = (Catalog::builtin(), self.minor());
        let is_fit = |version: &Version| match self.version {
            Some(_) => version.line() == wanted,
            None => Upstream::table().end_of_life(*version).is_none(),
        };
        let cached = cached.iter().filter(|(_, source)| *source >= self.source.unwrap_or_default());
        let cached = cached.map(|(version, _)| *version).filter(|version| !version.is_pre_release() && is_fit(version));
        let listed = match self.version {
            Some(_) => catalog.newest_of(wanted),
            None => Some(catalog.default_kubernetes).filter(|version| self.is_local || is_fit(version)),
        };
        let listed = listed.filter(|_| self.source != Some(Source::Upstream));
        let offers = listed.map(|version| (version, "catalog")).into_iter().chain(cached.map(|own| (own, "cache")));
        let Some((version, place)) = offers.max_by_key(|(version, _)| *version) else {
            let mut hint = "name a mirror in KUBEWRIGHT_MIRRORS, or `import` a bundle".to_owned();
            if self.version.is_none() {
                let older = catalog.default_kubernetes;
                hint += &format!(
                    "; or take the catalog's older version, with `--kubernetes-version {older}` or the file's `kubernetesVersion`"
                );
            }
            return Err(Error::NoUpstream { what: format!("Kubernetes {wanted}"), hint, source: error.into() });
        };
        let notice = format!(
            "taking Kubernetes {version} from the {place}, since upstream did not name the newest {wanted}: {error}"
        );
        Ok(Choice { version, notice: Some(notice) })
    }
}

async fn newest_patch(minor: Minor) -> Result<Version> {
    let url = http::address(&format!("dl.k8s.io/release/stable-{minor}.txt"))?;
    let ask = async {
        match http::small_file(&url).await {
            Ok(text) => {
                let named = String::from_utf8_lossy(&text).trim().parse::<Version>().ok();
                let unusable = || Error::unusable(http::redacted(&url), format!("it names no release of {minor}"));
                named.filter(|version| version.line() == minor).ok_or_else(unusable)
            }
            // A mirror may have the releases, and not the file that names the newest.
            Err(missing @ Error::Download { .. }) => {
                let known = Upstream::table().newest_known(VersionRequest::NewestOf(minor));
                let platform = format!("linux/{}", crate::architecture::own_processor());
                let kubelet = ReleasedFile::kubernetes("kubelet", known, &platform);
                kubelet.published_digest().await.map(|_| known).map_err(|_| missing)
            }
            Err(other) => Err(other),
        }
    };
    tokio::time::timeout(http::PATIENCE, ask).await.unwrap_or_else(|_| Err(http::silent(&url)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No version in these is near its end of life, whatever the day.
    fn fall_back(version: &str, source: Option<Source>, is_local: bool, cached: &[&str]) -> String {
        let wish = Wish { version: version.parse().ok(), source, is_local };
        let cached = Vec::from_iter(cached.iter().map(|text| (text.parse().unwrap(), Source::Upstream)));
        wish.fall_back(Error::NoHome, &cached).map_or("refused".to_owned(), |choice| choice.version.to_string())
    }

    #[test]
    fn with_no_version_the_cache_comes_first_and_hosts_get_nothing_unsupported() {
        assert_eq!(fall_back("", None, false, &["1.90.1", "1.91.0", "1.92.0-rc.1", "1.34.12"]), "1.91.0");
        assert_eq!(fall_back("", None, true, &["1.34.12"]), "1.34.3");
        assert_eq!(fall_back("", None, false, &["1.34.12"]), "refused");
        assert_eq!(fall_back("", Some(Source::Upstream), true, &[]), "refused");
    }

    #[test]
    fn a_minor_is_never_replaced_with_another() {
        assert_eq!(fall_back("1.34", None, false, &["1.34.2", "1.90.1"]), "1.34.3");
        assert_eq!(fall_back("1.34", None, false, &["1.34.12", "1.34.9"]), "1.34.12");
        assert_eq!(fall_back("1.35", None, true, &["1.90.1"]), "refused");
    }
}
