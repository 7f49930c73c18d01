//! Follow-up queries, which are made only for objects that have something wrong.

use std::collections::HashSet;
use std::path::PathBuf;

use futures::StreamExt;
use futures::future::join_all;
use kw_host::Provider;

use super::api::{Api, ApiError};
use crate::facts::{Crash, Facts};
use crate::finding::Subject;
use crate::k8s::{Kind, ingress, storage};

/// One crashing container is examined in each of at most this many workloads.
const MAX_CRASHES: usize = 20;
const CONCURRENCY: usize = 16;

pub async fn run(facts: &mut Facts, api: Api<'_>) {
    crash_logs(facts, api).await;
    tls_secrets(facts, api).await;
    let engine = facts.managed.as_ref().and_then(|managed| managed.engine.clone());
    if let Some(engine) = &engine {
        for image in HashSet::<_>::from_iter(facts.objects.failed_pulls().map(|(_, container)| container.image())) {
            if matches!(tokio::time::timeout(api.timeout, engine.has_image(image)).await, Ok(Ok(true))) {
                facts.machine.images.insert(image.to_owned());
            }
        }
    }
    if facts.is_local() {
        let missing = storage::missing_paths(&facts.objects);
        facts.machine.directories = missing.filter_map(|(_, path, _)| Some((path.into(), find_here(path)?))).collect();
        let home = std::env::home_dir().filter(|_| engine.is_some_and(|it| it.endpoint().starts_with("unix://")));
        facts.machine.volumes_directory = home.map(|home| home.join("kubewright-volumes").join(facts.cluster().name));
        super::places::locate(facts, api.timeout).await;
    }
}

/// A node's path on this machine. Docker Desktop wrote `C:\k` as `/c/k`, which WSL has at `/mnt/c/k`.
fn find_here(path: &str) -> Option<PathBuf> {
    let is_drive = path.split('/').nth(1).is_some_and(|first| first.len() == 1);
    let in_wsl = is_drive.then(|| format!("/mnt/{}{}", path[1..2].to_lowercase(), &path[2..]));
    [path.to_owned()].into_iter().chain(in_wsl).map(PathBuf::from).find(|path| path.exists())
}

async fn crash_logs(facts: &mut Facts, api: Api<'_>) {
    let (mut owners, mut crashing) = (HashSet::new(), Vec::new());
    for pod in facts.objects.unready_pods().filter(|pod| facts.focus.is_empty() || facts.focus.contains(pod.subject()))
    {
        let container = pod.containers().find(|container| container.crash(pod).is_some());
        if let Some(container) = container.filter(|_| owners.insert(pod.owner())) {
            crashing.push((pod.subject().clone(), container.name().to_owned()));
        }
    }
    if crashing.len() > MAX_CRASHES {
        let more = crashing.split_off(MAX_CRASHES).len();
        facts.skip(format!("the logs of {more} more crashing workloads"), "`doctor pod NAME` reads the log of one");
    }
    let with_log = async |(pod, container): (Subject, String)| {
        let query = format!("container={container}&tailLines=30&limitBytes=65536");
        (api.text(&format!("/api/v1/namespaces/{}/pods/{}/log?{query}", pod.namespace, pod.name)).await, pod, container)
    };
    for (log, pod, container) in join_all(crashing.into_iter().map(with_log)).await {
        let log = facts.or_skip(format!("the log of {pod}"), log).unwrap_or_default();
        facts.crashes.push(Crash { pod, container, log, mounts: Default::default() });
    }
}

/// Asks only whether each Secret exists, never for its content.
async fn tls_secrets(facts: &mut Facts, api: Api<'_>) {
    let secrets: HashSet<Subject> = facts.objects.all(Kind::Ingress).iter().flat_map(ingress::tls_secrets).collect();
    let look_up = async |secret: Subject| {
        let request = http::Request::get(format!("/api/v1/namespaces/{}/secrets/{}", secret.namespace, secret.name))
            .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        (api.send(request, Vec::new()).await.err(), secret)
    };
    let answers = futures::stream::iter(Vec::from_iter(secrets.into_iter().map(look_up))).buffered(CONCURRENCY);
    let mut first_error = None;
    for (error, secret) in answers.collect::<Vec<_>>().await {
        match error {
            Some(ApiError { status: 404, .. }) => facts.missing_secrets.push(secret),
            other => first_error = first_error.or(other),
        }
    }
    first_error.into_iter().for_each(|error| facts.skip("the TLS Secrets of Ingresses", error));
}
