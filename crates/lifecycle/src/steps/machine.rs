//! A node's container.

use std::path::{Path, PathBuf};

use kw_host::{Command, MountSource};
use kw_spec::Node;

use crate::error::with_causes;
use crate::render::machines;
use crate::{Context, Error, Result, resolve};

pub async fn create(context: &Context, node: &Node) -> Result<()> {
    let record = context.record();
    let image = record.local().node_image.as_ref().ok_or_else(|| record.unfinished())?;
    context
        .provider()
        .create_volume(&record.local().owner, &machines::volume_name(&record.spec.name, &node.name))
        .await?;
    let made = context.provider().create_machine(&record.local().owner, &machines::machine(&record, node, image)).await;
    explain(context, made).await
}

/// Docker finds that it lacks a mount's source when it makes a container, and Podman when it starts one.
async fn explain(context: &Context, outcome: kw_host::Result<()>) -> Result<()> {
    let record = context.record();
    let is_named = |said: &str, path: &Path| {
        let path = path.display();
        said.ends_with(&format!("does not exist: {path}"))
            || said.contains(&format!("statfs {path}: no such file"))
            || said.to_lowercase().contains("mounts denied") && said.contains(&path.to_string())
    };
    if let Err(kw_host::Error::Engine { said, .. }) = &outcome
        && let Some(path) = resolve::host_folders(&record.spec).into_iter().find(|path| is_named(said, path))
    {
        return Err(not_shared(context, path).await);
    }
    Ok(outcome?)
}

async fn not_shared(context: &Context, path: &Path) -> Error {
    let record = context.record();
    match &context.engine {
        Some(engine) if path.exists() => Error::failed(
            format!("the engine's machine does not share {}, so a node would not see what is in it", path.display()),
            engine.how_to_share(&resolve::host_folders(&record.spec)).await,
        ),
        _ => Error::failed(format!("{} does not exist, so it cannot be mounted", path.display()), "create it again"),
    }
}

/// An engine in a virtual machine may have a folder of the same path that is another folder. Returns the first such.
async fn unshared_folder(context: &Context, node: &Node) -> Result<Option<PathBuf>> {
    let record = context.record();
    let ours = resolve::host_folders(&record.spec);
    for mount in machines::machine(&record, node, "").mounts {
        let MountSource::HostPath(folder) = mount.source else { continue };
        if !ours.contains(&&*folder) {
            continue;
        }
        let mark = || tempfile::Builder::new().prefix(".kubewright-probe-").tempfile_in(&folder).ok();
        let mark = record.local().is_apart.then(mark).flatten();
        let first = || Some(std::fs::read_dir(&folder).ok()?.next()?.ok()?.path());
        let sign = mark.as_ref().map(|mark| mark.path().to_owned()).or_else(first);
        let Some(name) = sign.as_ref().and_then(|sign| sign.file_name()?.to_str()) else { continue };
        let test = Command::script("find-in-mount", r#"[ -e "$1" ] || [ -L "$1" ] || echo absent"#);
        let is_absent = context.host(node).run(&test.arg(mount.target.join(name).display())).await?.contains("absent");
        // The entry may just have been removed here too.
        if is_absent && folder.join(name).symlink_metadata().is_ok() {
            return Ok(Some(folder));
        }
    }
    Ok(None)
}

/// Ends when the node's facts are in, since gathering them waits for its boot to finish.
pub async fn start(context: &Context, node: &Node) -> Result<()> {
    let name = machines::container_name(&context.record().spec.name, &node.name);
    context.forget_facts(node);
    explain(context, context.provider().start_machine(&name).await).await?;
    let booted = async { futures::try_join!(unshared_folder(context, node), context.facts(node)) };
    let error = match context.env.wait("systemd to start", 90).on(booted).await.flatten() {
        Ok((None, _)) => return Ok(()),
        Ok((Some(folder), _)) => {
            context.provider().stop_machine(&name).await?;
            return Err(not_shared(context, &folder).await);
        }
        Err(error) => error,
    };
    let console = context.provider().console(&name).await.unwrap_or_default();
    Err(Error::failed(
        format!("{}\nits console ends with:\n{}", with_causes(&error), console.trim_end()),
        format!("`docker logs {name}` shows all of it"),
    ))
}
