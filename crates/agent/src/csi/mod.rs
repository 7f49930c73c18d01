//! The CSI driver for NFS. It speaks only CSI, so Kubernetes and Nomad run the same one.

mod controller;
mod dir;
mod driver;
mod grpc;
pub mod messages;
mod node;
mod volume;
mod volume_dirs;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::TryFutureExt;
use tonic::Status;

pub use self::driver::Driver;
pub use self::grpc::status;
use self::grpc::{Request, Response, unary};
use self::messages::*;
pub use self::volume_dirs::Removal;
use crate::nfs::Share;

pub const NAME: &str = "nfs.csi.kubewright";

/// The flags are those of the rocketduck plugin, and with `--nodeid`, `--drivername` and `--v`, of `csi-driver-nfs`.
#[derive(Debug, clap::Args)]
pub struct Settings {
    #[arg(long = "type", value_enum, default_value_t = Kind::Monolith)]
    kind: Kind,
    #[arg(long, env = "CSI_ENDPOINT", default_value = "unix:///csi/csi.sock")]
    endpoint: String,
    #[arg(long, alias = "nodeid", env = "NODE_NAME", default_value = "")]
    node_id: String,
    #[arg(long, alias = "drivername", default_value = NAME)]
    driver_name: String,
    /// `HOST:/PATH`, for volumes that name no share.
    #[arg(long)]
    nfs_server: Option<Share>,
    #[arg(long)]
    mount_options: Vec<String>,
    /// Let a volume's name have `/` in it.
    #[arg(long)]
    allow_nested_volumes: bool,
    /// Has no effect: refusals and what they left alone are always logged.
    #[arg(long, alias = "v")]
    log_level: Option<String>,
    /// For `rpc.statd`. It must outlast a reboot, as the default does on Nomad.
    #[arg(long, default_value = "/local/csi/statd")]
    state: PathBuf,
    /// A socket in the kubelet's `plugins_registry`. The endpoint must then have the path that the kubelet sees.
    #[arg(long)]
    register: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    Controller,
    Node,
    Monolith,
}

struct Plugin {
    settings: Settings,
    driver: Arc<Driver>,
}

pub async fn run(settings: Settings) -> Result<()> {
    let Settings { nfs_server, mount_options, allow_nested_volumes, state, .. } = &settings;
    let driver = Driver::new(nfs_server.clone(), mount_options.clone(), *allow_nested_volumes, state);
    let plugin = Arc::new(Plugin { settings, driver: driver.clone() });
    if plugin.settings.kind != Kind::Controller {
        std::thread::spawn(move || driver.statd.keep_running());
    }
    // In this order, since the kubelet calls the first as soon as it sees the second.
    let sockets = [plugin.socket()].into_iter().chain(plugin.settings.register.clone());
    let listeners = sockets.map(|socket| grpc::listen(&socket)).collect::<Result<Vec<_>>>()?;
    tracing::info!("listening on {}", plugin.socket().display());
    let handle = move |request| plugin.clone().call(request);
    let servers = listeners.into_iter().map(|listener| grpc::serve(listener, handle.clone()));
    futures::future::try_join_all(servers).await.map(drop)
}

/// Answers a call whose request says nothing.
async fn reply(request: Request, message: impl prost::Message + Clone + 'static) -> Response {
    unary(request, |()| std::future::ready(Ok(message.clone()))).await
}

impl Plugin {
    fn socket(&self) -> PathBuf {
        let endpoint = &self.settings.endpoint;
        endpoint
            .strip_prefix("unix:")
            .map_or(endpoint.into(), |path| format!("/{}", path.trim_start_matches('/')).into())
    }

    async fn call(self: Arc<Self>, request: Request) -> Response {
        let (Settings { kind, node_id, driver_name, .. }, driver) = (&self.settings, || self.driver.clone());
        let (method, name) = (request.uri().path().to_owned(), driver_name.clone());
        let capabilities = |kinds: &[i32]| GetCapabilitiesResponse {
            capabilities: kinds.iter().map(|&kind| ServiceCapability { rpc: Some(Rpc { kind }) }).collect(),
        };
        match method.trim_start_matches("/csi.v1.") {
            "Identity/GetPluginInfo" => {
                reply(request, GetPluginInfoResponse { name, vendor_version: env!("CARGO_PKG_VERSION").into() }).await
            }
            "Identity/GetPluginCapabilities" => reply(request, capabilities(&[CONTROLLER_SERVICE])).await,
            "Identity/Probe" => reply(request, ProbeResponse { ready: Some(true) }).await,

            "Controller/ControllerGetCapabilities" => reply(request, capabilities(&[CREATE_DELETE_VOLUME])).await,
            "Controller/CreateVolume" if *kind != Kind::Node => {
                let created = |volume| CreateVolumeResponse { volume: Some(volume) };
                unary(request, |call| driver().create(call).map_ok(created)).await
            }
            "Controller/DeleteVolume" if *kind != Kind::Node => {
                let log = |removal| {
                    if let Removal::Kept(reason) = removal {
                        tracing::info!("{reason}")
                    }
                };
                unary(request, |call: DeleteVolumeRequest| driver().delete(call.volume_id, Vec::new()).map_ok(log))
                    .await
            }
            "Controller/ValidateVolumeCapabilities" => unary(request, |call| driver().validate(call)).await,

            "Node/NodeGetCapabilities" => reply(request, capabilities(&[GET_VOLUME_STATS, VOLUME_MOUNT_GROUP])).await,
            "Node/NodeGetInfo" => {
                let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
                let node_id = if node_id.is_empty() { host() } else { node_id.clone() };
                reply(request, NodeGetInfoResponse { node_id }).await
            }
            "Node/NodePublishVolume" => unary(request, |call| driver().publish(call)).await,
            "Node/NodeUnpublishVolume" => unary(request, |call| driver().unpublish(call)).await,
            "Node/NodeGetVolumeStats" => unary(request, |call| driver().statistics(call)).await,

            "/pluginregistration.Registration/GetInfo" => {
                let (endpoint, supported_versions) = (self.socket().display().to_string(), vec!["1.0.0".into()]);
                reply(request, PluginInfo { kind: "CSIPlugin".into(), name, endpoint, supported_versions }).await
            }
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                let log = async |RegistrationStatus { plugin_registered, error }| {
                    if !plugin_registered {
                        tracing::warn!("the kubelet refused the driver: {error}");
                    }
                    Ok(())
                };
                unary(request, log).await
            }
            _ => {
                tracing::warn!("this plugin does not offer {method}");
                Status::unimplemented(format!("this plugin does not offer {method}")).into_http()
            }
        }
    }
}
