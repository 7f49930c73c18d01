//! Preparing a renewal, an update, a backup, or a change of the audit log.

use std::io::{ErrorKind, Read};
use std::path::Path;

use futures::future::try_join_all;
use kw_host::Command;
use kw_spec::yaml::Source;
use kw_spec::{Node, PROXY_PORT, Role};
use kw_state::backup::Seal;

use super::Operation;
use crate::plan::{self, Plan, Update};
use crate::render::node::NodeView;
use crate::{Context, Environment, Error, Result, observe, resolve};

impl Operation {
    pub(super) async fn change_audit_log(&mut self, context: Context, on: bool) -> Result<Context> {
        context.record().check_finished()?;
        let policy = if on { audit_policy(&context.env)? } else { None };
        context.amend(|record| (record.spec.api.audit_log, record.audit_policy) = (on, policy))?;
        let context = self.converge(context, None).await?;
        check_started(&context, |node| node.role == Role::ControlPlane).await.map(|()| context)
    }

    pub(super) async fn renew(&mut self, context: Context) -> Result<Context> {
        let record = context.record();
        record.check_finished()?;
        context.secrets()?;
        let mut observed = observe::nodes_and_api(&context, None).await?;
        observe::add_damage(&context, &mut observed).await?;
        // With one control plane down, restarting another could cost the quorum. With the API down too, there is
        // none to lose, and no other way to remove the dead one.
        let needs_all = observed.api.is_ok() || context.reached_control_planes().is_empty();
        let notices = observed.check_reach(&record, |node| node.role == Role::Worker || !needs_all)?;
        let mut nodes: Vec<&Node> = record.spec.nodes.iter().filter(|node| observed.facts(node).is_some()).collect();
        nodes.retain(|node| record.placement(node).joined || record.is_etcd_member(node));
        if needs_all {
            check_started(&context, |node| node.role == Role::ControlPlane).await?;
        }
        // One whose certificates have expired is down already, so it is mended before another is restarted.
        let found =
            context.certificates_of(nodes.iter().copied().filter(|node| node.role == Role::ControlPlane)).await?;
        let own = |node: &Node| {
            found
                .certificates
                .iter()
                .filter(|found| found.node.as_ref() == Some(&node.name))
                .map(|found| found.expires)
                .min()
        };
        nodes.sort_by_cached_key(|node| own(node));
        if let Some(authority) = found.certificates.iter().find(|found| found.authority && found.has_expired()) {
            return Err(Error::refused(
                format!("the authority {} has expired", authority.title()),
                "`renew cert` does not replace authorities",
            ));
        }
        self.plan = Plan { notices, ..plan::renew(&nodes, observed.api.is_ok()) };
        self.plan.begin_with(plan::repair_files(&record, &observed));
        Ok(context)
    }

    pub(super) async fn update(&mut self, context: Context, update: &Update) -> Result<Context> {
        let record = context.record();
        record.check_finished()?;
        let mut nodes = match &update.node {
            Some(name) => vec![record.find_node(name)?],
            None => record.spec.nodes.iter().collect(),
        };
        nodes.retain(|node| record.placement(node).joined || update.node.is_some());
        if let Some(template) = &update.template {
            context.amend(|record| record.spec.api.proxy_template = Some(template.clone()))?;
            resolve::check_support(&context.record().spec)?;
        }
        context.secrets()?;
        let observed = observe::nodes_and_api(&context, None).await?;
        observed.check_reach(&record, |node| !nodes.contains(&node))?;
        check_started(&context, |node| nodes.contains(&node)).await?;
        if update.proxies {
            check_proxy(&context).await?;
        }
        if let Some(images) = &update.images {
            let hint = format!("run `kubewright install addon registry {}` first", record.spec.name);
            let mut own = record
                .registries
                .own
                .clone()
                .ok_or(Error::usage(format!("cluster {} has no registry", record.spec.name), hint))?;
            own.mirrors.extend(images.iter().map(|image| image.registry.clone()));
            context.amend(|record| record.registries.own = Some(own))?;
            observed.check_api(&record)?;
        }
        if update.reboot {
            if let Some(unfinished) = record.unfinished_rollout() {
                return Err(Error::refused(unfinished, "finish that first"));
            }
            observed.check_api(&record)?;
        }
        self.plan = plan::update(&nodes, update, context.env.serial);
        if update.reboot {
            self.plan.begin_with(plan::move_etcd_data(&record, &observed, &nodes, true));
        }
        let unfinished = record.spec.nodes.iter().filter(|node| update.node.is_none() && !nodes.contains(node));
        self.plan
            .notices
            .extend(unfinished.map(|node| format!("{} has not finished joining, and is left as it is", node.title())));
        if update.packages && record.local.is_some() {
            self.plan.notices.push("a local node keeps updated packages only as long as its container".to_owned());
        }
        Ok(context)
    }

    pub(super) async fn back_up(&mut self, mut context: Context, to: &Path, seal: Seal) -> Result<Context> {
        let record = context.record();
        record.check_finished()?;
        let now = time::OffsetDateTime::now_utc();
        let stamp = format!("{}T{:02}{:02}{:02}Z", now.date(), now.hour(), now.minute(), now.second());
        let to = if to.is_dir() { to.join(format!("{}-{stamp}.backup", record.spec.name)) } else { to.to_owned() };
        check_replaceable(&to)?;
        context.secrets()?;
        observe::nodes(&context).await?;
        (context.seal, self.plan) = (seal, plan::backup(&to));
        Ok(context)
    }
}

/// Hosts that are down have been refused by now. This is for containers.
async fn check_started(context: &Context, needed: impl Fn(&Node) -> bool) -> Result<()> {
    let record = context.record();
    try_join_all(record.spec.nodes.iter().filter(|node| needed(node)).map(|node| context.reach(node))).await.map(drop)
}

/// The user's own, if there is one.
pub(super) fn audit_policy(env: &Environment) -> Result<Option<String>> {
    let path = env.home.audit_policy();
    let bytes = match kw_state::read_at_most(&path, kw_spec::MAX_FILE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(kw_state::Error::io("read", &path))?,
    };
    let source = Source::new(&path.display().to_string(), &bytes)?;
    if source.parse::<serde_json::Value>()?["kind"] != "Policy" {
        return Err(Error::usage(
            format!("{} is not an audit policy", path.display()),
            "it needs `kind: Policy`; without the file, a default is used",
        ));
    }
    Ok(Some(source.into_text()))
}

/// Has a control plane's HAProxy check the record's template, as it would be rendered.
pub(super) async fn check_proxy(context: &Context) -> Result<()> {
    const CHECK: &str = r#"file=$(mktemp /run/kubewright-haproxy.XXXXXX); cat >"$file"; "$1" -c -f "$file"; set -- $?; rm "$file"; exit "$1""#;
    let record = context.record();
    for node in context.reached_control_planes() {
        let (facts, Ok(payload)) = (context.facts(&node).await?, record.payload_of(&node)) else { continue };
        if !facts.has(payload) {
            continue;
        }
        let config =
            NodeView { record: &record, payload, node: &node, facts: &facts }.api_proxy().files.remove(0).content;
        let command = Command::script("check-proxy", CHECK).arg(payload.program("haproxy"));
        let checked = context.host(&node).output(&command, &mut config.as_slice()).await?;
        let fault = match checked.status {
            0 if String::from_utf8_lossy(&config).contains(&format!(":{PROXY_PORT}")) => break,
            0 => format!("it does not listen on port {PROXY_PORT}"),
            _ => format!("HAProxy said:\n{}", checked.last_words()),
        };
        return Err(Error::usage(
            format!("nothing was changed, because the HAProxy template cannot be used: {fault}"),
            "correct the template",
        ));
    }
    Ok(())
}

/// A backup takes the place of an earlier one, and of nothing else.
fn check_replaceable(path: &Path) -> Result<()> {
    const AGE: &[u8] = b"age-encryption.org/";
    let mut start = Vec::new();
    let is_ours = match path.metadata() {
        Err(_) => {
            let folder =
                std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default();
            return std::fs::read_dir(&folder)
                .map(drop)
                .map_err(|error| kw_state::Error::io("write in", &folder)(error).into());
        }
        Ok(found) if !found.is_file() => false,
        Ok(_) => {
            let read = std::fs::File::open(path).and_then(|file| file.take(AGE.len() as u64).read_to_end(&mut start));
            read.map_err(kw_state::Error::io("read", path))? == 0 || start == AGE
        }
    };
    if is_ours {
        Ok(())
    } else {
        Err(Error::refused(format!("{} exists, and is not a backup", path.display()), "name another file"))
    }
}
