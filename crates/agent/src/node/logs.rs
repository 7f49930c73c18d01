//! What a node has logged.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Request;
use super::static_pods::message;
use super::sys::{Run, cmd, exists, is_active, journal, list, name_of, text};

fn is_installed(unit: &str) -> bool {
    exists(format!("/etc/systemd/system/{unit}.service"))
}

/// Writes a tar archive of the journal and of the pods' logs to standard output. It needs no room on the node.
#[derive(Debug, Serialize, Deserialize)]
pub struct PackLogs;

impl Request for PackLogs {
    const NAME: &'static str = "pack-logs";
    type Response = ();

    fn run(self) -> Result<()> {
        let mut archive = tar::Builder::new(std::io::BufWriter::new(std::io::stdout()));
        let now = std::time::UNIX_EPOCH.elapsed()?.as_secs();
        let mut add = |name: PathBuf, content: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o640);
            header.set_mtime(now);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, name, content)
        };
        let journal = |filter: &[&str]| cmd!("journalctl", "--no-pager", "--lines", "100000").args(filter).run();
        add("journal.log".into(), journal(&[])?.as_bytes())?;
        for unit in ["kubelet", "containerd", "crio"].into_iter().filter(|unit| is_installed(unit)) {
            add(format!("{unit}.log").into(), journal(&["--unit", unit])?.as_bytes())?;
        }
        let logs = walkdir::WalkDir::new("/var/log/pods").follow_links(true).into_iter().flatten();
        for log in logs.filter(|entry| entry.file_type().is_file()) {
            // Each is read whole first, since it may grow or be rotated away.
            if let Ok(content) = std::fs::read(log.path()) {
                add(log.path().strip_prefix("/var/log")?.into(), &content)?;
            }
        }
        Ok(std::io::Write::flush(&mut archive.into_inner()?)?)
    }
}

/// The answer is the last words of whatever is failing on the node.
#[derive(Debug, Serialize, Deserialize)]
pub struct GatherEvidence;

impl Request for GatherEvidence {
    const NAME: &'static str = "gather-evidence";
    type Response = String;

    fn run(self) -> Result<String> {
        let mut evidence = String::new();
        for unit in ["kubewright-network", "containerd", "crio", "kubewright-api-proxy", "kubelet"] {
            if is_installed(unit) && !is_active(unit) {
                evidence += &format!("{unit} is not running, and said:\n{}", quote(journal(unit, 5).lines(), 5));
            }
        }
        for container in list("/var/log/pods", "kube-system_*").iter().flat_map(|pod| list(pod, "*")) {
            // A container that has been restarted has a log numbered above 0. The one before tells why.
            let mut logs = list(&container, "*.log");
            logs.sort_by_key(|log| name_of(log).len());
            if let [.., ended, _] = &logs[..] {
                let said = quote(text(ended).lines().map(message), 3);
                evidence += &format!("{} was restarted, after saying:\n{said}", name_of(&container));
            }
        }
        let is_error = |line: &&str| matches!(line.as_bytes(), [b'E' | b'F', b'0'..=b'9', ..]);
        Ok(format!(
            "{evidence}the kubelet's last errors:\n{}",
            quote(journal("kubelet", 200).lines().filter(is_error), 3)
        ))
    }
}

/// The last lines, indented. In a long line the cause is at the end, so its middle goes.
fn quote<'a>(lines: impl Iterator<Item = &'a str>, count: usize) -> String {
    let shorten = |line: &&str| match line.len() {
        ..350 => format!("  {line}\n"),
        all => format!(
            "  {} ... {}\n",
            &line[..line.floor_char_boundary(140)],
            &line[line.floor_char_boundary(all - 200)..]
        ),
    };
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(count)..].iter().map(shorten).collect()
}
