//! The manual's tutorials, run from their Markdown as a reader would follow them.
//!
//! A `yaml` block is saved under the last name in backticks before it, and an `sh` block is run. A `text` block has lines
//! that the `sh` block before it must have printed, in that order. There, `…` stands for any text.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::lab::{Run, User, engine_contents, hosts, program, repository, tool};
use crate::same;

pub fn laptop() -> Result<()> {
    let before = engine_contents()?;
    follow(&User::new()?, &page("laptop")?)?;
    same!(engine_contents()?, before);
    Ok(())
}

pub fn three_servers() -> Result<()> {
    let (user, servers, mut page) = (User::new()?, hosts::start::<3>("")?, page("three-servers")?);
    std::fs::create_dir(user.path(".ssh"))?;
    tool("ssh-keygen -q -t ed25519 -N").arg("").arg("-f").arg(user.path(".ssh/id_ed25519")).ok()?;
    for (number, server) in (1..).zip(&servers) {
        server.console("install -D /dev/stdin /root/.ssh/authorized_keys").given(user.read(".ssh/id_ed25519.pub")?)?;
        page = page.replace(&format!("192.0.2.1{number}"), &server.address);
        page = page.replace(&format!("server{number}"), &server.name);
    }
    follow(&user, &page)?;
    for server in &servers {
        server.console("test ! -e /etc/kubernetes/kubelet.conf").ok()?;
    }
    Ok(())
}

fn page(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(repository().join("docs/tutorials").join(name).with_extension("md"))?)
}

fn follow(user: &User, page: &str) -> Result<()> {
    let installed = program().parent().context("the program is in a directory")?.to_owned();
    let path = format!("{}:{}", installed.display(), std::env::var("PATH")?);
    let (mut printed, mut compared) = (String::new(), 0);
    for pair in page.split("```").collect::<Vec<_>>().chunks_exact(2) {
        let (prose, (language, block)) = (pair[0], pair[1].split_once('\n').context("a code block has one line")?);
        match language {
            "yaml" => user.write(prose.rsplit('`').nth(1).context("a file has no name")?, block)?,
            "sh" => {
                let mut shell = user.command(Path::new("bash"), "-e -o pipefail -c");
                printed = shell.arg(format!("exec 2>&1\n{block}")).env("PATH", &path).ok()?;
            }
            "text" => {
                let mut lines = printed.lines();
                for shown in block.lines().filter(|line| !line.is_empty()) {
                    let is_printed = lines.any(|line| fits(&single_spaced(line), &single_spaced(shown)));
                    ensure!(is_printed, "the tutorial shows {shown:?}, but the commands printed:\n{printed}");
                    compared += 1;
                }
            }
            _ => bail!("a code block is in {language:?}, which this test cannot check"),
        }
    }
    ensure!(compared > 0, "the tutorial shows no output");
    Ok(())
}

/// A table's columns are as wide as what they hold.
fn single_spaced(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn fits(line: &str, shown: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return line == shown };
    line.strip_prefix(start)
        .is_some_and(|tail| (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|end| fits(end, rest)))
}
