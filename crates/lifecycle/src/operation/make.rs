//! Preparing whatever ends in the converging plan: creating, applying, adding nodes, starting.

use std::net::{Ipv4Addr, TcpListener};

use kw_host::docker::Engine;
use kw_host::{Owner, Provider};
use kw_spec::{Cluster, ClusterName, Node, Plugin, Role, Runtime};

use super::{Intent, NewNodes, Operation, install, rollout, upkeep};
use crate::pki::Secrets;
use crate::plan::{self, Scope};
use crate::record::{Goal, Local, masks};
use crate::render::{kubeadm, machines};
use crate::resolve::{self, Taken};
use crate::{ClusterState, Context, Environment, Error, Result, Stage, kubeconfig, observe, preflight};

impl Operation {
    pub(super) async fn make(&mut self, env: Environment, mut spec: Cluster) -> Result<Context> {
        let folder = env.home.cluster(&spec.name);
        let existing = env.whole_record(&spec.name)?;
        resolve::check_support(&spec)?;
        let mut secrets = match &existing {
            Some(_) => folder.secrets()?,
            None => {
                kubeconfig::check(&env)?;
                Secrets::generate(!spec.is_local())?
            }
        };
        let logins = secrets.registry_passwords.clone();
        secrets.take_passwords(&mut spec);
        masks::unmask(&mut spec, existing.as_ref(), &secrets)?;
        let etcd_flags = existing.as_ref().map(kubeadm::etcd_directory_flags).unwrap_or_default();
        let goal = match &existing {
            Some(record) => self.reconcile(record, &mut spec)?,
            None => None,
        };
        let chooses_runtime = existing.is_none() && spec.runtime == Runtime::Auto;
        let former = existing.as_ref().map(|record| record.spec.api.clone());
        let had_no_network = existing.as_ref().is_some_and(|record| record.spec.network.plugin == Plugin::None);
        let has_file = self.intent.has_file();
        let policy = if has_file && spec.api.audit_log { upkeep::audit_policy(&env)? } else { None };
        let context = match spec.is_local() {
            true => self.on_engine(env, spec, existing, secrets).await?,
            false => preflight::admit(env, spec, existing, secrets).await?,
        };

        let mut record = ClusterState::clone(&context.record());
        if chooses_runtime {
            self.plan.notices.extend(resolve::choose_runtime(&mut record, &context.env.store));
        }
        record.audit_policy = policy.or(record.audit_policy);
        former.iter().for_each(|former| resolve::keep_names(&mut record, former));
        let new_template = former.is_some_and(|former| former.proxy_template != record.spec.api.proxy_template);
        let mut secrets = Secrets::clone(&*context.secrets()?);
        if has_file {
            resolve::read_authorities(&mut record)?;
            resolve::read_trusted(&mut record)?;
            self.plan.notices.extend(resolve::read_proxy(&mut record, &mut secrets));
            self.plan.notices.extend(crate::render::patches::review(&record)?);
            resolve::check_etcd_flags(&record, &etcd_flags)?;
        }
        if secrets.registry_passwords != logins {
            record.registries.logins_revision = crate::pki::random_word();
        }
        if record.payload.is_none() {
            record.registries.site = record.spec.image_registry.clone();
        }
        resolve::check_logins(&record, &secrets)?;
        resolve::place_registry(&mut record, &mut secrets, &context.env)?;
        context.replace_secrets(secrets)?;
        context.amend(|kept| *kept = record)?;

        let context = self.converge(context, goal).await?;
        if had_no_network && context.record().spec.network.plugin != Plugin::None {
            install::check_for_a_network(&context).await?;
        }
        if new_template {
            upkeep::check_proxy(&context).await?;
        }
        Ok(context)
    }

    /// `apply` first makes the nodes what the file says at the version and runtime that they have, and
    /// then moves them. So those two come out of `spec`, and are returned.
    fn reconcile(&self, record: &ClusterState, spec: &mut Cluster) -> Result<Option<Goal>> {
        resolve::carry_over(record, spec);
        let goal = Goal { version: spec.kubernetes_version, runtime: spec.runtime, reinstall: false };
        if record.stage == Stage::Created {
            (spec.kubernetes_version, spec.runtime) = (record.spec.kubernetes_version, record.spec.runtime);
        }
        self.check_against(record, spec)?;
        Ok((matches!(self.intent, Intent::Apply(_)) && record.stage == Stage::Created).then_some(goal))
    }

    fn check_against(&self, record: &ClusterState, spec: &Cluster) -> Result<()> {
        let name = &spec.name;
        let (message, hint) = match (record.stage, &self.intent) {
            (Stage::Deleting | Stage::Restoring, _) => return Err(record.unfinished()),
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

    pub(super) async fn on_engine(
        &mut self,
        env: Environment,
        spec: Cluster,
        existing: Option<ClusterState>,
        secrets: Secrets,
    ) -> Result<Context> {
        let made_on = existing.as_ref().map(|record| record.local().endpoint.as_str());
        let (name, engine) = (&spec.name, Engine::for_cluster(made_on, &resolve::host_folders(&spec)).await?);
        let owner = existing.as_ref().map_or_else(|| default_owner(&env, name), |record| record.local().owner.clone());
        if existing.is_none() {
            check_for_lost_state(&spec, &engine.inventory(&owner).await?)?;
        }
        let chooses =
            existing.as_ref().is_none_or(|record| spec.control_planes().count() > record.spec.control_planes().count());
        self.allocations = if chooses && !self.preview { Some(env.home.lock_allocations()?) } else { None };
        let taken = taken(&env, &engine, &owner).await?;
        resolve::check_host(existing.as_ref(), &spec, engine.endpoint(), taken.survey.is_apart)?;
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
                        .map(|number| record.spec.naming.node(name, role, number))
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

    /// With a `goal`, the nodes are afterwards moved to it.
    pub(super) async fn converge(&mut self, context: Context, goal: Option<Goal>) -> Result<Context> {
        let restores = matches!(self.intent, Intent::Restore { .. });
        if matches!(context.record().stage, Stage::Deleting | Stage::Restoring) && !restores {
            return Err(context.record().unfinished());
        }
        context.secrets()?;
        let hops = goal.map(|goal| resolve::hops(&context.record(), goal, false, &context.env.store)).transpose()?;
        let mut record = ClusterState::clone(&context.record());
        self.plan.notices.extend(resolve::place_exports(&mut record, &context).await?);
        context.amend(|kept| *kept = record)?;
        let observed =
            if restores { observe::nodes(&context).await? } else { observe::everything(&context, None).await? };
        let (mut record, scope) = (ClusterState::clone(&context.record()), self.intent.scope());
        let mut notices = std::mem::take(&mut self.plan.notices);
        if record.local.is_some() && scope == Scope::All && !restores {
            notices.extend(resolve::account_for_losses(&mut record, &observed.inventory)?);
        }
        let may_be_down = |node: &Node| {
            scope.passes_by(&record, node) || restores && node.host.is_some() && node.role == Role::Worker
        };
        notices.extend(observed.check_reach(&record, may_be_down)?);
        if scope == Scope::Newcomers {
            observed.check_api(&record)?;
        }
        resolve::claim_classes(&mut record, &observed)?;
        notices.extend(resolve::notices(&record));
        notices.extend(record.unfinished_rollout().filter(|_| goal.is_none()));
        self.plan = plan::converge(&record, &observed, scope);
        self.plan.notices = notices;
        // The context has no writer yet, so this stays in memory until the plan is applied.
        context.amend(|kept| *kept = record)?;
        if let Some(hops) = hops.filter(|hops| !hops.is_empty()) {
            if context.record().nodes.values().any(|placed| !placed.joined) {
                self.plan.then(plan::record_members());
            }
            self.plan.then(rollout::plan_rollout(&context, &observed, &hops).await?);
        }
        Ok(context)
    }
}

fn check_for_lost_state(spec: &Cluster, found: &kw_host::Inventory) -> Result<()> {
    if found.is_empty() {
        return Ok(());
    }
    let name = &spec.name;
    let first = [spec.naming, kw_spec::Naming::Kind, kw_spec::Naming::Kubewright]
        .map(|naming| naming.node(name, Role::ControlPlane, 1));
    let usual =
        spec.control_planes().map(|node| &node.name).chain(&first).map(|node| machines::container_name(name, node));
    let hint = match usual
        .filter(|container| found.machines.contains_key(container))
        .chain(found.machines.keys().cloned())
        .next()
    {
        Some(container) => {
            format!("take it over with `kubewright import cluster --container {container}`, or choose another name")
        }
        // With no container, there is no way to the record on its volumes.
        None => format!(
            "`kubewright restore --from FILE` brings it back from a backup, with its volumes. Otherwise choose another \
             name, or erase those volumes with `kubewright delete cluster {name}`"
        ),
    };
    Err(Error::failed(format!("the engine has containers or volumes of a cluster {name} whose record is gone"), hint))
}

pub(super) fn finished(env: &Environment, name: &ClusterName) -> Result<ClusterState> {
    let record = env.whole_record(name)?.ok_or_else(|| Error::NoCluster(name.clone()))?;
    record.check_finished().map(|()| record)
}

/// For a record that only stands in for a local cluster's.
pub(crate) fn nowhere(env: &Environment, name: &ClusterName) -> Local {
    Local::new("", default_owner(env, name), Default::default())
}

fn default_owner(env: &Environment, name: &ClusterName) -> Owner {
    Owner { cluster: name.to_string(), keeper: env.keeper() }
}

pub(crate) async fn taken(env: &Environment, provider: &dyn Provider, owner: &Owner) -> Result<Taken<'static>> {
    let mut taken = Taken {
        survey: provider.survey(owner).await?,
        subnets: kw_host::local_subnets()?,
        ports: Default::default(),
        port_is_free: &|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok(),
    };
    // A stopped cluster holds no port, and a pruned one no network, but each will want its own back.
    for other in env.home.clusters()?.iter().filter_map(|name| env.record(name).ok()) {
        taken.subnets.extend(other.local.as_ref().map(|local| local.subnet));
        taken.ports.extend(other.local.into_iter().flat_map(|local| local.balancer_ports));
        taken.ports.extend(other.nodes.values().filter_map(|placed| placed.api_port));
    }
    Ok(taken)
}
