//! The user's way into a cluster, and its place among their other clusters.

mod admins;
mod files;

use std::fmt::Debug;
use std::path::PathBuf;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kw_cluster::{ClusterState, Context, Environment, Error, Result, Secrets, Stage, tunnel, with_causes};
use kw_engine::{Info, Step, Task};
use serde_json::{Value, json};

pub use self::admins::{ADMINS, RestoreAdminAccess, admins_are_revoked, admins_binding};

/// The files that kubectl would read, given `--kubeconfig`.
pub fn paths(flag: Option<PathBuf>) -> Vec<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = flag.map_or_else(|| std::env::split_paths(&listed).collect(), |path| vec![path]);
    paths.retain(|path| !path.as_os_str().is_empty());
    if paths.is_empty() {
        paths.extend(std::env::home_dir().map(|home| home.join(".kube/config")));
    }
    paths.into_iter().filter_map(|path| std::path::absolute(path).ok()).collect()
}

/// A kubeconfig with this cluster alone, through a control plane that answers if any does. It holds
/// the administrator's key.
pub async fn document(env: &Environment, record: &ClusterState, reach: Reach) -> Result<Value> {
    let answering = if reach == Reach::FromHere && record.servers().len() > 1 { answering(record).await } else { None };
    through(env, record, &answering.unwrap_or_else(|| reach.server(record)))
}

/// Where the kubeconfig's user is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    FromHere,
    /// On the nodes' own network, as another container may be.
    Internal,
}

impl Reach {
    fn server(self, record: &ClusterState) -> String {
        if self == Self::Internal { record.internal_server() } else { record.server() }
    }
}

pub fn through(env: &Environment, record: &ClusterState, server: &str) -> Result<Value> {
    Ok(render(record, &env.home.cluster(&record.spec.name).secrets()?, server))
}

/// The first of the API's addresses that this machine can connect to.
pub async fn answering(record: &ClusterState) -> Option<String> {
    for server in record.servers() {
        if answers(&server).await {
            return Some(format!("https://{server}"));
        }
    }
    None
}

/// An address of this machine that leads to the API through a control plane, and the work that keeps it open.
pub async fn open_tunnel(context: &Context) -> Result<(String, impl Future<Output = Error> + use<>)> {
    let record = context.record();
    let node = record.first_control_plane();
    let api = (record.placement(node).address, record.spec.api_server_port()).into();
    let (near, relay) = tunnel::open(context.reach(node).await?, api).await?;
    Ok((format!("https://{near}"), relay))
}

pub async fn answers(server: &str) -> bool {
    let connect = tokio::net::TcpStream::connect(server);
    matches!(tokio::time::timeout(std::time::Duration::from_secs(2), connect).await, Ok(Ok(_)))
}

fn render(record: &ClusterState, secrets: &Secrets, server: &str) -> Value {
    let name = record.context_name();
    let authority = STANDARD.encode(&secrets.cluster_authority.certificate);
    let user = json!({
        "client-certificate-data": STANDARD.encode(&secrets.admin.certificate),
        "client-key-data": STANDARD.encode(secrets.admin.key.expose()),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": authority } }],
        "users": [{ "name": name, "user": user }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        "current-context": name,
    })
}

/// Merges a cluster into the user's kubeconfig, and makes it the current context.
pub fn export_cluster(env: &Environment, name: &kw_spec::ClusterName, reach: Reach) -> Result<ClusterState> {
    let writer = env.home.cluster(name).lock("export kubeconfig")?;
    let mut context = Context::detached(env.clone(), env.record(name)?);
    context.writer = Some(writer);
    merge(&context, true, reach).map(|()| ClusterState::clone(&context.record()))
}

/// A cluster that is new to this machine becomes the current context. Any other is only brought up to date.
pub fn export(context: &Context) -> Result<()> {
    merge(
        context,
        context.record().stage == Stage::Creating || context.record().kubeconfigs.is_empty(),
        Reach::FromHere,
    )
}

fn merge(context: &Context, make_current: bool, reach: Reach) -> Result<()> {
    let paths = &context.env.kubeconfigs;
    // Noted first, so that `delete cluster` knows where to look even if we are killed.
    context.amend(|record| record.kubeconfigs.extend(paths.iter().cloned()))?;
    let record = context.record();
    let ours = render(&record, &*context.secrets()?, &reach.server(&record));
    if make_current {
        files::merge(paths, &ours)?;
        // Our commands and kubectl's must not mean different clusters.
        context.env.home.set_current(&record.spec.name)?;
    } else {
        record.kubeconfigs.iter().try_for_each(|path| files::refresh(path, &ours))?;
    }
    context.amend(|record| record.exported_server = Some(record.server()))
}

/// Fails now if merging would fail later.
pub fn check(env: &Environment) -> Result<()> {
    env.kubeconfigs.iter().try_for_each(|path| files::read(path).map(drop))
}

pub struct ExportKubeconfig;

impl Step for ExportKubeconfig {
    fn info(&self) -> Info {
        Info::prepares("export-kubeconfig", "add the cluster to the kubeconfig")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        // The other checks go through a node, so they pass even where kubectl will find no way in.
        let server = context.record().server();
        if !answers(&context.record().servers()[0]).await {
            let ours = if context.record().is_local() { "; `kubewright kubectl` works without" } else { "" };
            task.warn(format!("this machine cannot reach {server}, so kubectl needs that port forwarded{ours}"));
        }
        export(context)
    }
}

/// A file that cannot be edited must not keep a cluster from being deleted.
pub struct RemoveKubeconfig;

impl Step for RemoveKubeconfig {
    fn info(&self) -> Info {
        Info::changes("remove-kubeconfig", "take the cluster out of the kubeconfig")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let record = task.context.record();
        let name = record.context_name();
        for error in record.kubeconfigs.iter().filter_map(|path| files::remove(path, &name).err()) {
            task.warn(format!("{name} may remain in a kubeconfig: {}", with_causes(&error)));
        }
        Ok(())
    }
}
