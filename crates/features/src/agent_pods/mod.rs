//! The manifests of pods that run kubewright's agent.

use kw_cluster::render::Template;
use kw_spec::PROXY_PORT;

use crate::prelude::*;

/// `source` is a template, which may use the macros `identity` and `workload`.
pub fn objects(state: &ClusterState, packages: &PackageSet, source: &str, mut values: Value) -> Vec<Object> {
    values["agentImage"] = json!(state.image_name(packages.image(ImageRole::Agent)));
    values["proxyPort"] = json!(PROXY_PORT.to_string());
    let source = [include_str!("macros.yaml"), source].concat();
    let filled = Template::compile("agent.yaml", &source).and_then(|template| template.fill(&values));
    Object::parse_all(&filled.expect("tests render every template"))
}
