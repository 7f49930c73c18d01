//! The official programs and images of one version.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use futures::future::try_join_all;

use super::Upstream;
use super::files::ReleasedFile;
use crate::assemble::{CNI_PLUGINS, CONTAINERD_PROGRAMS, ETCD_PROGRAMS, NODE_PROGRAMS, SourceFiles};
use crate::cache::blocking;
use crate::content::Content;
use crate::{Error, Fetcher, Image, ImageRole, PackageSetSpec, Result, archive};

impl Fetcher {
    pub(crate) async fn upstream_files(
        &self,
        PackageSetSpec { version, architecture, .. }: PackageSetSpec,
    ) -> Result<SourceFiles> {
        let (line, platform) = (Upstream::table().line(version)?, format!("linux/{architecture}"));
        let programs = try_join_all(NODE_PROGRAMS.map(async |name| {
            let digest = self.released_file(ReleasedFile::kubernetes(name, version, &platform)).await?;
            Ok::<_, Error>((name.to_owned(), Content::open(&self.cache.blob(digest))?))
        }));
        // etcd's image is assembled from its release, since registry.k8s.io has few of its patches.
        let archives: [(_, &'static [&str]); 4] = [
            (ReleasedFile::containerd(line.containerd, architecture), &CONTAINERD_PROGRAMS),
            (ReleasedFile::cni_plugins(line.cni_plugins, architecture), &CNI_PLUGINS),
            (ReleasedFile::etcd(line.etcd, architecture), &ETCD_PROGRAMS),
            (ReleasedFile::crictl(line.crictl, architecture), &["crictl"]),
        ];
        let archives = try_join_all(
            archives.map(async |(file, names)| unpack(self.cache.blob(self.released_file(file).await?), names).await),
        );

        let official = ImageRole::ALL.iter().copied().filter_map(|role| match role {
            ImageRole::ApiServer | ImageRole::ControllerManager | ImageRole::Scheduler | ImageRole::Proxy => {
                Some((role, role.name(), format!("v{version}")))
            }
            ImageRole::CoreDns => Some((role, "coredns/coredns", format!("v{}", line.coredns))),
            ImageRole::Pause => Some((role, role.name(), line.pause.clone())),
            ImageRole::Etcd | ImageRole::Agent | ImageRole::Busybox | ImageRole::Registry => None,
        });
        let images = try_join_all(official.map(async |(role, repository, tag)| {
            let name = format!("registry.k8s.io/{repository}:{tag}").parse().expect("the table's tags are checked");
            let archive = self.image(&name, architecture).await?.archive;
            Ok::<_, Error>(Image { common_tag: None, role, tag, archive, origin: Some(name) })
        }));
        let (programs, archives, images) = futures::try_join!(programs, archives, images)?;
        let programs = programs.into_iter().chain(archives.into_iter().flatten()).collect();
        let versions = [("containerd", line.containerd), ("etcd", line.etcd), ("crictl", line.crictl)].into();
        Ok(SourceFiles { programs, images, coredns: line.coredns, versions })
    }
}

async fn unpack(path: PathBuf, names: &'static [&str]) -> Result<BTreeMap<String, Content>> {
    let wanted = |entry: &Path| names.iter().find(|name| entry.ends_with(name)).map(ToString::to_string);
    blocking(move || {
        let found =
            File::open(&path).and_then(|file| archive::pick(file, wanted)).map_err(Error::io("unpack", &path))?;
        match names.iter().find(|name| !found.contains_key(**name)) {
            Some(missing) => Err(Error::unusable(path.display(), format!("it has no {missing}"))),
            None => Ok(found),
        }
    })
    .await
}
