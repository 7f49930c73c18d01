//! Links between the pages, and the paths of pages that code and scripts mention.

use std::path::Path;

use super::{repository, text_files};

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_heading = |text: String| prose(&text).any(|line| line.starts_with('#') && anchor(line) == wanted);
    if wanted.is_empty() { target.exists() } else { std::fs::read_to_string(target).is_ok_and(has_heading) }
}

#[test]
fn a_broken_link_is_noticed() {
    let readme = repository().join("README.md");
    assert!(resolves(&readme, "#limits") && resolves(&readme, "docs/guides/ssh.md#opensshs-configuration"));
    for broken in ["#limit", "ssh.md", "docs/guides/ssh.md#limits"] {
        assert!(!resolves(&readme, broken), "{broken}");
    }
}

#[test]
fn every_relative_link_resolves() {
    let files = text_files(&["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs", "examples"]);
    let (mut checked, mut broken) = (0, Vec::new());
    for (path, page) in files.iter().filter(|(path, _)| path.extension().is_some_and(|kind| kind == "md")) {
        let links = prose(page).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            broken.extend((!resolves(path, link)).then(|| format!("{}: {link}", path.display())));
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked} links, these are broken:\n{}", broken.join("\n"));
}

#[test]
fn every_page_that_is_mentioned_exists() {
    let (mut checked, mut missing) = (0, Vec::new());
    for (path, text) in text_files(&["ARCHITECTURE.md", "CONTRIBUTING.md", "crates", "scripts", "tests"]) {
        let words = text.split(|c: char| !c.is_alphanumeric() && !"/-_.".contains(c));
        let paths = words.map(|word| word.trim_end_matches('.'));
        for page in paths.filter(|word| word.starts_with("docs/") && word.ends_with(".md")) {
            checked += 1;
            missing.extend((!repository().join(page).exists()).then(|| format!("{}: {page}", path.display())));
        }
    }
    assert!(checked > 0 && missing.is_empty(), "these pages do not exist:\n{}", missing.join("\n"));
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    for (path, _) in text_files(&["docs"]) {
        let page = path.strip_prefix(repository()).unwrap().display();
        assert!(readme.contains(&format!("]({page})")), "README.md has no link to {page}");
    }
}
