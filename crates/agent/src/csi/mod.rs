//! The CSI driver for NFS. It speaks only CSI, so Kubernetes and Nomad run the same one.

mod controller;
mod dir;
mod driver;
mod folders;
mod grpc;
pub mod messages;
mod node;
mod volume;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hyper::body::Bytes;
use prost::Message;

pub use self::driver::Driver;
pub use self::folders::Removal;
pub use self::grpc::Status;
use self::grpc::{Answer, Code};
use self::messages::{Abilities, Created, Id, PluginInfo, Readiness, Registered, Registration};
use crate::nfs::Share;

pub const NAME: &str = "nfs.csi.kubewright";

/// The flags are those of the rocketduck plug-in, and with `--nodeid`, `--drivername` and `--v`, of `csi-driver-nfs`.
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
    let handle = move |method, message| plugin.clone().call(method, message);
    futures::future::try_join_all(listeners.into_iter().map(|listener| grpc::serve(listener, handle.clone())))
        .await
        .map(drop)
}

fn read<T: Message + Default>(message: Bytes) -> Answer<T> {
    T::decode(message).map_err(|error| Status::invalid(error.to_string()))
}

impl Plugin {
    fn socket(&self) -> PathBuf {
        let endpoint = &self.settings.endpoint;
        endpoint
            .strip_prefix("unix:")
            .map_or(endpoint.into(), |path| format!("/{}", path.trim_start_matches('/')).into())
    }

    async fn call(self: Arc<Self>, method: String, message: Bytes) -> Answer<Vec<u8>> {
        let (Settings { kind, node_id, driver_name, .. }, driver) = (&self.settings, self.driver.clone());
        let abilities = |numbers: &[i32]| Abilities::of(numbers).encode_to_vec();
        Ok(match method.trim_start_matches("/csi.v1.") {
            "Identity/GetPluginInfo" => {
                PluginInfo { name: driver_name.clone(), version: env!("CARGO_PKG_VERSION").into() }.encode_to_vec()
            }
            "Identity/GetPluginCapabilities" => abilities(&[Abilities::CONTROLLER_SERVICE]),
            "Identity/Probe" => Readiness { ready: Some(true) }.encode_to_vec(),

            "Controller/ControllerGetCapabilities" => abilities(&[Abilities::CREATE_DELETE_VOLUME]),
            "Controller/CreateVolume" if *kind != Kind::Node => {
                Created { volume: Some(driver.create(read(message)?).await?) }.encode_to_vec()
            }
            "Controller/DeleteVolume" if *kind != Kind::Node => {
                if let Removal::Kept(reason) = driver.delete(&read::<Id>(message)?.id, Vec::new()).await? {
                    tracing::info!("{reason}");
                }
                Vec::new()
            }
            "Controller/ValidateVolumeCapabilities" => driver.validate(read(message)?).await?.encode_to_vec(),

            "Node/NodeGetCapabilities" => abilities(&[Abilities::GET_VOLUME_STATS, Abilities::VOLUME_MOUNT_GROUP]),
            "Node/NodeGetInfo" => {
                let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
                Id { id: if node_id.is_empty() { host() } else { node_id.clone() } }.encode_to_vec()
            }
            "Node/NodePublishVolume" => driver.publish(read(message)?).await?.encode_to_vec(),
            "Node/NodeUnpublishVolume" => driver.unpublish(read(message)?).await?.encode_to_vec(),
            "Node/NodeGetVolumeStats" => driver.statistics(read(message)?).await?.encode_to_vec(),

            "/pluginregistration.Registration/GetInfo" => Registration {
                kind: "CSIPlugin".into(),
                name: driver_name.clone(),
                endpoint: self.socket().display().to_string(),
                versions: vec!["1.0.0".into()],
            }
            .encode_to_vec(),
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                let Registered { accepted, error } = read(message)?;
                if !accepted {
                    tracing::warn!("the kubelet refused the driver: {error}");
                }
                Vec::new()
            }
            _ => return Err(Status(Code::Unimplemented, format!("this plug-in does not offer {method}"))),
        })
    }
}
