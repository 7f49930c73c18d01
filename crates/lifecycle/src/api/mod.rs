//! The Kubernetes API, reached through a control plane's host.

mod connection;
mod network_agents;
mod objects;

use kube::Client;

use crate::error::with_causes;
use crate::wait::Sighting;
use crate::{Error, Result};

pub use connection::client;
pub use network_agents::enforcement_faults;
pub use objects::Object;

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
pub async fn readiness(client: &Client) -> Sighting<()> {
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
