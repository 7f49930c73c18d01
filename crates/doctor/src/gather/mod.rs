//! All the looking. Nothing here changes anything, but for the probes, which remove themselves.

pub mod api;
mod files;
mod kubeconfig;
mod leads;
mod network;
mod own;
mod places;
mod probes;
mod volumes;

use std::path::PathBuf;
use std::time::Duration;

use kw_agent::Share;
use kw_host::docker::Engine;
use kw_lifecycle::{Environment, Error, Result};
use kw_spec::ClusterName;

use crate::commands::Commands;
use crate::objects::Kind;
use crate::{Case, Subject, nfs};

pub use probes::stop_probes;

/// For a cluster that is not ours. The probes need a busybox that has no libraries.
const PROBE_IMAGE: &str = "docker.io/library/busybox:1.37-musl";

pub enum Patient {
    Own(ClusterName),
    /// What these files reach, through this context or their current one. `flag` is a file that kubectl must be told of.
    Kubeconfig {
        files: Vec<PathBuf>,
        flag: Option<PathBuf>,
        context: Option<String>,
    },
    /// There is no cluster, so only what one would need is looked at.
    Machine,
}

#[derive(Default)]
pub struct Visit {
    /// A pod or a claim. An empty namespace stands for the context's.
    pub focus: Option<Subject>,
    pub may_probe: bool,
    pub probe_image: Option<String>,
    /// A command has timed out, so nothing gets more time.
    pub is_overdue: bool,
}

fn patience(env: &Environment, seconds: u64) -> Duration {
    Duration::from_secs(seconds).mul_f64(env.timeout_factor.max(1.0))
}

impl Case {
    pub async fn of_cluster(env: &Environment, patient: Patient, visit: Visit) -> Result<Self> {
        let env = &Environment { timeout_factor: env.timeout_factor.max(1.0), ..env.clone() };
        let mut case = Self { is_overdue: visit.is_overdue, ..Self::default() };
        match patient {
            Patient::Own(name) => {
                case.commands = Commands::Ours(name.clone());
                own::open(&mut case, env, &name).await?;
            }
            Patient::Kubeconfig { files, flag, context } => {
                kubeconfig::open(&mut case, env, &files, flag, context).await?
            }
            Patient::Machine => {
                case.machine.engine_fault = Engine::from_env().await.err().and_then(|error| own::engine_fault(&error));
                case.skip("a cluster", "there is none of ours, and no kubeconfig with a current context");
                return Ok(case);
            }
        }
        let client = case.client.clone();
        let objects = async {
            match &client {
                Some(client) => Some(api::read_all(client, patience(env, 60)).await),
                None => None,
            }
        };
        let (vitals, objects) = futures::join!(own::vitals(&case, patience(env, 20)), objects);
        for (node, vitals) in vitals {
            match vitals {
                Ok(vitals) => drop(case.vitals.insert(node, vitals)),
                Err(reason) => case.skip(format!("the clock, disk and ports of {node}"), reason),
            }
        }
        let Some((client, read)) = client.zip(objects) else {
            case.skip("pods, volumes, Services and the network", "the API does not answer");
            return Ok(case);
        };
        (case.objects, case.version) = (read.objects, read.version);
        read.refusals.into_iter().for_each(|(what, why)| case.skip(what, why));
        visit.focus.map(|focus| case.focus_on(focus, client.default_namespace())).transpose()?;
        leads::follow(&mut case, &client, patience(env, 10)).await;

        let image = visit.probe_image.or_else(|| case.own.as_ref()?.probe_image.clone());
        match visit.may_probe {
            true => probes::run(&mut case, &client, image.as_deref().unwrap_or(PROBE_IMAGE), patience(env, 30)).await,
            false => case.skip("the network from within pods, and crashing pods' volumes", "that takes probe pods"),
        }
        Ok(case)
    }

    fn focus_on(&mut self, mut focus: Subject, default_namespace: &str) -> Result<()> {
        if focus.namespace.is_empty() {
            focus.namespace = default_namespace.to_owned();
        }
        let kind = if focus.kind == "pod" { Kind::Pod } else { Kind::Claim };
        if self.objects.sees(kind, &focus.namespace) && self.objects.get(kind, &focus.namespace, &focus.name).is_none()
        {
            let hint = format!(
                "`{}` lists them; write NAMESPACE/NAME for another namespace",
                self.commands.kubectl(&["get", &focus.kind, "-A"])
            );
            return Err(Error::usage(format!("there is no {focus}"), hint));
        }
        let related: Vec<Subject> = match self.objects.pod(&focus).filter(|_| kind == Kind::Pod) {
            Some(pod) => pod.claims().chain([Subject::node(pod.node())]).collect(),
            None => self
                .objects
                .pods()
                .filter(|pod| pod.claims().any(|claim| claim == focus))
                .map(|pod| pod.subject().clone())
                .collect(),
        };
        self.objects.asked_for = Some(focus.clone());
        self.focus = [vec![focus], related].concat();
        Ok(())
    }

    /// The steps that applying a cluster file would take.
    pub fn add_drift(&mut self, file: String, steps: Vec<String>) {
        self.file_drift = Some((file, steps));
    }

    pub async fn add_share(&mut self, share: Share) {
        self.nfs = Some(tokio::task::spawn_blocking(|| nfs::survey(share)).await.expect("asking does not panic"));
    }

    pub async fn add_nomad(&mut self, env: &Environment) -> Result<()> {
        self.nomad = Some(kw_lifecycle::nomad_health(env).await?);
        Ok(())
    }
}
