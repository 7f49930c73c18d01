//! The CSI driver on a host, called as an orchestrator would call it, with curl for gRPC.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::hosts::Host;
use super::{Background, Run, eventually, scratch, tool, user};

pub struct Driver {
    socket: PathBuf,
    _process: Background,
}

/// A field of a protocol buffer that holds text, or another message.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let size = content.as_ref().len();
    [&[number << 3 | 2, size as u8 | 128, (size >> 7) as u8], content.as_ref()].concat()
}

fn map(number: u8, pairs: &[(&str, &str)]) -> Vec<u8> {
    pairs.iter().flat_map(|(key, value)| field(number, [field(1, key), field(2, value)].concat())).collect()
}

/// A file system with many writers.
fn capability(number: u8) -> Vec<u8> {
    field(number, [field(2, ""), field(3, [8, 5])].concat())
}

impl Driver {
    pub fn start(host: &Host, flags: &str) -> Result<Self> {
        let agent = std::fs::read(user::program().with_file_name("kubewright-agent"))?;
        let start = format!(
            "install /dev/stdin /opt/kubewright-agent; systemd-run --quiet --unit csi /opt/kubewright-agent csi --endpoint unix:///run/csi.sock {flags}"
        );
        host.console(&start).given(agent)?;
        let socket = scratch().join(format!("csi-{}.sock", host.name));
        let tunnel = host.forward(&format!("{}:/run/csi.sock", socket.display()))?;
        Self::at(socket, tunnel)
    }

    /// One that `process` serves at a socket of this machine.
    pub fn at(socket: PathBuf, process: Background) -> Result<Self> {
        let driver = Self { socket, _process: process };
        driver.await_answer().map(|()| driver)
    }

    fn await_answer(&self) -> Result<()> {
        eventually("the driver answers", || self.call("Identity/Probe", &[])).map(drop)
    }

    pub fn restart(&self, host: &Host) -> Result<()> {
        host.console("systemctl restart csi").ok()?;
        self.await_answer()
    }

    /// The error has the driver's code and its words.
    pub fn call(&self, method: &str, fields: &[Vec<u8>]) -> Result<Vec<u8>> {
        let message = fields.concat();
        let mut curl = tool(
            "curl -sS --http2-prior-knowledge -H content-type:application/grpc --data-binary @- -D /dev/stderr --unix-socket",
        );
        curl.arg(&self.socket).arg(format!("http://localhost/csi.v1.{method}"));
        let (answer, headers) = curl.ends(0, &[&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())?;
        let said = |name| headers.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        match said("grpc-status:") {
            "0" => Ok(answer[5..].to_vec()),
            code => Err(anyhow!(
                "code {code}: {}",
                percent_encoding::percent_decode_str(said("grpc-message:")).decode_utf8_lossy()
            )),
        }
    }

    /// Returns the volume's id.
    pub fn create(&self, name: &str, parameters: &[(&str, &str)]) -> Result<String> {
        let answer = self.call("Controller/CreateVolume", &[field(1, name), capability(3), map(4, parameters)])?;
        // The volume, its length, and then the id and a length of one byte.
        let at = if answer[1] < 128 { 3 } else { 4 };
        Ok(String::from_utf8(answer.get(at + 1..at + 1 + usize::from(answer[at])).context("no id")?.to_vec())?)
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.call("Controller/DeleteVolume", &[field(1, id)]).map(drop)
    }

    pub fn publish(&self, id: &str, target: &str, context: &[(&str, &str)]) -> Result<()> {
        self.call("Node/NodePublishVolume", &[field(1, id), field(4, target), capability(5), map(8, context)]).map(drop)
    }

    pub fn unpublish(&self, id: &str, target: &str) -> Result<()> {
        self.call("Node/NodeUnpublishVolume", &[field(1, id), field(2, target)]).map(drop)
    }
}
