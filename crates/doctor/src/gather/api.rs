//! Reading from the Kubernetes API.

use std::fmt;
use std::time::Duration;

use futures::future::join_all;
use kube::Client;
use kw_lifecycle::with_causes;
use kw_spec::Version;
use serde_json::Value;

use crate::fields::Fields;
use crate::objects::{Kind, Object, Objects};

const PAGE: usize = 1000;

/// The HTTP status, or 0 where there was no answer, and what was said.
#[derive(Debug)]
pub struct Refusal(pub u16, pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

pub async fn send(client: &Client, request: http::request::Builder, body: Vec<u8>) -> Result<String, Refusal> {
    let request = request.header("Content-Type", "application/json").body(body.into());
    let answer = async {
        let response = client.send(request.map_err(kube::Error::HttpError)?).await?;
        Ok((response.status(), response.into_body().collect_bytes().await?))
    };
    let (status, bytes) = answer.await.map_err(|error: kube::Error| Refusal(0, with_causes(&error)))?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if status.is_success() {
        return Ok(text);
    }
    let message = serde_json::from_str::<Value>(&text).map(|said| said.text("message").to_owned());
    Err(Refusal(status.as_u16(), message.unwrap_or_else(|_| format!("{status}: {text}"))))
}

pub async fn text(client: &Client, path: &str) -> Result<String, Refusal> {
    send(client, http::Request::get(path), Vec::new()).await
}

pub async fn get(client: &Client, path: &str) -> Result<Value, Refusal> {
    let text = text(client, path).await?;
    // A page of pods takes a while, and other answers are waiting.
    let parsed =
        tokio::task::spawn_blocking(move || serde_json::from_str(&text)).await.expect("parsing does not panic");
    parsed.map_err(|_| Refusal(0, "what answers there is not Kubernetes".to_owned()))
}

pub async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let late = |_| Refusal(0, format!("no answer in {} s", patience.as_secs()));
    tokio::time::timeout(patience, call).await.map_err(late)?
}

/// `query` ends with `?` or `&`.
pub async fn list(client: &Client, query: &str) -> Result<Vec<Value>, Refusal> {
    let (mut all, mut next) = (Vec::new(), String::new());
    loop {
        let mut page = get(client, &format!("{query}limit={PAGE}&continue={next}")).await?;
        next = page.text("metadata.continue").to_owned();
        for mut item in page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default() {
            item.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
            all.push(item);
        }
        if next.is_empty() {
            return Ok(all);
        }
    }
}

#[derive(Default)]
pub struct Read {
    pub objects: Objects,
    pub version: Option<Version>,
    /// What could not be read, and why.
    pub refusals: Vec<(String, String)>,
}

/// What may not be listed everywhere is tried in the context's own namespace.
pub async fn read_all(client: &Client, patience: Duration) -> Read {
    let own = client.default_namespace();
    let read = async |kind: Kind| {
        let (names, filter) = (kind.names(), if kind == Kind::Event { "fieldSelector=type%3DWarning&" } else { "" });
        let under = async |place: &str| {
            within(patience, list(client, &format!("/{}/{place}{}?{filter}", names.group, names.plural))).await
        };
        match under("").await {
            Err(Refusal(403, _)) if names.has_namespace => {
                Ok((under(&format!("namespaces/{own}/")).await?, Some(own.to_owned())))
            }
            listed => listed.map(|all| (all, None)),
        }
    };
    let (lists, version) = futures::join!(join_all(Kind::ALL.map(read)), within(patience, get(client, "/version")));
    let mut read = Read { version: version.ok().and_then(|said| minor_of(said.text("gitVersion"))), ..Read::default() };
    let (mut forbidden, mut confined) = (Vec::new(), Vec::new());
    for (kind, listed) in Kind::ALL.into_iter().zip(lists) {
        let plural = kind.names().plural;
        match listed {
            Ok((items, only)) => {
                confined.extend(only.as_ref().map(|_| plural));
                read.objects.put(kind, items.into_iter().map(|item| Object::new(kind, item)).collect(), only);
            }
            Err(Refusal(403, _)) => forbidden.push(plural),
            Err(refusal) => read.refusals.push((plural.to_owned(), refusal.1)),
        }
    }
    for (kinds, why) in [
        (forbidden, "this user may not list them".to_owned()),
        (confined, format!("this user may list them only in {own}")),
    ] {
        read.refusals.extend((!kinds.is_empty()).then(|| (kinds.join(", "), why)));
    }
    read
}

/// From such as `v1.34.3-eks-1`.
pub fn minor_of(version: &str) -> Option<Version> {
    format!("1.{}.0", version.split('.').nth(1)?).parse().ok()
}
