//! The Kubernetes API, reached through a control plane's host.

mod connection;
mod objects;

use kube::Client;

use crate::error::with_causes;
use crate::wait::NotReady;
use crate::{Error, Result};

pub use self::connection::client;
pub use self::objects::{APPLIED, Object};

pub trait Answer<T> {
    /// Says what was being attempted, in words that follow "could not".
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T> Answer<T> for kube::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error::Api { action: action.into(), said: own_words(&error) })
    }
}

fn own_words(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(cause) => with_causes(&**cause),
        other => with_causes(other),
    }
}

pub fn has_code<T>(answer: &kube::Result<T>, code: u16) -> bool {
    matches!(answer, Err(kube::Error::Api(status)) if status.code == code)
}

/// Whether this API server is ready, and if not, the checks that it is failing.
pub async fn readiness(client: &Client) -> Result<(), NotReady> {
    let request = http::Request::get("/readyz").body(Vec::new().into()).expect("the path is a valid one");
    let response = client.send(request).await.map_err(|error| own_words(&error))?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let body = response.into_body().collect_bytes().await.unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    let failing: Vec<_> = body.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
    Err(format!("the API server answers {status}; failing: {}", failing.join(", ")))
}

/// For a deletion, which has nothing to do if the object is gone.
pub fn unless_gone<T>(answer: kube::Result<T>, action: impl Into<String>) -> Result<()> {
    if has_code(&answer, 404) { Ok(()) } else { answer.doing(action).map(drop) }
}
