//! What a page points at exists.

use std::path::Path;

use super::page::Page;
use crate::shell::in_repository;

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

fn broken_links(page: &Page) -> Vec<&String> {
    let resolves = |link: &str| {
        let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
        let has_anchor = |page: &Page| page.headings.iter().any(|heading| anchor(heading) == fragment);
        let target = in_repository(&page.path).with_file_name(file);
        match (file, fragment) {
            ("", _) => has_anchor(page),
            (_, "") => target.exists(),
            _ => std::fs::read_to_string(target).is_ok_and(|text| has_anchor(&Page::parse(file, &text))),
        }
    };
    page.links.iter().filter(|link| !link.starts_with("https://") && !resolves(link)).collect()
}

#[test]
fn links_and_anchors_resolve() {
    let of = |page: &Page| Vec::from_iter(broken_links(page).iter().map(|link| format!("{}: {link}", page.path)));
    assert_eq!(Page::all().iter().flat_map(of).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_missing_page_or_heading_is_noticed() {
    let links = "[1](#what-verify-checks) [2](guide.md#signing) [3](#none) [4](guide.md#none) ![5](none.svg)";
    let page = Page::parse("docs/new.md", &format!("# What `verify` checks\n{links}"));
    assert_eq!(broken_links(&page), ["#none", "guide.md#none", "none.svg"]);
}

#[test]
fn the_files_that_pages_name_exist() {
    let folders = [".cargo/", ".ci/", "benches/", "crates/", "docs/", "examples/", "fuzz/", "sdk/", "tests/", "xtask/"];
    let is_missing = |path: &&str| {
        folders.iter().any(|folder| path.starts_with(folder))
            && !path.contains(['*', '{'])
            && !in_repository(path).exists()
    };
    let pages = Page::all();
    let words = pages.iter().flat_map(|page| &page.spans).flat_map(|span| span.split(' '));
    assert_eq!(words.filter(is_missing).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_readme_leads_to_every_page() {
    let pages = Page::all();
    let readme = pages.iter().find(|page| page.name() == "README").unwrap();
    let docs = pages.iter().map(|page| page.path.as_str()).filter(|path| Path::new(path).starts_with("docs"));
    let unlisted = docs.filter(|path| !readme.links.iter().any(|link| link == path));
    assert_eq!(unlisted.collect::<Vec<_>>(), [""; 0]);
}
