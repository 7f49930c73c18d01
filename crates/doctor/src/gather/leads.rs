//! What is worth fetching only for the objects that have something wrong.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use kw_host::Provider;

use super::api::{self, Refusal};
use crate::case::Crash;
use crate::checks::{images, paths};
use crate::fields::Fields;
use crate::objects::Kind;
use crate::{Case, Subject};

/// Of so many workloads, one crashing container each is looked into.
const CRASHES: usize = 20;
const AT_ONCE: usize = 16;

pub async fn follow(case: &mut Case, client: &Client, patience: Duration) {
    crashes(case, client, patience).await;
    secrets(case, client, patience).await;
    let unpulled: HashSet<String> =
        images::unpulled(case).map(|(_, container)| container.spec.text("image").to_owned()).collect();
    if let Some(engine) = case.own.as_ref().and_then(|own| own.engine.clone()) {
        for image in unpulled {
            if matches!(tokio::time::timeout(patience, engine.has_image(&image)).await, Ok(Ok(true))) {
                case.machine.images.insert(image);
            }
        }
    }
    if case.is_local() {
        let lacked = paths::lacked(case).into_iter().filter_map(|(_, path, _)| Some((path.to_owned(), here(path)?)));
        case.machine.folders = lacked.collect();
        let engine = case.own.as_ref().and_then(|own| own.engine.as_ref());
        let home = std::env::home_dir().filter(|_| engine.is_some_and(|own| own.endpoint().starts_with("unix://")));
        case.machine.room_for_volumes = home.map(|home| home.join("kubewright-volumes").join(case.cluster().name));
        super::places::look(case, patience).await;
    }
}

/// Docker Desktop wrote `C:\k` as `/c/k`, which WSL has at `/mnt/c/k`.
fn here(path: &str) -> Option<PathBuf> {
    let is_drive = path.split('/').nth(1).is_some_and(|first| first.len() == 1);
    let in_wsl = is_drive.then(|| format!("/mnt/{}{}", path[1..2].to_lowercase(), &path[2..]));
    [path.to_owned()].into_iter().chain(in_wsl).find(|path| Path::new(path).exists()).map(PathBuf::from)
}

async fn crashes(case: &mut Case, client: &Client, patience: Duration) {
    let mut owners = HashSet::new();
    let pods = case.objects.unready_pods().filter(|pod| case.focus.is_empty() || case.focus.contains(pod.subject()));
    let crashing =
        pods.filter_map(|pod| Some((pod, pod.containers().find(|container| container.crash(pod).is_some())?)));
    let mut chosen: Vec<(Subject, String)> = crashing
        .filter(|(pod, _)| owners.insert(pod.owner()))
        .map(|(pod, container)| (pod.subject().clone(), container.name().to_owned()))
        .collect();
    if chosen.len() > CRASHES {
        case.skip(
            format!("the logs of {} more crashing workloads", chosen.len() - CRASHES),
            "`doctor pod NAME` reads one's",
        );
        chosen.truncate(CRASHES);
    }
    let with_log = async |(pod, container): (Subject, String)| {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/log?container={container}&tailLines=30&limitBytes=65536",
            pod.namespace, pod.name
        );
        let log = api::within(patience, api::text(client, &path)).await;
        (pod, container, log)
    };
    for (pod, container, log) in futures::future::join_all(chosen.into_iter().map(with_log)).await {
        let log = log.inspect_err(|refusal| case.skip(format!("the log of {pod}"), refusal)).unwrap_or_default();
        case.crashes.push(Crash { pod, container, log, mounts: Default::default() });
    }
}

/// Only whether each is there: its content is not asked for.
async fn secrets(case: &mut Case, client: &Client, patience: Duration) {
    let named: HashSet<Subject> = (case.objects.all(Kind::Ingress).iter())
        .flat_map(|ingress| {
            ingress
                .list("spec.tls")
                .iter()
                .map(|tls| Subject::within("secret", ingress.namespace(), tls.text("secretName")))
        })
        .filter(|secret| !secret.name.is_empty())
        .collect();
    let look = async |secret: Subject| {
        let request = http::Request::get(format!("/api/v1/namespaces/{}/secrets/{}", secret.namespace, secret.name))
            .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        (api::within(patience, api::send(client, request, Vec::new())).await.err(), secret)
    };
    let answers: Vec<_> =
        futures::stream::iter(named.into_iter().map(look).collect::<Vec<_>>()).buffered(AT_ONCE).collect().await;
    let mut unread = None;
    for (refusal, secret) in answers {
        match refusal {
            Some(Refusal(404, _)) => case.missing_secrets.push(secret),
            other => unread = unread.or(other),
        }
    }
    unread.into_iter().for_each(|refusal| case.skip("Ingresses' certificates", refusal));
}
