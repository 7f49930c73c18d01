//! Where a cluster may go from the version that it has, and what it then runs.

use kw_cluster::state::Goal;
use kw_packages::{Cache, Catalog, Upstream};
use kw_spec::{ClusterName, Source};

use crate::prelude::*;

/// The versions that a cluster is offered, oldest first: those of its own source, and upstream's where that lacks a minor.
pub fn waypoints(source: Source) -> Vec<Version> {
    let mut known = if source == Source::Catalog { Catalog::builtin().kubernetes_versions() } else { Vec::new() };
    let lacked =
        Upstream::table().kubernetes_versions().filter(|version| known.iter().all(|own| own.minor != version.minor));
    known.extend(lacked.collect::<Vec<_>>());
    known.sort();
    known
}

/// The newest of `known` in each minor on the way, and then `to`.
pub fn path(from: Version, to: Version, known: &[Version]) -> Result<Vec<Version>> {
    if to < from {
        return Err(no_way_down(from, to));
    }
    Upstream::table().check(to)?;
    let newest = |minor| {
        let patches = known.iter().copied().filter(|version| version.minor == minor);
        patches.max().unwrap_or(Version::new(to.major, minor, 0))
    };
    Ok((from.minor + 1..to.minor).map(newest).chain([to]).collect())
}

pub fn no_way_down(from: Version, to: impl std::fmt::Display) -> Error {
    Error::refused(
        format!("Kubernetes cannot go down from {from} to {to}"),
        "to go back, restore a backup of the older version onto fresh hosts",
    )
}

/// Refuses a path on which etcd could not follow.
pub fn check_etcd(state: &ClusterState, path: &[Version]) -> Result<()> {
    let target = state.target.as_ref().filter(|_| state.is_committed()).map(|target| &target.packages);
    let Some(packages) = target.or(state.packages.as_ref()) else { return Ok(()) };
    let (mut at, Some(mut etcd)) = (packages.kubernetes, tagged(&packages.image(ImageRole::Etcd).tag)) else {
        return Ok(());
    };
    for &version in path {
        if state.order(version)?.source == Source::Upstream {
            let next = Upstream::table().line(version)?.etcd;
            check_etcd_move(&state.spec.name, (at, etcd), (version, next))?;
            etcd = etcd.max(next);
        }
        at = version;
    }
    Ok(())
}

/// Each pair is a Kubernetes and its etcd. Keeping the old etcd is no way out: kubeadm writes the flags of the new one.
fn check_etcd_move(name: &ClusterName, (from, old): (Version, Version), (to, new): (Version, Version)) -> Result<()> {
    let Some(waypoint) = Upstream::table().etcd_waypoint(old, new) else { return Ok(()) };
    Err(Error::refused(
        format!("Kubernetes {to} has etcd {new}, and the cluster's etcd {old} must first go to {waypoint} or later"),
        format!(
            "give it the newest etcd for its version, with `kubewright upgrade apply -v {from} --reinstall {name}`"
        ),
    ))
}

/// An official etcd's tag ends in the number of its image.
fn tagged(tag: &str) -> Option<Version> {
    tag.split('-').next()?.parse().ok()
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
    check_etcd(state, &Vec::from_iter(hops.iter().map(|hop| hop.version).filter(|version| *version != from)))?;
    let has_own = |hop: &Goal| {
        state.packages.iter().flat_map(|packages| &packages.crio).any(|own| own.version.minors_past(hop.version) == 0)
    };
    for hop in hops.iter().filter(|hop| hop.runtime == Runtime::Crio && !has_own(hop)) {
        if Upstream::table().crio_for(hop.version).is_none() {
            cache.crio(hop.version, state.architecture)?;
        }
    }
    Ok(hops)
}

/// `offered`, but for the parts that must stay as they are in `current`, with a notice for each.
pub fn next_packages(
    name: &ClusterName,
    current: &PackageSet,
    mut offered: PackageSet,
) -> Result<(PackageSet, Vec<String>)> {
    let versions = |old: &str, new: &str| tagged(old).zip(tagged(new));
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
        if image.role == ImageRole::Etcd {
            check_etcd_move(name, (current.kubernetes, old), (offered.kubernetes, new))?;
        }
        if new < old {
            notices.push(format!("{} stays at {old}, since {new} is older", image.role.name()));
            *image = own.clone();
        }
    }
    Ok((offered, notices))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;
    use proptest::prelude::*;

    fn with_etcd(tag: &str) -> PackageSet {
        let mut packages = testing::packages();
        packages.images.iter_mut().find(|image| image.role == ImageRole::Etcd).unwrap().tag = tag.to_owned();
        packages
    }

    #[test]
    fn etcd_moves_only_by_its_own_rules() {
        for (old, new, result) in [
            ("3.5.16", "3.5.21", Some("3.5.21")),
            ("3.5.24-0", "3.5.16", Some("3.5.24-0")),
            ("3.5.31", "3.6.5", None),
            ("3.5.32", "3.6.5", Some("3.6.5")),
            ("3.5.33", "3.7.1", None),
            ("3.6.10", "3.7.1", None),
            ("3.6.11", "3.7.1", Some("3.7.1")),
            ("3.4.13", "3.6.5", None),
        ] {
            let next = next_packages(&Default::default(), &with_etcd(old), with_etcd(new)).ok();
            assert_eq!(next.as_ref().map(|(packages, _)| packages.image(ImageRole::Etcd).tag.as_str()), result);
            assert!(next.is_none_or(|(_, notices)| notices.is_empty() == (result == Some(new))));
        }
    }

    fn walk(from: &str, etcd: &str, to: &str) -> Result<Vec<String>> {
        let mut state = testing::healthy(1, 1);
        state.spec.kubernetes_version = from.parse().unwrap();
        state.packages = Some(PackageSet { kubernetes: state.spec.kubernetes_version, ..with_etcd(etcd) });
        let goal = Goal { version: to.parse().unwrap(), ..state.goal() };
        let hops = hops(&state, goal, true, &Cache::new("/nonexistent".into()))?;
        Ok(hops.iter().map(|hop| hop.version.line().to_string()).collect())
    }

    #[test]
    fn the_oldest_cluster_has_a_way_through_every_minor_and_past_the_table() {
        assert_eq!(
            walk("1.21.2", "3.5.16", "1.60.1").unwrap(),
            Vec::from_iter((22..=60).map(|minor| format!("1.{minor}")))
        );
    }

    #[test]
    fn a_walk_that_etcd_cannot_follow_is_refused_before_it_begins() {
        let refusal = walk("1.35.2", "3.5.30", "1.37.1").unwrap_err().to_string();
        assert!(refusal.ends_with("the cluster's etcd 3.5.30 must first go to 3.5.32 or later"), "{refusal}");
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
