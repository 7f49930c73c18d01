//! How Traefik and the filter know each other. They are on the node's loopback, which any process there can reach.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use tokio_rustls::TlsAcceptor;

use crate::{files, server};

#[derive(Debug, clap::Args)]
pub struct Keys {
    /// A directory of the pod's own. Traefik has it where a service account's `token` and `ca.crt` would be.
    #[arg(long = "keys")]
    directory: PathBuf,
}

impl Keys {
    pub fn make(&self) -> Result<()> {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let mut token = [0; 32];
        let random = rustls::crypto::aws_lc_rs::default_provider().secure_random;
        random.fill(&mut token).map_err(|_| anyhow!("the system gives no random numbers"))?;
        let all = [
            ("tls.key", own.signing_key.serialize_pem()),
            ("tls.crt", own.cert.pem()),
            ("ca.crt", own.cert.pem()),
            ("token", hex::encode(token)),
        ];
        all.iter().try_for_each(|(name, text)| {
            files::replace(&self.directory.join(name), text.as_bytes(), None).context(format!("writing {name}"))
        })
    }

    pub fn token(&self) -> Result<String> {
        std::fs::read_to_string(self.directory.join("token")).context("reading the token")
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        server::acceptor(&self.directory)
    }
}
