//! The way in through a kubeconfig, as kubectl would take it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use kw_lifecycle::{Environment, Error, Result, with_causes};

use super::api::{self, Refusal};
use super::{Patient, patience};
use crate::Case;
use crate::commands::Commands;

fn read(files: &[PathBuf]) -> std::result::Result<Kubeconfig, KubeconfigError> {
    let mut present = files.iter().filter(|file| files.len() == 1 || file.exists());
    present.try_fold(Kubeconfig::default(), |all, file| all.merge(Kubeconfig::read_from(file)?))
}

impl Patient {
    /// For a user who has no cluster of ours, and has named none.
    pub fn at_hand(files: Vec<PathBuf>) -> Self {
        let is_blank = |all: Kubeconfig| all.current_context.unwrap_or_default().is_empty();
        if !files.iter().any(|file| file.exists()) || read(&files).is_ok_and(is_blank) {
            return Self::Machine;
        }
        Self::Kubeconfig { files, flag: None, context: None }
    }
}

pub async fn open(
    case: &mut Case,
    env: &Environment,
    files: &[PathBuf],
    flag: Option<PathBuf>,
    context: Option<String>,
) -> Result<()> {
    let unusable = |error: &KubeconfigError| {
        let hint = match error {
            KubeconfigError::ParseNoProxy(_) => "correct NO_PROXY, which may have no empty entry",
            _ => "`kubectl config get-contexts` lists what it has",
        };
        Error::usage(format!("the kubeconfig cannot be used: {}", with_causes(error)), hint)
    };
    let all = read(files).map_err(|error| unusable(&error))?;
    let context = context.or(all.current_context.clone());
    let flags = [("--kubeconfig", flag.map(|path| path.display().to_string())), ("--context", context.clone())];
    case.commands =
        Commands::Others(flags.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))).collect());
    let options = KubeConfigOptions { context, ..Default::default() };
    let config = Config::from_custom_kubeconfig(all, &options).await.map_err(|error| unusable(&error))?;
    let server = config.cluster_url.clone();
    match connect(case, config, patience(env, 10)).await {
        Ok(client) => case.client = Some(client),
        Err(refusal) => case.api_fault = Some(format!("{server}: {refusal}")),
    }
    case.skip("nodes' services, clocks, certificates and ports, and etcd", "a kubeconfig leads only to the API");
    Ok(())
}

/// A proxy that stands in the way is noted, and gone round.
pub async fn connect(case: &mut Case, mut config: Config, patience: Duration) -> std::result::Result<Client, Refusal> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let is_from_environment = config
        .proxy_url
        .as_ref()
        .is_some_and(|url| proxy_setting().and_then(|set| set.parse::<http::Uri>().ok()).as_ref() == Some(url));
    if is_from_environment && (host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()))
    {
        config.proxy_url = None;
    }
    let attempt = async |config: Config| {
        let client = Client::try_from(config).map_err(|error| Refusal(0, with_causes(&error)))?;
        // Every user may ask this, and a stranger may not.
        api::within(patience, api::get(&client, "/api")).await.map(|_| client)
    };
    match attempt(config.clone()).await {
        Err(Refusal(0, said)) if is_from_environment && config.proxy_url.take().is_some() => {
            let client = attempt(config).await.map_err(|_| Refusal(0, format!("through the proxy: {said}")))?;
            case.machine.proxied = Some((host, said));
            Ok(client)
        }
        outcome => outcome,
    }
}

pub fn proxy_setting() -> Option<String> {
    ["HTTPS_PROXY", "https_proxy"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}
