//! Where a cluster may go from the version that it has, and what it then runs.

use kw_cluster::state::Goal;
use kw_packages::{Cache, Catalog, Upstream};
use kw_spec::Source;

use crate::prelude::*;

/// The oldest 3.5 from which etcd may go to 3.6. Before it, removed members can reappear.
const ETCD_BEFORE_3_6: Version = Version::new(3, 5, 32);

/// The versions that a cluster is offered, oldest first: those of its own source, and upstream's where that lacks a minor.
pub fn waypoints(source: Source) -> Vec<Version> {
    let mut known = if source == Source::Catalog { Catalog::builtin().kubernetes_versions() } else { Vec::new() };
    let lacked =
        Upstream::builtin().kubernetes_versions().filter(|version| known.iter().all(|own| own.minor != version.minor));
    known.extend(lacked.collect::<Vec<_>>());
    known.sort();
    known
}

/// The newest of `known` in each minor on the way, and then `to`.
pub fn path(from: Version, to: Version, known: &[Version]) -> Result<Vec<Version>> {
    if to < from {
        return Err(Error::refused(
            format!("Kubernetes cannot go down from {from} to {to}"),
            "to go back, restore a backup of the older version onto fresh hosts",
        ));
    }
    Upstream::builtin().check(to)?;
    let newest = |distance| known.iter().copied().filter(|version| version.minors_past(from) == distance).max();
    Ok((1..to.minors_past(from)).filter_map(newest).chain([to]).collect())
}

/// The goals that lead to `goal`, each checked. There is none for a cluster that is there already.
pub fn hops(state: &ClusterState, goal: Goal, may_walk: bool, cache: &Cache) -> Result<Vec<Goal>> {
    let name = &state.spec.name;
    let under_way = state.goal();
    // Once a node has the new version there is no way back, and no other way on.
    let committed = state.is_committed();
    let from = under_way.version;
    let versions = path(from, goal.version, &waypoints(state.source()))?;
    if versions.len() > 1 && !may_walk {
        return Err(Error::refused(
            format!("Kubernetes cannot skip a minor, as it would from {from} to {}", goal.version),
            format!(
                "upgrade to {} first, or walk all the way with `kubewright upgrade apply -v {} --step {name}`",
                versions[0], goal.version
            ),
        ));
    }

    let mut hops: Vec<Goal> = versions.into_iter().map(|version| Goal { version, ..goal }).collect();
    if goal.version == from && state.target.is_none() && goal == under_way {
        hops.clear();
    } else if committed && goal.version != from {
        hops.insert(0, under_way);
    } else if committed && goal.runtime == under_way.runtime {
        hops[0].reinstall |= under_way.reinstall;
    }
    let has_own = |hop: &Goal| {
        state.packages.iter().flat_map(|packages| &packages.crio).any(|own| own.version.minors_past(hop.version) == 0)
    };
    for hop in hops.iter().filter(|hop| hop.runtime == Runtime::Crio && !has_own(hop)) {
        if Upstream::builtin().crio_for(hop.version).is_none() {
            cache.crio(hop.version, state.architecture)?;
        }
    }
    Ok(hops)
}

/// `offered`, but for the parts that must stay as they are in `current`, with a notice for each.
pub fn next_packages(current: &PackageSet, mut offered: PackageSet) -> Result<(PackageSet, Vec<String>)> {
    // An official etcd's tag ends in the number of its image.
    let version = |tag: &str| tag.split('-').next()?.parse::<Version>().ok();
    let versions = |old: &str, new: &str| version(old).zip(version(new));
    if versions(&current.containerd, &offered.containerd).is_some_and(|(old, new)| new < old) {
        return Err(Error::refused(
            format!("the cache's containerd {} is older than the nodes' {}", offered.containerd, current.containerd),
            "fill a new cache, by pointing KUBEWRIGHT_CACHE at an empty directory",
        ));
    }
    let mut notices = Vec::new();
    if let Some((old, new)) =
        current.crio.as_ref().zip(offered.crio.as_mut()).filter(|(old, new)| new.version < old.version)
    {
        notices.push(format!("CRI-O stays at {}, since the cache's {} is older", old.version, new.version));
        *new = old.clone();
    }
    for image in offered.images.iter_mut().filter(|image| matches!(image.role, ImageRole::Etcd | ImageRole::CoreDns)) {
        let own = current.image(image.role);
        let Some((old, new)) = versions(&own.tag, &image.tag) else { continue };
        let reason = match (image.role, new.minors_past(old)) {
            _ if new < old => "is older",
            (ImageRole::Etcd, 2..) => "would skip a minor",
            (ImageRole::Etcd, 1) if old.minor == ETCD_BEFORE_3_6.minor && old < ETCD_BEFORE_3_6 => "needs 3.5.32 first",
            _ => continue,
        };
        notices.push(format!("{} stays at {old}, since {new} {reason}", image.role.name()));
        *image = own.clone();
    }
    Ok((offered, notices))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;
    use proptest::prelude::*;

    #[test]
    fn etcd_moves_only_by_its_own_rules() {
        let with = |tag: &str| {
            let mut packages = testing::packages();
            packages
                .images
                .iter_mut()
                .filter(|image| image.role == ImageRole::Etcd)
                .for_each(|image| image.tag = tag.to_owned());
            packages
        };
        for (old, new, result) in [
            ("3.5.16", "3.5.21", "3.5.21"),
            ("3.5.21", "3.5.16", "3.5.21"),
            ("3.5.21", "3.6.5", "3.5.21"),
            ("3.5.32", "3.6.5", "3.6.5"),
            ("3.5.24-0", "3.5.16", "3.5.24-0"),
            ("3.4.13", "3.6.5", "3.4.13"),
        ] {
            let (packages, notices) = next_packages(&with(old), with(new)).unwrap();
            assert_eq!((packages.image(ImageRole::Etcd).tag.as_str(), notices.is_empty()), (result, result == new));
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_path_never_skips_and_never_descends(
            from in prop::sample::select(Catalog::builtin().kubernetes_versions()),
            to in prop::sample::select(Catalog::builtin().kubernetes_versions()),
            source in prop::sample::select(&[Source::Catalog, Source::Upstream][..]),
        ) {
            let Ok(versions) = path(from, to, &waypoints(source)) else {
                prop_assert!(to < from);
                return Ok(());
            };
            prop_assert_eq!(versions.last(), Some(&to));
            for (before, after) in [from].iter().chain(&versions).zip(&versions) {
                prop_assert!(after >= before && after.minors_past(*before) <= 1);
            }
        }
    }
}
