//! Writing a backup, from any control plane whose etcd will give a snapshot.

use std::path::Path;

use kw_host::Command;
use kw_spec::Node;

use super::etcd;
use crate::backup::Contents;
use crate::observe::customs::Customs;
use crate::{Context, Error, Result};

/// etcd appends a digest, which its client checks before it keeps the file.
const SNAPSHOT: &str = r#"set -eu; umask 077; mkdir -p /var/lib/kubewright; file=/var/lib/kubewright/.snapshot.$$
    trap 'rm -f "$file" "$file.part"' EXIT; trap exit HUP PIPE TERM; "$@" snapshot save "$file" >&2; cat "$file""#;

pub async fn write(context: &Context, to: &Path) -> Result<()> {
    let record = context.record();
    // One whose API answers is sure to have the newest data.
    let mut members = context.reached_control_planes();
    members.retain(|node| record.is_etcd_member(node));
    members.sort_by_key(|node| !context.serving().is_ok_and(|serving| serving.name == node.name));
    let mut taken =
        Err(Error::failed("no control plane is running", format!("see `kubewright status {}`", record.spec.name)));
    for node in &members {
        taken = take(context, node).await;
        if taken.is_ok() {
            break;
        }
    }
    let (mut snapshot, customs) = taken?;

    let secrets = context.secrets()?.as_ref().clone().with_passwords_of(None);
    let contents =
        Contents { taken: time::OffsetDateTime::now_utc(), record: context.record().portable(), secrets, customs };
    let (home, to, seal) = (context.env.home.clone(), to.to_owned(), context.seal.clone());
    let written =
        tokio::task::spawn_blocking(move || kw_state::backup::write(&home, &to, &seal, &contents, &mut snapshot));
    Ok(written.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?)
}

async fn take(context: &Context, node: &Node) -> Result<(std::fs::File, Customs)> {
    let file = tempfile::tempfile().map_err(kw_state::Error::io("create a file in", &std::env::temp_dir()))?;
    let mut file = tokio::fs::File::from_std(file);
    let command = Command::script("take-snapshot", SNAPSHOT).args(etcd::client(context, node)?);
    // The client would wait for ever for an etcd that is not there.
    context
        .host(node)
        .run(&Command::new("env").args(etcd::client(context, node)?).args(["endpoint", "status"]))
        .await?;
    context.host(node).draw(&command, &mut file).await?;
    Ok((file.into_std().await, Customs::gather(context, node).await?))
}
