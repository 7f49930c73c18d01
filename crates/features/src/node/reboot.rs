//! Rebooting a node that needs it, with its pods moved away first.

use crate::cni::AwaitNetwork;
use crate::control_plane::{AwaitControlPlane, AwaitOthers};
use crate::drain::Drain;
use crate::kubelet::AwaitNode;
use crate::machines::StartMachine;
use crate::prelude::*;
use crate::{drain, hosts};

/// Our cordon shows that an earlier run got as far as the reboot.
pub struct Reboot;

impl Step for Reboot {
    fn info(&self) -> Info {
        Info::destroys(Damage::Memory, "reboot", "drain and reboot {node}, if it needs that").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node) = (task.context, task.node());
        let state = context.state();
        if hosts::reason_to_reboot(context, node).await?.is_some() {
            if node.role == Role::ControlPlane {
                AwaitOthers.run(task).await?;
            }
            if state.spec.nodes.len() > 1 {
                Drain::ForAWhile.run(task).await?;
            }
            if node.host.is_some() {
                hosts::reboot_host(context, node).await?;
            } else {
                context.provider().stop_machine(&container_name(&state.spec.name, &node.name)).await?;
                StartMachine.run(task).await?;
            }
        } else if !drain::is_cordoned_by_us(context, node).await? {
            return Ok(());
        }
        if node.role == Role::ControlPlane {
            AwaitControlPlane.run(task).await?;
        }
        if state.spec.network.is_complete() {
            AwaitNetwork::default().run(task).await?;
        }
        AwaitNode.run(task).await?;
        drain::uncordon(context, node).await
    }
}
