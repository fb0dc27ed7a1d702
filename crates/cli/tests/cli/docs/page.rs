//! A page of the docs, parsed.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::shell::in_repository;

#[derive(Default)]
pub(super) struct Page {
    /// From the repository's root.
    pub(super) path: String,
    pub(super) blocks: Vec<Block>,
    pub(super) headings: Vec<String>,
    /// Where its links and pictures point.
    pub(super) links: Vec<String>,
    /// The code within its sentences.
    pub(super) spans: Vec<String>,
}

pub(super) struct Block {
    pub(super) language: String,
    pub(super) code: String,
}

pub(crate) fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap()
}

impl Page {
    pub(super) fn all() -> Vec<Self> {
        let names = std::fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().file_name());
        let docs = names.map(|name| format!("docs/{}", name.display())).filter(|path| path.ends_with(".md"));
        docs.chain(["README.md", "CHANGELOG.md"].map(String::from))
            .map(|path| Self::parse(&path, &read(&path)))
            .collect()
    }

    pub(super) fn parse(path: &str, markdown: &str) -> Self {
        let (mut page, mut text) = (Self { path: path.to_owned(), ..Self::default() }, String::new());
        let mut language = String::new();
        for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.headings.push(text.clone()),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    if let CodeBlockKind::Fenced(info) = kind {
                        language = info.split(',').next().unwrap().to_owned();
                    }
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { language: std::mem::take(&mut language), code: text.clone() });
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(code.into_string());
                }
                Event::Text(more) => text += &more,
                _ => {}
            }
        }
        page
    }

    /// `guide` for `docs/guide.md`.
    pub(super) fn name(&self) -> &str {
        self.path.trim_start_matches("docs/").trim_end_matches(".md")
    }
}
