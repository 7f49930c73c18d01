//! Stopping and removing what a local cluster has on the engine.

use std::num::NonZeroU16;

use super::allocation;
use crate::prelude::*;

pub struct StopMachine(pub String);

impl Step for StopMachine {
    fn info(&self) -> Info {
        Info::destroys(Damage::MemoryOfContainer(self.0.clone()), "stop-machine", format!("stop container {}", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task.context.provider().stop_machine(&self.0).await?)
    }
}

pub struct RemoveMachine(pub String);

impl Step for RemoveMachine {
    fn info(&self) -> Info {
        Info::destroys(Damage::Container(self.0.clone()), "remove-machine", format!("remove container {}", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task.context.provider().remove_machine(&self.0).await?)
    }
}

pub struct RemoveVolume(pub String);

impl Step for RemoveVolume {
    fn info(&self) -> Info {
        Info::destroys(Damage::EngineVolume(self.0.clone()), "remove-volume", format!("remove volume {}", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task.context.provider().remove_volume(&self.0).await?)
    }
}

pub struct RemoveNetwork(pub String);

impl Step for RemoveNetwork {
    fn info(&self) -> Info {
        Info::changes("remove-network", format!("remove network {}", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task.context.provider().remove_own_network(&task.context.state().local().owner, &self.0).await?)
    }
}

/// The port that the file names for the API, once the control plane that published it has gone.
pub struct KeepApiPort(pub NonZeroU16);

impl Step for KeepApiPort {
    fn info(&self) -> Info {
        Info::changes("keep-api-port", format!("give port {} to the first control plane", self.0))
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        task.context.amend(|state| self.amend(state))
    }
}

impl KeepApiPort {
    pub fn amend(&self, state: &mut ClusterState) {
        state.spec.network.api_port = Some(self.0);
        allocation::assign_api_port(state);
    }
}
