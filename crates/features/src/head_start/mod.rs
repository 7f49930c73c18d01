//! Getting a new local cluster's system pods to run while its control plane is still starting.
//!
//! An API server answers more than a second before it makes its own roles. Until then it refuses the scheduler and
//! kube-proxy, which back off, and the controller manager is later still. So etcd is given the roles that the last such
//! cluster had, and kubewright makes the first pods itself.

mod pods;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Service};
use kw_agent::node::SeedObjects;
use kw_cluster::api::has_code;

use crate::kubeadm::ApiPhase;
use crate::prelude::*;
use crate::{control_plane, kubelet, snapshots, system};

const SYSTEM: &str = "kube-system";

/// Later steps and the controllers do whatever this leaves undone, and say what is wrong if they cannot.
pub struct HeadStart;

impl Step for HeadStart {
    fn info(&self) -> Info {
        Info::changes("head-start", "start the system's pods ahead of the controllers")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        if let Err(error) = task.context.env.wait("the head start", 60).on(run(task)).await.flatten() {
            tracing::debug!(target: "plan", "no head start: {}", with_causes(&error));
        }
        Ok(())
    }
}

async fn run(task: &Task<'_>) -> Result<()> {
    let (context, state) = (task.context, task.context.state());
    let Some(seed) = snapshots::seed(context).await? else { return Ok(()) };
    let first = state.first_control_plane();
    context.agent(first).feed_with(&SeedObjects, move |out| std::io::Write::write_all(out, &seed)).await?;

    let wait = context.env.wait("the API", 60);
    control_plane::await_listening(context, first, &wait).await;
    let namespaces = Api::<Namespace>::all(context.api_on(first)?);
    let answers = async || namespaces.get(SYSTEM).await.map_err(|error| error.to_string());
    let installed = async {
        wait.poll(Duration::from_millis(30), answers).await?;
        context.set_serving_if_none(first);
        let proxy = ApiPhase::all(&state).filter(|phase| *phase == ApiPhase::Proxy);
        futures::try_join!(
            try_join_all(state.spec.nodes.iter().map(|node| kubelet::register(context, node))),
            try_join_all(proxy.map(async |phase| phase.run(task).await)),
            system::ApplyAddons.run(task),
            publish_ca(context),
        )
    };
    // These have been refused for seconds, and would not ask again for as many more.
    let restart = Command::new("systemctl").args(["restart", "kubelet.service"]);
    let restarted = state.spec.control_planes().map(async |node| {
        control_plane::await_listening(context, node, &wait).await;
        Ok::<_, Error>(context.host(node).run(&restart).await?)
    });
    futures::try_join!(installed, try_join_all(restarted))?;

    pods::bind(context, pods::Network::OfTheNode).await?;
    // A pod learns of this Service as it starts, or never.
    let is_there = |service: Option<&Service>| service.map(drop).ok_or_else(String::new);
    wait.object(Api::namespaced(context.api()?, "default"), "kubernetes", is_there).await?;
    pods::bind(context, pods::Network::OfItsOwn).await
}

/// No pod starts without it.
async fn publish_ca(context: &Context) -> Result<()> {
    let data = json!({ "ca.crt": context.secrets()?.cluster_ca.certificate });
    let map = serde_json::from_value(json!({ "metadata": { "name": "kube-root-ca.crt" }, "data": data }));
    let maps = Api::<ConfigMap>::namespaced(context.api()?, SYSTEM);
    let made = maps.create(&Default::default(), &map.expect("it has the fields of one")).await;
    if has_code(&made, 409) { Ok(()) } else { made.doing("publish the CA").map(drop) }
}
