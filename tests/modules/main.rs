//! Sibling modules do not depend on each other in a cycle, at any level of a crate.
//!
//! A module depends on whatever its paths, and those of its descendants, lead to, through any re-exports. Test code is
//! left out. A method call names no module, so it does not count.

mod source;

use std::collections::BTreeMap;
use std::path::Path;

use source::{Crate, ModulePath};

/// The directories in `crates/` that the rule holds for.
const CRATES: &[&str] =
    &["agent", "cluster", "doctor", "engine", "features", "host", "packages", "spec", "state", "workflows"];

/// For each module, the siblings that it depends on, each with one reference that shows it.
type Graph = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

fn sibling_graph(library: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (from, path) in library.references() {
        for to in library.modules_along(from, path) {
            if let Some(level) = from.iter().zip(&to).position(|(one, other)| one != other) {
                let reference = format!("{} uses {}", from.join("::"), path.join("::"));
                graph.entry(from[..=level].to_vec()).or_default().entry(to[..=level].to_vec()).or_insert(reference);
            }
        }
    }
    graph
}

/// The references that make up the shortest cycle through `start`, among the modules that sort after it.
fn cycle_through<'a>(graph: &'a Graph, start: &'a ModulePath) -> Option<Vec<&'a str>> {
    let (mut queue, mut next) = (vec![(start, Vec::new())], 0);
    while let Some((module, trail)) = queue.get(next).cloned() {
        for (sibling, reference) in graph.get(module).into_iter().flatten() {
            let trail = [&trail[..], &[reference.as_str()]].concat();
            if sibling == start {
                return Some(trail);
            }
            if sibling > start && queue.iter().all(|(queued, _)| *queued != sibling) {
                queue.push((sibling, trail));
            }
        }
        next += 1;
    }
    None
}

fn cycles(source_directory: &Path) -> Vec<String> {
    let graph = sibling_graph(&Crate::read(source_directory));
    graph.keys().filter_map(|start| cycle_through(&graph, start)).map(|cycle| cycle.join("; ")).collect()
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates");
    let mut found = Vec::new();
    for name in CRATES {
        found.extend(cycles(&crates.join(name).join("src")).iter().map(|cycle| format!("{name}: {cycle}")));
    }
    assert!(found.is_empty(), "modules depend on each other in a cycle:\n{}", found.join("\n"));
}

fn cycles_in(files: &[(&str, &str)]) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    cycles(directory.path())
}

#[test]
fn a_cycle_is_found_through_re_exports_and_macros() {
    let found = cycles_in(&[
        ("lib.rs", "mod a; mod b; mod c; pub use a::A as Renamed; pub use c::*;"),
        ("a.rs", "use crate::{b::{self, B}}; pub struct A;"),
        ("b.rs", "pub struct B; fn f() { println!(\"{}\", super::C); }"),
        ("c.rs", "use crate::Renamed; pub const C: u8 = 0;"),
    ]);
    assert_eq!(found, ["a uses crate::b; b uses super::C; c uses crate::Renamed"]);
}

#[test]
fn a_cycle_is_found_among_the_children_of_a_directory() {
    let found = cycles_in(&[
        ("lib.rs", "mod top;"),
        ("top/mod.rs", "mod a; mod b;"),
        ("top/a.rs", "mod deep;"),
        ("top/a/deep.rs", "use crate::top; fn f() { top::b::g() }"),
        ("top/b.rs", "use super::a; pub fn g() {}"),
    ]);
    assert_eq!(found, ["top::a::deep uses top::b::g; top::b uses super::a"]);
}

#[test]
fn tests_comments_and_strings_make_no_cycle() {
    let found = cycles_in(&[
        ("lib.rs", "mod a; mod b; #[cfg(test)] mod absent;"),
        ("a.rs", "use crate::b;"),
        ("b.rs", "/// crate::a\nconst S: &str = \"crate::a\"; #[cfg(test)] mod tests { use crate::a; }"),
    ]);
    assert_eq!(found, [""; 0]);
}
