//! Trails for people to look at. No database and no async runtime.
//!
//! A [`Story`] is a trail with its records. It is laid out once, as a [`Drawing`], which the SVG, the Mermaid text, the
//! self-contained report and the server's pages all show.
//!
//! ```no_run
//! use hopseal_evidence::{BundleCheck, read_trail};
//! use hopseal_report::{Focus, Story};
//! use std::{fs::File, io::BufReader};
//!
//! let check = BundleCheck::new(std::fs::read_to_string("operator.vkey")?.parse()?);
//! let (_, trail) = read_trail(BufReader::new(File::open("trail.jsonl")?), &check, "f674839c")?;
//! let trail = trail.ok_or("the bundle doesn't verify, or lacks that trail")?;
//! println!("{}", Story::new(&trail.view, &trail.records).draw(Focus::Start).svg());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checks;
mod document;
mod fold;
mod html;
mod layout;
mod mermaid;
mod route;
mod story;
mod svg;
mod text;
mod tone;

pub use checks::remedy;
pub use document::Source;
pub use fold::Focus;
pub use html::{Links, STYLE};
pub use layout::Drawing;
pub use story::Story;
pub use text::{Escaper, Sentence, apart, count, moment, plain};
pub use tone::Badge;
