//! The messages of `csi.v1` and of the kubelet's `pluginregistration`, with only the fields that the driver uses.

use std::collections::BTreeMap;

crate::protobuf::messages! {
    GetPluginInfoResponse {
        1 (string) name: String,
        2 (string) vendor_version: String,
    }
    ProbeResponse {
        1 (message) ready: Option<bool>,
    }
    /// The shape of the responses to `GetPluginCapabilities`, `ControllerGetCapabilities` and `NodeGetCapabilities`.
    GetCapabilitiesResponse {
        1 (message, repeated) capabilities: Vec<ServiceCapability>,
    }
    ServiceCapability {
        1 (message) rpc: Option<Rpc>,
    }
    Rpc {
        1 (int32) kind: i32,
    }
    VolumeCapability {
        /// A block volume has none.
        2 (message) mount: Option<MountVolume>,
        3 (message) access_mode: Option<AccessMode>,
    }
    MountVolume {
        1 (string) fs_type: String,
        2 (string, repeated) mount_flags: Vec<String>,
        3 (string) volume_mount_group: String,
    }
    AccessMode {
        1 (int32) mode: i32,
    }
    CreateVolumeRequest {
        1 (string) name: String,
        2 (message) capacity_range: Option<CapacityRange>,
        3 (message, repeated) volume_capabilities: Vec<VolumeCapability>,
        4 (btree_map = "string, string") parameters: BTreeMap<String, String>,
        6 (bytes = "vec") volume_content_source: Vec<u8>,
    }
    CapacityRange {
        1 (int64) required_bytes: i64,
        2 (int64) limit_bytes: i64,
    }
    CreateVolumeResponse {
        1 (message) volume: Option<Volume>,
    }
    Volume {
        1 (int64) capacity_bytes: i64,
        2 (string) volume_id: String,
        3 (btree_map = "string, string") volume_context: BTreeMap<String, String>,
    }
    DeleteVolumeRequest {
        1 (string) volume_id: String,
    }
    ValidateVolumeCapabilitiesRequest {
        1 (string) volume_id: String,
        2 (btree_map = "string, string") volume_context: BTreeMap<String, String>,
        3 (message, repeated) volume_capabilities: Vec<VolumeCapability>,
        4 (btree_map = "string, string") parameters: BTreeMap<String, String>,
    }
    ValidateVolumeCapabilitiesResponse {
        1 (message) confirmed: Option<Confirmed>,
        2 (string) message: String,
    }
    Confirmed {
        1 (btree_map = "string, string") volume_context: BTreeMap<String, String>,
        2 (message, repeated) volume_capabilities: Vec<VolumeCapability>,
        3 (btree_map = "string, string") parameters: BTreeMap<String, String>,
    }
    NodeGetInfoResponse {
        1 (string) node_id: String,
    }
    NodePublishVolumeRequest {
        1 (string) volume_id: String,
        4 (string) target_path: String,
        5 (message) volume_capability: Option<VolumeCapability>,
        6 (bool) readonly: bool,
        8 (btree_map = "string, string") volume_context: BTreeMap<String, String>,
    }
    NodeUnpublishVolumeRequest {
        1 (string) volume_id: String,
        2 (string) target_path: String,
    }
    NodeGetVolumeStatsRequest {
        1 (string) volume_id: String,
        2 (string) volume_path: String,
    }
    NodeGetVolumeStatsResponse {
        1 (message, repeated) usage: Vec<VolumeUsage>,
    }
    VolumeUsage {
        1 (uint64) available: u64,
        2 (uint64) total: u64,
        3 (uint64) used: u64,
        /// 1 for bytes, and 2 for inodes.
        4 (int32) unit: i32,
    }
    /// What the kubelet is told when it finds the registration socket.
    PluginInfo {
        1 (string) kind: String,
        2 (string) name: String,
        3 (string) endpoint: String,
        4 (string, repeated) supported_versions: Vec<String>,
    }
    RegistrationStatus {
        1 (bool) plugin_registered: bool,
        2 (string) error: String,
    }
}

pub const CONTROLLER_SERVICE: i32 = 1;
pub const CREATE_DELETE_VOLUME: i32 = 1;
pub const GET_VOLUME_STATS: i32 = 2;
pub const VOLUME_MOUNT_GROUP: i32 = 6;
/// `SINGLE_NODE_READER_ONLY` and `MULTI_NODE_READER_ONLY`.
pub const READER_ONLY_MODES: [i32; 2] = [2, 3];
