//! Markdown tables: a row for each case, and a column for each variant.

use indexmap::IndexSet;

use crate::rounds::Figures;
use crate::stage::Variant;

pub(crate) struct Table {
    title: String,
    base: Option<Variant>,
    rows: Vec<(String, Figures)>,
    notes: Vec<String>,
}

impl Table {
    pub(crate) fn plain(title: impl Into<String>) -> Self {
        Self { title: title.into(), base: None, rows: Vec::new(), notes: Vec::new() }
    }

    /// Each figure is also shown as a multiple of that of `base`.
    pub(crate) fn against(base: Variant, title: impl Into<String>) -> Self {
        Self { base: Some(base), ..Self::plain(title) }
    }

    pub(crate) fn row(&mut self, label: impl Into<String>, figures: Figures) {
        self.rows.push((label.into(), figures));
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub(crate) fn print(&self) {
        if !self.rows.is_empty() {
            let columns: IndexSet<_> = self.rows.iter().flat_map(|(_, figures)| figures.0.keys()).collect();
            let line = |first: &str, cell: &dyn Fn(&str) -> String| {
                let cells: String = columns.iter().map(|name| format!(" {} |", cell(name))).collect();
                println!("| {first} |{cells}");
            };
            line(&self.title, &str::to_owned);
            line("---", &|_| "---:".into());
            self.rows.iter().for_each(|(label, figures)| line(label, &|name| self.cell(figures, name)));
            println!();
        }
        self.notes.iter().for_each(|note| println!("{note}\n"));
    }

    fn cell(&self, figures: &Figures, name: &str) -> String {
        let base = self.base.as_ref().filter(|base| base.name() != name).and_then(|base| figures.of(base));
        match (figures.0.get(name), base) {
            (None, _) => String::new(),
            (Some(None), _) => "failed".into(),
            (Some(Some(figure)), Some(base)) if base > 0.0 => {
                format!("{} ({:.2}×)", number(*figure), figure / base)
            }
            (Some(Some(figure)), _) => number(*figure),
        }
    }
}

pub(crate) fn number(figure: f64) -> String {
    match figure.round() as u64 {
        0..100 => format!("{figure:.1}"),
        whole => grouped(whole),
    }
}

pub(crate) fn grouped(whole: u64) -> String {
    match whole {
        0..1000 => whole.to_string(),
        _ => format!("{},{:03}", grouped(whole / 1000), whole % 1000),
    }
}
