//! The Rust, Python and TypeScript on a page is code that CI compiles.
//!
//! A whole Rust program is a doctest of `examples/src/lib.rs`. Anything else is quoted from a file under `examples/`.

use std::collections::BTreeSet;

use walkdir::WalkDir;

use super::page::{Block, Page, read};
use crate::shell::in_repository;

/// Without indentation and comments, in which a page may differ.
fn lines(code: &str) -> BTreeSet<&str> {
    let lines = code.lines().map(|line| line.split(" // ").next().unwrap().split("  # ").next().unwrap().trim());
    lines.filter(|line| !line.is_empty()).collect()
}

fn is_quoted(code: &str, extension: &str) -> bool {
    let files = WalkDir::new(in_repository("examples")).into_iter();
    files
        .filter_entry(|entry| entry.file_name() != "node_modules")
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .any(|path| lines(code).is_subset(&lines(&std::fs::read_to_string(path).unwrap())))
}

fn is_checked(page: &Page, Block { language, code }: &Block) -> bool {
    match language.as_str() {
        "rust" if code.contains("fn main(") => read("examples/src/lib.rs").contains(&format!("/{}\")", page.path)),
        "rust" => is_quoted(code, "rs"),
        "python" => is_quoted(code, "py"),
        "ts" | "typescript" => is_quoted(code, "ts"),
        // `scripts` runs these.
        "sh" | "console" | "sql" => true,
        data => ["json", "text", "toml"].contains(&data),
    }
}

#[test]
fn every_block_is_compiled_or_run() {
    for page in Page::all() {
        for block in &page.blocks {
            let Block { language, code } = block;
            assert!(
                is_checked(&page, block),
                "nothing checks this {language:?} of {}; see {}:\n{code}",
                page.path,
                file!()
            );
        }
    }
}

#[test]
fn code_that_nothing_checks_is_noticed() {
    let blocks = ["rust\nfn main() {}", "rust\nunheard_of();", "python\nunheard_of()", "ts\nunheardOf();", "\nls"];
    let page = Page::parse("docs/new.md", &blocks.map(|block| format!("```{block}\n```\n")).concat());
    assert_eq!(page.blocks.iter().filter(|block| !is_checked(&page, block)).count(), blocks.len());
}

#[test]
fn the_signing_page_shows_the_tested_scripts_whole() {
    for script in ["examples/python/answer.py", "examples/typescript/answer.ts"] {
        assert!(read("docs/signing.md").contains(&read(script)), "docs/signing.md is out of step with {script}");
    }
}
