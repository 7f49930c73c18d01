//! A restore that fails leaves the cluster with its own data, and one that is interrupted can be taken back.

use kw_spec::Cluster;

use super::admin::{Admin, Kind, file, shown};
use super::connector::Fault;

pub async fn changed_since_backup(spec: &Cluster) -> Admin {
    let mut admin = Admin::with_cluster(spec).await;
    admin.write_data("backed up");
    admin.back_up().await;
    admin.write_data("changed since");
    admin
}

/// Returns the error of a restore in which this call fails.
async fn fails_at(kind: Kind, call: &'static str) -> String {
    let spec = file(kind, "cp1 cp2 cp3 worker1");
    let mut admin = changed_since_backup(&spec).await;
    let error = admin.run(&admin.restore(), Some(Fault::FailsOnce(call))).await.outcome.unwrap().unwrap_err();
    admin.check_is(&spec).await;
    assert_eq!(admin.data(), "changed since");
    assert!(!admin.offline().home.cluster(&spec.name).undo_backup().exists(), "there is no restore to undo");
    shown(&error)
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_cannot_unpack_its_snapshot_changes_nothing() {
    insta::assert_snapshot!(fails_at(Kind::Hosts, "dev-cp2: kubewright-agent node restore-etcd").await, @r"
    could not check and unpack the snapshot on dev-cp2 (step 3 of 49): cannot reach dev-cp2: the connection is lost
    nothing was restored: cluster dev has its own data, as before
    hint: check that it is on, and that `ssh dev-cp2` works from here
    ");
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_fails_before_etcd_has_started_puts_the_data_back() {
    insta::assert_snapshot!(fails_at(Kind::Local, "dev-cp2: write /etc/kubernetes/pki/sa.key").await, @r"
    could not issue certificates on dev-cp2 (step 16 of 49): cannot reach dev-cp2: the connection is lost
    nothing was restored: cluster dev has its own data, as before
    hint: check that it is on, and that `ssh dev-cp2` works from here
    ");
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_fails_once_its_data_is_served_restores_the_earlier_data() {
    insta::assert_snapshot!(fails_at(Kind::Hosts, "dev-worker1: kubewright-agent node await-network").await, @r"
    could not reach the cluster's DNS from dev-worker1 (step 46 of 49): cannot reach dev-worker1: the connection is lost
    nothing was restored: cluster dev has its own data, as before
    hint: check that it is on, and that `ssh dev-worker1` works from here
    ");
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_is_killed_halfway_can_be_undone_even_after_a_second_run() {
    let spec = file(Kind::Hosts, "cp1 cp2 cp3 worker1");
    let mut admin = changed_since_backup(&spec).await;
    for call in
        ["dev-cp2: write /etc/kubernetes/manifests/etcd.yaml", "dev-cp1: write /etc/kubernetes/manifests/etcd.yaml"]
    {
        assert!(admin.run(&admin.restore(), Some(Fault::KilledAt(call))).await.outcome.is_none());
    }
    insta::assert_snapshot!(admin.refusal(&crate::Start).await, @r"
    the restoring of cluster dev is unfinished
    hint: run `kubewright restore --from FILE` again, or undo it with `kubewright restore --undo dev`
    ");

    admin.succeed(&admin.undo()).await;
    admin.check_is(&spec).await;
    assert_eq!(admin.data(), "changed since");
}
