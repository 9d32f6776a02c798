//! Tables and CSV, in which a peer's text stays text.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

pub(super) use crate::telemetry::text::plain;
use crate::telemetry::text::plain_json;

const WIDEST_CELL: usize = 48;

pub(super) struct Table {
    header: Vec<String>,
    /// Columns from this one on hold numbers.
    numbers_from: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(super) fn new(texts: impl IntoIterator<Item = impl ToString>, numbers: &[&str]) -> Self {
        let texts: Vec<_> = texts.into_iter().map(|name| name.to_string()).collect();
        Self {
            numbers_from: texts.len(),
            header: texts.into_iter().chain(numbers.iter().map(ToString::to_string)).collect(),
            rows: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, row: impl IntoIterator<Item = String>) {
        self.rows.push(row.into_iter().collect());
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_more(out, &mut Vec::new())
    }

    /// Continues a table whose columns have these `widths` so far. With none, it begins one.
    pub(super) fn write_more(&self, out: &mut impl Write, widths: &mut Vec<usize>) -> io::Result<()> {
        let header = widths.is_empty().then(|| self.header.iter().map(|name| name.to_uppercase()).collect());
        let shown = |cell: &String| if cell.is_empty() { "-".into() } else { shorten(plain(cell)) };
        let lines: Vec<Vec<String>> =
            header.into_iter().chain(self.rows.iter().map(|row| row.iter().map(shown).collect())).collect();
        widths.resize(self.header.len(), 0);
        for (column, cell) in lines.iter().flat_map(|line| line.iter().enumerate()) {
            widths[column] = widths[column].max(cell.width());
        }
        for line in &lines {
            let pad = |(column, cell): (usize, &String)| {
                let gap = " ".repeat(widths[column] - cell.width());
                if column < self.numbers_from { format!("{cell}{gap}") } else { format!("{gap}{cell}") }
            };
            writeln!(out, "{}", line.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }

    pub(super) fn write_csv(&self, out: &mut impl Write, with_header: bool) -> anyhow::Result<()> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in with_header.then_some(&self.header).into_iter().chain(&self.rows) {
            // A spreadsheet would run it as a formula.
            let defused = |cell: String| {
                if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
            };
            writer.write_record(row.iter().map(|cell| defused(plain(cell))))?;
        }
        Ok(out.write_all(&writer.into_inner()?)?)
    }
}

pub(super) fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(out, "{}", plain_json(&serde_json::to_string(value)?))?)
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(WIDEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
