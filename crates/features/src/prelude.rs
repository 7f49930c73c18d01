//! What nearly every feature uses.

pub use std::collections::{BTreeMap, BTreeSet};
pub use std::time::Duration;

pub use futures::future::{join_all, try_join_all};
pub use kube::{Api, ResourceExt};
pub use kw_cluster::api::{Answer, Object, unless_gone};
pub use kw_cluster::render::{Component, NodeView};
pub use kw_cluster::state::{Phase, container_name, volume_name};
pub use kw_cluster::{ClusterState, Context, Environment, Error, Facts, Result, Secrets, Stage, template, with_causes};
pub use kw_engine::{Damage, Downloads, Info, NodeSession, Step, Task};
pub use kw_host::{Command, File};
pub use kw_packages::{Artifact, Digest, ImageRole, PackageSet};
pub use kw_spec::{Cluster, Node, NodeName, Plugin, Role, Runtime, Version};
pub use serde::{Deserialize, Serialize};
pub use serde_json::{Value, json};
