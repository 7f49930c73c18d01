//! Many clusters on one machine, and one cluster on many.

use anyhow::Result;
use rustix::process::Signal;
use serde_json::json;

use super::files::user_with_released_state;
use crate::lab::{Run, Show, User, common_cluster, eventually};
use crate::{mentions, same};

/// The clusters are copies of a local one whose engine is not there, so every look at one fails.
pub fn without_an_engine() -> Result<()> {
    let mut user = user_with_released_state()?;
    std::fs::remove_dir_all(user.path("state/hosts"))?;
    for name in ["a", "b"] {
        user.write(
            &format!("state/{name}/cluster.json"),
            user.read("state/sample/cluster.json")?.replace("sample", name),
        )?;
    }
    same!(user.kubewright("change labels -n a site=x tier=test").ok()?, "site=x,tier=test\n");
    same!(user.kubewright("change labels -n b site=x tier=test tier-").ok()?, "site=x\n");
    same!(user.kubewright("get clusters --selector site=x,tier!=test").ok()?, "b\n");
    mentions!(user.kubewright("get cluster a -o yaml").ok()?, "labels:\n  site: x");

    user.set("DOCKER_HOST", "unix:///nonexistent/docker.sock");
    user.kubewright("status --selector site").shows(1)?;
    let (rows, _) = user.kubewright("renew cert --all --parallel 1 --max-failures 2 -o json").ends(1, b"")?;
    let rows: Vec<serde_json::Value> = serde_json::from_slice(&rows)?;
    same!(json!(rows.iter().map(|row| &row["result"]).collect::<Vec<_>>()), json!(["failed", "failed", "skipped"]));

    user.kubewright("update --selector site=nowhere").shows(2)?;
    user.kubewright("status --all a").shows(2)?;
    Ok(())
}

pub fn two_admin_machines() -> Result<()> {
    let cluster = common_cluster()?;
    let (first, second) = (&cluster.user, User::new()?);
    mentions!(second.kubewright("import cluster --container main-worker1").says(1)?, "not a control plane");
    second.kubewright("import cluster --container main-cp1").ok()?;
    same!(second.kubewright("get cluster -o yaml").ok()?, first.kubewright("get cluster -o yaml").ok()?);

    // The first falls silent while it holds the lock, as a laptop that is closed does.
    let silent = first.kubewright("update -b --no-packages").background()?;
    silent.line_with("configuration on main-cp1")?;
    silent.signal(Signal::STOP)?;
    second.kubewright("change labels keeper=second").ok()?;
    mentions!(second.kubewright("start").says(1)?, "another command is changing cluster main: `update`, process");
    eventually("the lock has ended", || second.kubewright("start").ok())?;
    silent.signal(Signal::CONT)?;
    silent.line_with("and has passed to `start`")?;
    same!(silent.status()?, Some(3));

    mentions!(
        first.kubewright("start").says(3)?,
        "changed from another machine",
        "import cluster --container main-cp1"
    );
    first.kubewright("import cluster --container main-cp1").ok()?;
    same!(first.kubewright("get clusters --selector keeper=second").ok()?, "main\n");
    first.kubewright("start").ok().map(drop)
}
