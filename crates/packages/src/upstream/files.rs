//! Released files: where each is, and the checksum that is published beside it.

use kw_spec::Version;

use super::Upstream;
use crate::download::Download;
use crate::{Architecture, Digest, Error, Fetcher, Progress, Result, http};

pub struct ReleasedFile {
    /// `HOST/PATH`.
    place: String,
    /// The suffix that gives the address of its checksum file.
    checksum: &'static str,
}

impl ReleasedFile {
    /// `platform` is as in `linux/amd64`.
    pub fn kubernetes(program: &str, version: Version, platform: &str) -> Self {
        Self { place: format!("dl.k8s.io/release/v{version}/bin/{platform}/{program}"), checksum: ".sha256" }
    }

    /// The static build, since the other needs a newer libc than some hosts have.
    pub fn containerd(architecture: Architecture) -> Self {
        let version = Upstream::builtin().containerd;
        let file = format!("containerd-static-{version}-linux-{architecture}.tar.gz");
        Self {
            place: format!("github.com/containerd/containerd/releases/download/v{version}/{file}"),
            checksum: ".sha256sum",
        }
    }

    pub fn cni_plugins(architecture: Architecture) -> Self {
        let version = Upstream::builtin().cni_plugins;
        let file = format!("cni-plugins-linux-{architecture}-v{version}.tgz");
        Self {
            place: format!("github.com/containernetworking/plugins/releases/download/v{version}/{file}"),
            checksum: ".sha256",
        }
    }

    pub fn crio(version: Version, architecture: Architecture) -> Self {
        let place = format!("storage.googleapis.com/cri-o/artifacts/cri-o.{architecture}.v{version}.tar.gz");
        Self { place, checksum: ".sha256sum" }
    }

    pub fn key(&self) -> Digest {
        Digest::of_value(&("release", &self.place))
    }

    pub async fn published_digest(&self) -> Result<Digest> {
        let url = http::address(&format!("{}{}", self.place, self.checksum))?;
        digest_in(&http::small_file(&url).await?)
            .ok_or_else(|| Error::unusable(http::redacted(&url), "it holds no SHA-256"))
    }
}

/// A checksum file holds the digest alone, or followed by a file name.
fn digest_in(checksum_file: &[u8]) -> Option<Digest> {
    let text = kw_spec::yaml::Source::new("", checksum_file).ok()?.into_text();
    text.split_whitespace().next()?.to_owned().try_into().ok()
}

impl Fetcher {
    pub(crate) async fn released_file(&self, release: ReleasedFile) -> Result<Digest> {
        if let Some(digest) = self.cache.indexed(release.key()).await? {
            return Ok(digest);
        }
        let (url, sha256) = (http::address(&release.place)?, release.published_digest().await?);
        self.report(Progress::Working(format!("downloading {}", http::redacted(&url))));
        Download { url, size: None, sha256 }.fetch(&self.cache, &|_| ()).await?;
        self.cache.write_index(release.key(), &sha256).map(|()| sha256)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_projects_form_of_checksum_is_read() {
        let digest = Digest::of("");
        for text in [format!("{digest}"), format!("{digest}  a.tar.gz\n"), format!("\u{FEFF}{digest} *a\r\n")] {
            assert_eq!(digest_in(text.as_bytes()), Some(digest), "{text:?}");
        }
        assert_eq!([digest_in(b""), digest_in(b"<html>log in</html>")], [None, None]);
    }
}
