//! The messages of `csi.v1` and of the kubelet's `pluginregistration`, with only the fields that we use.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

/// The plug-in's, the controller's and the node's all have this shape.
#[derive(Message)]
pub struct Abilities {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Ability>,
}

#[derive(Message)]
struct Ability {
    #[prost(message, tag = "1")]
    kind: Option<Number>,
}

#[derive(Clone, Message)]
pub struct Number {
    #[prost(int32, tag = "1")]
    pub value: i32,
}

impl Abilities {
    pub const CONTROLLER_SERVICE: i32 = 1;
    pub const CREATE_DELETE_VOLUME: i32 = 1;
    pub const GET_VOLUME_STATS: i32 = 2;
    pub const VOLUME_MOUNT_GROUP: i32 = 6;

    pub fn of(numbers: &[i32]) -> Self {
        Self { all: numbers.iter().map(|&value| Ability { kind: Some(Number { value }) }).collect() }
    }
}

/// `ProbeResponse`.
#[derive(Message)]
pub struct Readiness {
    #[prost(message, tag = "1")]
    pub ready: Option<bool>,
}

/// `DeleteVolumeRequest` and `NodeGetInfoResponse`.
#[derive(Message)]
pub struct Id {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, Message)]
pub struct Capability {
    /// A volume that is to be a block device has none.
    #[prost(message, tag = "2")]
    pub mount: Option<MountVolume>,
    #[prost(message, tag = "3")]
    pub access_mode: Option<Number>,
}

impl Capability {
    pub fn is_read_only(&self) -> bool {
        const READER_ONLY: [i32; 2] = [2, 3];
        self.access_mode.as_ref().is_some_and(|mode| READER_ONLY.contains(&mode.value))
    }
}

#[derive(Clone, Message)]
pub struct MountVolume {
    #[prost(string, tag = "1")]
    pub file_system: String,
    #[prost(string, repeated, tag = "2")]
    pub flags: Vec<String>,
    #[prost(string, tag = "3")]
    pub group: String,
}

#[derive(Message)]
pub struct CreateVolume {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, tag = "2")]
    pub capacity: Option<CapacityRange>,
    #[prost(message, repeated, tag = "3")]
    pub capabilities: Vec<Capability>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub parameters: BTreeMap<String, String>,
    #[prost(bytes = "vec", tag = "6")]
    pub content_source: Vec<u8>,
}

#[derive(Message)]
pub struct CapacityRange {
    #[prost(int64, tag = "1")]
    pub required: i64,
    #[prost(int64, tag = "2")]
    pub limit: i64,
}

#[derive(Message)]
pub struct Created {
    #[prost(message, tag = "1")]
    pub volume: Option<Volume>,
}

#[derive(Message)]
pub struct Volume {
    #[prost(int64, tag = "1")]
    pub capacity: i64,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub context: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct Validate {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub context: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "3")]
    pub capabilities: Vec<Capability>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct Validated {
    #[prost(message, tag = "1")]
    pub confirmed: Option<Confirmed>,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Message)]
pub struct Confirmed {
    #[prost(btree_map = "string, string", tag = "1")]
    pub context: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    pub capabilities: Vec<Capability>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Message)]
pub struct Publish {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "4")]
    pub target: String,
    #[prost(message, tag = "5")]
    pub capability: Option<Capability>,
    #[prost(bool, tag = "6")]
    pub read_only: bool,
    #[prost(btree_map = "string, string", tag = "8")]
    pub context: BTreeMap<String, String>,
}

/// `NodeUnpublishVolumeRequest` and `NodeGetVolumeStatsRequest`.
#[derive(Message)]
pub struct Published {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub target: String,
}

#[derive(Message)]
pub struct Statistics {
    #[prost(message, repeated, tag = "1")]
    pub usage: Vec<Usage>,
}

#[derive(Message)]
pub struct Usage {
    #[prost(uint64, tag = "1")]
    pub available: u64,
    #[prost(uint64, tag = "2")]
    pub total: u64,
    #[prost(uint64, tag = "3")]
    pub used: u64,
    /// 1 for bytes, and 2 for inodes.
    #[prost(int32, tag = "4")]
    pub unit: i32,
}

/// What the kubelet is told when it finds our socket.
#[derive(Message)]
pub struct Registration {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

#[derive(Message)]
pub struct Registered {
    #[prost(bool, tag = "1")]
    pub accepted: bool,
    #[prost(string, tag = "2")]
    pub error: String,
}
