//! The build of the agent that lies beside this program.

use std::path::PathBuf;

use crate::content::Content;
use crate::{Architecture, Digest, Error, Result, elf};

pub(crate) fn agent_path(architecture: Architecture) -> PathBuf {
    let beside_this_program = || {
        let own = std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default();
        let foreign = own.with_file_name(format!("kubewright-agent-{architecture}"));
        if foreign.exists() { foreign } else { own.with_file_name("kubewright-agent") }
    };
    std::env::var_os("KUBEWRIGHT_AGENT").map_or_else(beside_this_program, PathBuf::from)
}

pub(crate) fn open_agent(architecture: Architecture) -> Result<Content> {
    let path = agent_path(architecture);
    let open = || {
        let agent = std::fs::File::open(&path).and_then(Content::of_file).map_err(|error| error.to_string())?;
        match elf::needs(&agent)?.architecture == Some(architecture) {
            true => Ok(agent),
            false => Err("it was built for another architecture".to_owned()),
        }
    };
    open().map_err(|reason| Error::Agent { path, architecture, reason })
}

pub(crate) fn read_agent(architecture: Architecture) -> Result<(Digest, Content)> {
    let agent = open_agent(architecture)?;
    Ok((Digest::of_reader(agent.clone()).map_err(Error::io("read", &agent_path(architecture)))?, agent))
}
