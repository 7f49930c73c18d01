//! Pausing a node's container, and letting it go on.

use kw_agent::node::PrepareToPause;

use crate::kubelet;
use crate::prelude::*;

pub struct PauseMachine;

impl Step for PauseMachine {
    fn info(&self) -> Info {
        Info::changes("pause-machine", "pause {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, node, state) = (task.context, task.node(), task.context.state());
        let (packages, api) = (state.packages_of(node)?, kubelet::api_address(&state, node));
        let request =
            PrepareToPause { packages: packages.dir().into(), runtime_socket: packages.runtime_socket().into(), api };
        let _waiting = context.agent(node).converse(&request).await?;
        Ok(context.provider().pause_machine(&container_name(&state.spec.name, &node.name)).await?)
    }
}

pub struct ResumeMachine;

impl Step for ResumeMachine {
    fn info(&self) -> Info {
        Info::changes("resume-machine", "let {node} go on")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        Ok(task
            .context
            .provider()
            .resume_machine(&container_name(&task.context.state().spec.name, &task.node().name))
            .await?)
    }
}
