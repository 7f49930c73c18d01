//! A node's object in the API.

use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::Api;
use kw_spec::Node;

use crate::api::{Answer, has_code};
use crate::render::registration;
use crate::{Context, Result};

pub async fn run(context: &Context, node: &Node) -> Result<()> {
    let nodes = Api::<NodeObject>::all(context.api()?);
    let (name, action) = (node.name.as_str(), format!("write Node {}", node.name));
    // The kubelet and the controllers write to it too. Each conflict means that one of them got on.
    loop {
        let live = nodes.get_opt(name).await.doing(&action)?;
        let Some(wanted) = registration::updated(&context.record(), node, live.as_ref()) else { return Ok(()) };
        let written = match live {
            Some(_) => nodes.replace(name, &Default::default(), &wanted).await,
            None => nodes.create(&Default::default(), &wanted).await,
        };
        if !has_code(&written, 409) {
            return written.doing(action).map(drop);
        }
    }
}
