//! When a cluster's certificates end. The field names are a public interface.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use kw_host::Command;
use kw_spec::{Node, NodeName, Role};
use serde::Serialize;
use time::{Duration, OffsetDateTime};

use crate::error::with_causes;
use crate::render::node::KUBELET_CERTIFICATE;
use crate::{Context, Result};

const WARNING: Duration = Duration::days(30);

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// `None` for the one in the user's kubeconfig.
    pub node: Option<NodeName>,
    pub name: String,
    #[serde(with = "time::serde::rfc3339")]
    pub expires: OffsetDateTime,
    pub days_left: i64,
    pub authority: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Certificates {
    pub certificates: Vec<Certificate>,
    /// Why some nodes' could not be read.
    pub faults: Vec<String>,
}

impl Certificate {
    /// `body` is what stands between a PEM's first and last lines.
    fn parse(node: Option<&Node>, name: &str, body: &str) -> Option<Self> {
        let der = STANDARD.decode(body).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        let expires = parsed.validity().not_after.to_datetime();
        Some(Self {
            node: node.map(|node| node.name.clone()),
            name: name.to_owned(),
            expires,
            days_left: (expires - OffsetDateTime::now_utc()).whole_days(),
            authority: parsed.is_ca(),
        })
    }

    pub fn has_expired(&self) -> bool {
        self.expires < OffsetDateTime::now_utc()
    }

    pub fn is_due(&self) -> bool {
        self.expires < OffsetDateTime::now_utc() + WARNING
    }

    pub fn title(&self) -> String {
        self.node.as_ref().map_or(self.name.clone(), |node| format!("{} on {node}", self.name))
    }
}

impl Context {
    /// From the nodes' files, so it works while the API is down.
    pub async fn certificates(&self) -> Result<Certificates> {
        self.certificates_of(self.record().spec.nodes.iter()).await
    }

    pub(crate) async fn certificates_of(&self, nodes: impl Iterator<Item = &Node>) -> Result<Certificates> {
        let admin: String = self.secrets()?.admin.certificate.lines().filter(|line| !line.starts_with('-')).collect();
        let mut all = Certificates {
            certificates: Vec::from_iter(Certificate::parse(None, "kubeconfig", &admin)),
            faults: Vec::new(),
        };
        for (node, found) in join_all(nodes.map(async |node| (node, self.certificates_on(node).await))).await {
            match found {
                Ok(found) => all.certificates.extend(found),
                Err(error) => all.faults.push(format!("{}: {}", node.name, with_causes(&error))),
            }
        }
        Ok(all)
    }

    pub(crate) async fn certificates_on(&self, node: &Node) -> Result<Vec<Certificate>> {
        let command = Command::script("read-certificates", include_str!("certificates.sh")).arg(KUBELET_CERTIFICATE);
        let text =
            self.env.wait("its certificates", self.login_seconds(node)).on(self.host(node).run(&command)).await??;
        let parsed = text.lines().filter_map(|line| line.split_once(' '));
        let found = parsed.filter_map(|(name, body)| Certificate::parse(Some(node), name, body));
        Ok(found.filter(|found| node.role == Role::ControlPlane || !found.authority).collect())
    }
}
