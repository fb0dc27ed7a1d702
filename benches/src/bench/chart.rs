//! The figures as an SVG chart: a panel for each, with a bar for each backend.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::report::{Report, Unit};

const COLUMNS: usize = 3;
const PANEL_WIDTH: u32 = 380;
const MARGIN: i32 = 12;
const LINE: i32 = 20;
const BAR_LEFT: i32 = 75;
const LONGEST_BAR: f64 = 220.0;
/// Distinct also to readers who can't tell red from green.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];

pub(crate) fn draw(report: &Report, path: &Path) -> Result<()> {
    let rows = report.figures.len().div_ceil(COLUMNS).max(1);
    let (title_height, panel_height) = (2 * LINE as u32, LINE as u32 * (report.backends.len() as u32 + 2));
    let size = (PANEL_WIDTH * COLUMNS as u32, title_height + panel_height * rows as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let plain = TextStyle::from(("sans-serif", 15));
    let bold = TextStyle::from(("sans-serif", 15, FontStyle::Bold));
    page.draw_text(&format!("Hopseal: {}", report.settings()), &bold, (MARGIN, MARGIN))?;

    let panels = page.split_vertically(title_height).1.split_evenly((rows, COLUMNS));
    for (figure, panel) in report.figures.iter().zip(panels) {
        let unit = if figure.unit == Unit::Ratio { String::new() } else { format!(" ({})", figure.unit.symbol()) };
        panel.draw_text(&format!("{}: {}{unit}", figure.case, figure.name), &bold, (MARGIN, 0))?;
        let greatest = figure.backends.values().map(|samples| samples.median).fold(f64::MIN_POSITIVE, f64::max);
        for ((backend, colour), line) in report.backends.iter().zip(COLOURS).zip(1..) {
            let Some(value) = figure.backends.get(backend).map(|samples| samples.median) else { continue };
            let (top, right) = (line * LINE, BAR_LEFT + (value / greatest * LONGEST_BAR) as i32);
            panel.draw_text(backend, &plain, (MARGIN, top + 2))?;
            panel.draw(&Rectangle::new([(BAR_LEFT, top), (right, top + LINE - 5)], colour.filled()))?;
            panel.draw_text(&figure.unit.format(value), &plain, (right + 5, top + 2))?;
        }
    }
    Ok(page.present()?)
}
