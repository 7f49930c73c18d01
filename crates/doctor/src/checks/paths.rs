//! A volume's folder that its node does not have.

use kw_spec::Mount;

use super::{Check, mentions};
use crate::commands::{line, piped};
use crate::fields::Fields;
use crate::finding::{Finding, Fix};
use crate::pods::Pod;
use crate::{Case, Report};

pub const CHECK: Check = Check { ids: &["path-not-shared", "path-missing"], run };

/// Each pod that waits for a path, with the path and the kubelet's words.
pub fn lacked<'a>(case: &'a Case) -> Vec<(Pod<'a>, &'a str, &'a str)> {
    let of_pod = |pod: Pod<'a>| {
        let paths =
            Vec::from_iter(pod.0.list("spec.volumes").iter().filter_map(|volume| pod.path_of(volume, &case.objects)));
        let failures = case.objects.warnings(pod.0, &["FailedMount"]);
        let mut failures = failures.filter(|said| mentions(said, &["is not a directory", "does not exist"]));
        failures.find_map(|said| {
            Some((pod, *paths.iter().filter(|path| said.contains(**path)).max_by_key(|path| path.len())?, said))
        })
    };
    case.objects.unready_pods().filter(|pod| pod.is_being_set_up()).filter_map(of_pod).collect()
}

fn run(case: &Case, report: &mut Report) {
    for (pod, path, said) in lacked(case) {
        let node = pod.node();
        let finding = match (case.machine.folders.get(path), &case.own) {
            (Some(folder), Some(own)) => {
                let mut spec = own.record.spec.clone();
                let mount = Mount {
                    host_path: folder.clone(),
                    node_path: path.into(),
                    read_only: false,
                    propagation: Default::default(),
                };
                spec.nodes
                    .iter_mut()
                    .filter(|own| own.name.as_str() == node)
                    .for_each(|own| own.mounts.push(mount.clone()));
                let file =
                    kw_spec::yaml::Source::new("", kw_spec::write(&spec).as_bytes()).and_then(|file| file.parse());
                let advice = format!("mount it in {node}, and add that to your own cluster file too");
                let fix = Fix::run(advice, piped(&file.expect("we can read what we write"), "kubewright apply -f -"));
                let cause =
                    format!("{path} is a folder of this machine, and {node} is a container that does not have it");
                let finding = Finding::proved("path-not-shared", pod.subject(), cause)
                    .seen(format!("{} is here", folder.display()));
                finding.fix(fix.costs("the node's container is made again, so its pods restart"))
            }
            _ => {
                let fix = case.commands.on_node("make it, or correct the path", node, &line(&["mkdir", "-p", path]));
                Finding::proved("path-missing", pod.subject(), format!("its volume's folder {path} is not on {node}"))
                    .fix(fix)
            }
        };
        report.add(pod.with_its_kin(finding.seen(format!("the kubelet: {said}"))));
    }
}
