//! Waiting until API servers answer.

use futures::FutureExt;
use futures::future::select_ok;
use kw_cluster::evidence::with_evidence;
use kw_cluster::{Wait, api};

use crate::prelude::*;

/// Any member will do.
pub struct AwaitApi;

impl Step for AwaitApi {
    fn info(&self) -> Info {
        Info::waits("await-api", "reach the API")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let state = context.state();
        let members = state.spec.control_planes().filter(|node| state.is_etcd_member(node));
        let (node, _others) = select_ok(
            members.map(|node| await_ready(context, node).map(move |ready| ready.map(|()| node)).boxed_local()),
        )
        .await?;
        context.set_serving(node);
        Ok(())
    }
}

pub struct AwaitControlPlane;

impl Step for AwaitControlPlane {
    fn info(&self) -> Info {
        Info::waits("await-control-plane", "reach the API server on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        await_ready(task.context, task.node()).await
    }
}

/// Taking one control plane down while another is unwell could cost etcd its quorum.
pub struct AwaitOthers;

impl Step for AwaitOthers {
    fn info(&self) -> Info {
        Info::waits("await-others", "check that the other control planes can do without {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let context = task.context;
        let state = context.state();
        let others =
            state.spec.control_planes().filter(|other| other.name != task.node().name && state.is_etcd_member(other));
        try_join_all(others.map(|other| await_ready(context, other))).await.map(drop)
    }
}

pub async fn await_ready(context: &Context, node: &Node) -> Result<()> {
    let wait = context.env.wait(format!("the API server on {}", node.name), 180);
    let client = context.api_on(node)?;
    let listening = await_listening(context, node, &wait);
    let ready = wait.poll_after(listening, Duration::from_millis(50), || api::readiness(&client)).await;
    if ready.is_ok() {
        context.set_serving_if_none(node);
    }
    with_evidence(context, node, ready).await
}

/// Knocking from the node itself is far cheaper than opening a tunnel for each try. It gives up half way through `wait`.
pub async fn await_listening(context: &Context, node: &Node, wait: &Wait) {
    const KNOCK: &str = r#"until (: <>"/dev/tcp/$1/$2") 2>/dev/null || ((SECONDS > $3)); do sleep 0.05; done"#;
    let knock = Command::new("bash")
        .args(["-c", KNOCK, "knock"])
        .arg(context.state().placement(node).address)
        .arg(context.state().spec.api_server_port());
    let _ = context.host(node).run(&knock.arg(wait.seconds() / 2)).await;
}
