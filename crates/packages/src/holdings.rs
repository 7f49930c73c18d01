//! The store as a whole: what it has, whether that is undamaged, and what it could do without.

use std::collections::HashSet;

use kw_spec::Version;
use serde::Serialize;

use crate::supply::kubectl_recipe;
use crate::{Architecture, Catalog, Crio, Digest, Error, Payload, Result, Store, debian};

/// The field names are a public interface.
#[derive(Debug, Clone, Serialize)]
pub struct Holding {
    pub software: &'static str,
    pub version: Version,
    pub architecture: Architecture,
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
    pub payloads: Vec<Payload>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Pruned {
    pub files: usize,
    pub bytes: u64,
}

impl Store {
    /// By the files' names alone. [`Self::verify`] reads them.
    pub fn holdings(&self) -> Vec<Holding> {
        let (catalog, mut holdings) = (Catalog::builtin(), Vec::new());
        let mut add = |software, version, architecture, has: bool| {
            let status = if has { "downloaded" } else { "available" };
            holdings.push(Holding {
                software,
                version,
                architecture,
                status,
                package: format!("{software}:{version}"),
            });
        };
        for architecture in Architecture::ALL {
            let mut payloads = self.current_payloads(architecture);
            payloads.retain(|payload| payload.digests().all(|digest| self.blob(digest).exists()));
            for version in catalog
                .kubernetes_versions()
                .into_iter()
                .filter(|version| catalog.check_nodes(*version, architecture).is_ok())
            {
                add("kubernetes", version, architecture, payloads.iter().any(|payload| payload.kubernetes == version));
            }
        }
        let mut imported: Vec<Crio> = self.list("made").into_iter().filter_map(|recipe| self.recall(recipe)).collect();
        imported.sort_by_key(|crio| crio.version);
        for crio in imported.into_iter().filter(|crio| self.blob(crio.programs).exists()) {
            add("cri-o", crio.version, crio.architecture, true);
        }
        holdings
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

    /// Removes all but what `clusters` run, and what that could be assembled from again. A `preview` only counts.
    pub fn prune(&self, clusters: &[InUse], preview: bool) -> Result<Pruned> {
        let (catalog, mut kept) = (Catalog::builtin(), HashSet::new());
        for InUse { versions, architecture, payloads } in clusters {
            for payload in payloads {
                kept.extend(payload.digests().chain(payload.crio.as_ref().map(|crio| crio.programs)));
            }
            for &version in versions {
                kept.extend(
                    catalog
                        .payload_packages(version, *architecture)
                        .into_iter()
                        .flatten()
                        .map(|package| package.sha256),
                );
                kept.extend(
                    catalog
                        .own_kubectl(version)
                        .ok()
                        .and_then(|package| self.recall::<Digest>(kubectl_recipe(package))),
                );
            }
            kept.extend(
                debian::Recipe::ALL.into_iter().filter_map(|recipe| self.recall::<Digest>(recipe.key(*architecture))),
            );
        }
        let mut pruned = Pruned::default();
        for path in
            self.list("blobs").into_iter().filter(|digest| !kept.contains(digest)).map(|digest| self.blob(digest))
        {
            pruned =
                Pruned { files: pruned.files + 1, bytes: pruned.bytes + path.metadata().map_or(0, |file| file.len()) };
            if !preview {
                std::fs::remove_file(&path).map_err(Error::io("remove", &path))?;
            }
        }
        Ok(pruned)
    }
}
