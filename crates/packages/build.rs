//! Lists the agent's source, for the program to carry.

use std::path::{Path, PathBuf};

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.expect("the source can be listed").path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|own| own != "snap" && own != "new").then_some(path)),
    }
}

fn main() {
    let variable = |name| PathBuf::from(std::env::var_os(name).expect("Cargo sets it"));
    let root = variable("CARGO_MANIFEST_DIR").join("../..");
    let parts = ["Cargo.toml", "Cargo.lock", "crates/agent/Cargo.toml", "crates/agent/src"].map(|part| root.join(part));
    parts.iter().for_each(|part| println!("cargo::rerun-if-changed={}", part.display()));
    let mut files: Vec<PathBuf> = parts.into_iter().flat_map(files_under).collect();
    files.sort();
    let entry =
        |path: &Path| format!("({:?}, include_str!({path:?})),", path.strip_prefix(&root).expect("it is within"));
    let list: String = files.iter().map(|path| entry(path)).collect();
    std::fs::write(variable("OUT_DIR").join("agent-source.rs"), format!("&[{list}]"))
        .expect("Cargo's directory is writable");
}
