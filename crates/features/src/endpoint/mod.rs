//! The API endpoint. Each node reaches the control planes through its own HAProxy.

mod user_template;

use std::net::Ipv4Addr;

use kw_spec::PROXY_PORT;

use crate::prelude::*;

pub fn component(view: &NodeView) -> Component {
    let spec = &view.state.spec;
    let addresses: Vec<_> = spec.control_planes().map(|node| view.state.placement(node).address).collect();
    // A template that fails only for these addresses is left for HAProxy to refuse, in the node's words.
    let config = proxy_config(spec.api.proxy_template.as_deref(), &addresses, spec.api_server_port())
        .unwrap_or_else(|reason| reason);
    Component::new("api-proxy", vec![File::public("/etc/kubewright/haproxy.cfg", config + "\n")])
        .service("kubewright-api-proxy", template!("api-proxy.service", &json!({ "payload": view.packages.dir() })))
}

/// HAProxy's settings from a user's Jinja2 template or our own, with the variables that LIMA gives one.
pub fn proxy_config(template: Option<&str>, control_planes: &[Ipv4Addr], port: u16) -> Result<String, String> {
    let values = json!({ "masterIPs": control_planes, "apiEndpointPort": port });
    let Some(template) = template else { return Ok(template!("haproxy.cfg", &values)) };
    user_template::fill("haproxy.cfg", template, &values)
}

/// With all the control planes, since a template may take another branch for several.
pub fn review_template(state: &ClusterState) -> Result<()> {
    let Some(template) = &state.spec.api.proxy_template else { return Ok(()) };
    let addresses = Vec::from_iter(state.spec.control_planes().map(|node| state.placement(node).address));
    let reason = match proxy_config(Some(template), &addresses, state.spec.api_server_port()) {
        Ok(config) if config.contains(&format!(":{PROXY_PORT}")) => return Ok(()),
        Ok(_) => format!("it does not listen on port {PROXY_PORT}"),
        Err(reason) => reason,
    };
    Err(Error::usage(format!("the HAProxy template cannot be used: {reason}"), "correct the template"))
}

/// Before any address is known.
pub fn check_template(spec: &Cluster) -> Result<()> {
    if let Some(template) = &spec.api.proxy_template {
        proxy_config(Some(template), &[std::net::Ipv4Addr::LOCALHOST], spec.api_server_port()).map_err(|reason| {
            Error::usage(
                format!("the HAProxy template cannot be used: {reason}"),
                "it may use `masterIPs` and `apiEndpointPort`",
            )
        })?;
    }
    Ok(())
}

/// Has a control plane's HAProxy check the state's template, as it would be rendered.
pub async fn check_proxy(context: &Context) -> Result<()> {
    const CHECK: &str = r#"file=$(mktemp /run/kubewright-haproxy.XXXXXX); cat >"$file"; "$1" -c -f "$file"; set -- $?; rm "$file"; exit "$1""#;
    let state = context.state();
    for node in context.reached_control_planes() {
        let (facts, Ok(packages)) = (context.facts(&node).await?, state.packages_of(&node)) else { continue };
        if !facts.has(packages) {
            continue;
        }
        let config =
            component(&NodeView { state: &state, packages, node: &node, facts: &facts }).files.remove(0).content;
        let command = Command::script("check-proxy", CHECK).arg(packages.program("haproxy"));
        let checked = context.host(&node).output(&command, &mut config.as_slice()).await?;
        let fault = match checked.status {
            0 if String::from_utf8_lossy(&config).contains(&format!(":{PROXY_PORT}")) => break,
            0 => format!("it does not listen on port {PROXY_PORT}"),
            _ => format!("HAProxy said:\n{}", checked.last_words()),
        };
        return Err(Error::usage(
            format!("nothing was changed, because the HAProxy template cannot be used: {fault}"),
            "correct the template",
        ));
    }
    Ok(())
}

/// Whatever its checksum says, so that this also undoes edits.
pub struct RenderProxy;

impl Step for RenderProxy {
    fn info(&self) -> Info {
        Info::changes("render-proxy", "write HAProxy's configuration on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        let component = component(&session.view()?);
        session.host.write(&component.files).await?;
        session.activate(&[&component]).await?;
        session.write_checksums(&[&component]).await?;
        if session.needs(&component) { Ok(()) } else { ReloadProxy.run(task).await }
    }
}

pub struct ReloadProxy;

impl Step for ReloadProxy {
    fn info(&self) -> Info {
        Info::changes("reload-proxy", "reload HAProxy on {node}")
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let session = &task.session().await?;
        session.host.run(&Command::new("systemctl").args(["reload", "kubewright-api-proxy.service"])).await?;
        Ok(())
    }
}
