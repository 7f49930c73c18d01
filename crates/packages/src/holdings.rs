//! The store as a whole: what it has, whether that is undamaged, and what it could do without.

use std::collections::{BTreeSet, HashSet};

use kw_spec::{ImageName, Source, Version};
use serde::Serialize;

use crate::supply::read_agent;
use crate::{
    AddonImage, Architecture, Cache, CachedImage, Catalog, Crio, Digest, NfsServer, Order, Overlay, PackageSet, Result,
    Upstream, debian, kubectl,
};

/// The field names are a public interface.
#[derive(Debug, Clone, Serialize)]
pub struct CachedArtifact {
    pub software: &'static str,
    pub version: Version,
    pub architecture: Architecture,
    pub source: Source,
    /// `downloaded`, or `available` to be.
    pub status: &'static str,
    /// What `pull maintenance` takes.
    pub package: String,
}

/// What one cluster needs of the store.
#[derive(Debug, Clone)]
pub struct InUse {
    pub versions: Vec<Version>,
    pub architecture: Architecture,
    pub payloads: Vec<PackageSet>,
    pub overlay: Option<Overlay>,
    pub addon_images: Vec<CachedImage>,
}

/// What a prune leaves.
#[derive(Debug, Clone)]
pub struct Keep {
    pub clusters: Vec<InUse>,
    pub images: Vec<ImageName>,
    pub imported: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pruned {
    pub files: usize,
    pub bytes: u64,
    /// Files that are left only because they were imported.
    pub kept_imported: usize,
}

impl Cache {
    /// By the files' names alone. [`Self::verify`] reads them.
    pub fn artifacts(&self, addons: &[AddonImage]) -> Vec<CachedArtifact> {
        let (catalog, upstream, mut artifacts) = (Catalog::builtin(), Upstream::builtin(), Vec::new());
        let notes = self.list("made");
        let payloads: Vec<PackageSet> = notes.iter().filter_map(|recipe| self.recall(*recipe)).collect();
        let crios: Vec<Crio> = notes.iter().filter_map(|recipe| self.recall(*recipe)).collect();
        let has = |digest: Digest| self.blob(digest).exists();
        for architecture in Architecture::ALL {
            // What could be fetched for another processor is the same list again.
            let is_own = Architecture::of_machine(std::env::consts::ARCH).ok() == Some(architecture);
            let mut add = |software, version, source, is_held: bool| {
                let (status, package) =
                    (if is_held { "downloaded" } else { "available" }, format!("{software}:{version}"));
                if is_held || is_own || source == Source::Catalog {
                    artifacts.push(CachedArtifact { software, version, architecture, source, status, package });
                }
            };
            let listed = catalog.kubernetes_versions().into_iter().map(|version| (version, Source::Catalog));
            let listed = listed.filter(|(version, _)| catalog.payload_packages(*version, architecture).is_some());
            let held =
                payloads.iter().filter(|payload| payload.architecture == architecture && payload.digests().all(has));
            let others = upstream.kubernetes_versions().map(|version| (version, Source::Upstream));
            let agent = read_agent(architecture).ok();
            for (version, source) in
                BTreeSet::from_iter(listed.chain(others).chain(held.map(|own| (own.kubernetes, own.source))))
            {
                let payload = self.payload_with(Order { version, architecture, source }, agent.clone());
                add("kubernetes", version, source, payload.is_some_and(|payload| payload.digests().all(has)));
            }
            let held: BTreeSet<Version> = crios
                .iter()
                .filter(|crio| crio.architecture == architecture && has(crio.programs))
                .map(|crio| crio.version)
                .collect();
            let offered = upstream.kubernetes_versions().filter_map(|version| upstream.crio_for(version));
            for version in BTreeSet::from_iter(offered.chain(held.clone())) {
                add("cri-o", version, Source::Upstream, held.contains(&version));
            }
            for addon in addons {
                let source = addon.package(architecture).map_or(Source::Upstream, |_| Source::Catalog);
                let has_image = self.has_made(CachedImage::key(&addon.name(architecture), architecture));
                add(addon.program, addon.version, source, has_image);
            }
            for manifest in upstream.all_manifests() {
                let has_images =
                    manifest.images().iter().all(|name| self.has_made(CachedImage::key(name, architecture)));
                add(manifest.project.name(), manifest.version, Source::Upstream, has(manifest.sha256) && has_images);
            }
        }
        artifacts
    }

    /// Reads every file, and returns those that were damaged. They are thrown out, as on any use.
    pub async fn verify(&self) -> Result<Vec<Digest>> {
        let mut damaged = Vec::new();
        for digest in self.list("blobs") {
            if self.find(digest).await?.is_none() {
                damaged.push(digest);
            }
        }
        Ok(damaged)
    }

    /// A cluster keeps what it runs, and what the catalog's part of that is made from. A `preview` only counts.
    pub fn prune(&self, keep: &Keep, preview: bool) -> Result<Pruned> {
        let (catalog, mut kept) = (Catalog::builtin(), HashSet::new());
        for InUse { versions, architecture, payloads, overlay, addon_images } in &keep.clusters {
            for payload in payloads {
                kept.extend(payload.digests().chain(payload.crio.as_ref().map(|crio| crio.programs)));
            }
            kept.extend(self.recall::<NfsServer>(NfsServer::key(*architecture)).map(|server| server.archive));
            kept.extend(
                overlay.iter().flat_map(Overlay::digests).chain(addon_images.iter().map(|image| image.archive)),
            );
            let packages = versions.iter().filter_map(|version| catalog.payload_packages(*version, *architecture));
            kept.extend(packages.flatten().map(|package| package.sha256));

            let programs = versions.iter().map(|version| kubectl::key(*version, &kubectl::own_platform()));
            let roots = debian::Recipe::ALL.map(|recipe| recipe.key(*architecture));
            let of_hosts = debian::HOST_SUITES.map(|suite| debian::host_key(suite, *architecture));
            kept.extend(programs.chain(roots).chain(of_hosts).filter_map(|recipe| self.recall::<Digest>(recipe)));
        }
        let listed = keep.images.iter().flat_map(|name| Architecture::ALL.map(|own| CachedImage::key(name, own)));
        kept.extend(listed.filter_map(|recipe| self.recall::<Digest>(recipe)));

        let (imported, mut pruned) = (self.list("imported"), Pruned::default());
        for digest in self.list("blobs").into_iter().filter(|digest| !kept.contains(digest)) {
            if keep.imported && imported.contains(&digest) {
                pruned.kept_imported += 1;
                continue;
            }
            pruned.files += 1;
            pruned.bytes += self.blob(digest).metadata().map_or(0, |file| file.len());
            if !preview {
                self.remove(digest)?;
            }
        }
        Ok(pruned)
    }
}
