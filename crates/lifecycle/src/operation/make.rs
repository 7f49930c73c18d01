//! Preparing whatever ends in the converging plan: creating, applying, adding nodes, starting.

use std::net::{Ipv4Addr, TcpListener};

use kw_host::docker::Engine;
use kw_host::{Owner, Provider};
use kw_packages::{Catalog, Digest};
use kw_spec::{Cluster, ClusterName, Node, NodeName, Plugin, Role};

use super::{Intent, NewNodes, Operation};
use crate::pki::Secrets;
use crate::plan::{self, Scope};
use crate::resolve::{self, Taken};
use crate::{Context, Environment, Error, Record, Result, Stage, kubeconfig, observe, preflight};

impl Operation {
    pub(super) async fn make(&mut self, env: Environment, mut spec: Cluster) -> Result<Context> {
        let folder = env.home.cluster(&spec.name);
        let existing: Option<Record> = folder.record()?;
        resolve::check_support(&spec)?;
        let mut secrets = match &existing {
            Some(_) => folder.secrets()?,
            None => {
                Catalog::builtin().check(spec.kubernetes_version)?;
                kubeconfig::check(&env)?;
                Secrets::generate(!spec.is_local())?
            }
        };
        secrets.take_passwords(&mut spec);
        if let Some(record) = &existing {
            resolve::carry_over(record, &mut spec);
            self.check_against(record, &spec)?;
        }
        let context = match spec.is_local() {
            true => self.on_engine(env, spec, existing, secrets).await?,
            false => preflight::admit(env, spec, existing, secrets).await?,
        };
        self.converge(context).await
    }

    fn check_against(&self, record: &Record, spec: &Cluster) -> Result<()> {
        let name = &spec.name;
        let (message, hint) = match (record.stage, &self.intent) {
            (Stage::Deleting, _) => return Err(record.unfinished()),
            (Stage::Created, Intent::Create(_)) => (
                format!("cluster {name} already exists"),
                format!(
                    "change it with `kubewright apply -f FILE`, start it with `kubewright start {name}`, or choose another name"
                ),
            ),
            (Stage::Creating, Intent::Create(_)) if record.spec != *spec => (
                format!("an unfinished cluster {name} exists, with other settings"),
                format!(
                    "finish that one with `kubewright start {name}`, change it with `kubewright apply -f FILE`, or run `kubewright delete cluster {name}`"
                ),
            ),
            _ => return resolve::check_change(record, spec),
        };
        Err(Error::failed(message, hint))
    }

    async fn on_engine(
        &mut self,
        env: Environment,
        spec: Cluster,
        existing: Option<Record>,
        secrets: Secrets,
    ) -> Result<Context> {
        let (name, engine) = (&spec.name, Engine::from_env().await?);
        let owner = existing.as_ref().map_or_else(|| default_owner(&env, name), |record| record.local().owner.clone());
        if existing.is_none() && !engine.inventory(&owner).await?.is_empty() {
            let hint = format!("remove them with `kubewright delete cluster {name}`, or choose another name");
            return Err(Error::failed(
                format!("the engine has containers or volumes of a cluster {name} whose record is gone"),
                hint,
            ));
        }
        resolve::check_host(existing.as_ref(), &spec, engine.endpoint())?;
        let chooses =
            existing.as_ref().is_none_or(|record| spec.control_planes().count() > record.spec.control_planes().count());
        self.allocations = if chooses && !self.preview { Some(env.home.lock_allocations()?) } else { None };
        let taken = taken(&env, &engine, &owner).await?;
        let record = match existing {
            Some(mut record) => {
                record.spec = spec;
                resolve::place_nodes(&mut record, &taken).map(|()| record)?
            }
            None => resolve::new_record(spec, owner, engine.endpoint(), &taken)?,
        };
        Ok(Context::on_engine(env, record, engine).with_secrets(secrets))
    }

    pub(super) async fn add_nodes(&mut self, env: Environment, name: &ClusterName, new: NewNodes) -> Result<Context> {
        let record = finished(&env, name)?;
        let mut spec = record.spec.clone();
        match (new, spec.is_local()) {
            (NewNodes::Hosts(list), false) => {
                for node in list.nodes(&record.spec) {
                    match spec
                        .nodes
                        .iter_mut()
                        .find(|member| member.host.as_ref().is_some_and(|host| node.is_on(host.as_str())))
                    {
                        Some(member) if record.placement(member).joined => {
                            self.plan.notices.push(format!(
                                "{} is already a {} of {name}, and is skipped",
                                member.title(),
                                member.role
                            ));
                        }
                        // An earlier attempt at it was interrupted, and its login may have been corrected since.
                        Some(member) => member.ssh = node.ssh,
                        None => spec.nodes.push(node),
                    }
                }
            }
            (NewNodes::Containers { control_planes, workers }, true) => {
                for (role, count) in [(Role::ControlPlane, control_planes), (Role::Worker, workers)] {
                    // Those that an interrupted run left unfinished count, so that the same command finishes the job.
                    let begun =
                        spec.nodes.iter().filter(|node| node.role == role && !record.placement(node).joined).count();
                    let names = (1..)
                        .map(|number| NodeName::numbered(name, role, number))
                        .filter(|name| !record.nodes.contains_key(name));
                    spec.nodes.extend(names.take(count.saturating_sub(begun)).map(|name| Node::plain(name, role)));
                }
            }
            (_, true) => {
                return Err(Error::usage(
                    format!("cluster {name} is local, so it takes no hosts"),
                    "use `create nodes --workers N`",
                ));
            }
            (_, false) => {
                return Err(Error::usage(
                    format!("cluster {name} is on hosts, so new nodes need theirs"),
                    "list them in a file, for `create nodes -f`",
                ));
            }
        }
        spec.check()?;
        self.make(env, spec).await
    }

    pub(super) async fn install_network(&mut self, env: Environment, name: &ClusterName) -> Result<Context> {
        let mut spec = finished(&env, name)?.spec;
        spec.network.plugin = Plugin::Builtin;
        self.make(env, spec).await
    }

    pub(super) async fn converge(&mut self, context: Context) -> Result<Context> {
        if context.record().stage == Stage::Deleting {
            return Err(context.record().unfinished());
        }
        context.secrets()?;
        let observed = observe::everything(&context, None).await?;
        let mut record = Record::clone(&context.record());
        let scope = if let Intent::AddNodes(_) = self.intent { Scope::Newcomers } else { Scope::All };
        let mut notices = std::mem::take(&mut self.plan.notices);
        if record.local.is_some() && scope == Scope::All {
            notices.extend(resolve::account_for_losses(&mut record, &observed.inventory)?);
        }
        notices.extend(observed.check_reach(&record, |node| scope.passes_by(&record, node))?);
        if let (Scope::Newcomers, Err(reason)) = (scope, &observed.api) {
            let hint = format!(
                "`kubewright status {0}` says why, and `kubewright start {0}` starts what is stopped",
                record.spec.name
            );
            return Err(Error::failed(format!("the API does not answer: {reason}"), hint));
        }
        notices.extend(resolve::notices(&record));
        self.plan = plan::converge(&record, &observed, scope);
        self.plan.notices = notices;
        self.joining = record.spec.nodes.iter().map(|node| node.name.clone()).collect();
        // The context has no writer yet, so this stays in memory until the plan is applied.
        context.amend(|kept| *kept = record)?;
        Ok(context)
    }
}

fn finished(env: &Environment, name: &ClusterName) -> Result<Record> {
    let record = env.record(name)?;
    if record.stage == Stage::Created { Ok(record) } else { Err(record.unfinished()) }
}

pub(super) fn default_owner(env: &Environment, name: &ClusterName) -> Owner {
    // Jobs in containers that share an engine have the same home, but not the same host name.
    let place =
        [rustix::system::uname().nodename().to_bytes(), env.home.root().as_os_str().as_encoded_bytes()].concat();
    Owner { cluster: name.to_string(), keeper: Digest::of(place).short() }
}

async fn taken(env: &Environment, provider: &dyn Provider, owner: &Owner) -> Result<Taken<'static>> {
    let mut taken = Taken {
        survey: provider.survey(owner).await?,
        subnets: kw_host::local_subnets()?,
        ports: Default::default(),
        port_is_free: &|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
    };
    // A stopped cluster holds no port, and a pruned one no network, but each will want its own back.
    for other in env.home.clusters()?.iter().filter_map(|name| env.record(name).ok()) {
        taken.subnets.extend(other.local.map(|local| local.subnet));
        taken.ports.extend(other.nodes.values().filter_map(|placed| placed.api_port));
    }
    Ok(taken)
}
