//! A table as plain data, and a renderer for each format.

mod cell;
pub mod csv;
pub mod html;
pub mod json;
pub mod latex;
pub mod markdown;
pub mod terminal;

pub use cell::Cell;

pub struct Table {
    /// The stem of its files' names.
    pub name: &'static str,
    pub title: &'static str,
    pub columns: Vec<Column>,
    pub notes: Vec<String>,
}

pub struct Column {
    /// The heading in CSV: the record's own field name where there is one.
    pub key: String,
    pub heading: String,
    /// A heading above this one, shared with neighbours that have the same.
    pub group: Option<String>,
    pub show: Show,
    pub unit: Unit,
    pub cells: Vec<Cell>,
    /// One for each cell, or none at all.
    pub intervals: Vec<Option<Interval>>,
}

/// How far from a figure the truth may lie.
#[derive(Clone, Copy)]
pub enum Interval {
    /// The 95% interval reaches this far to each side.
    Margin(f64),
    /// Its two ends, such as the least and the most of several samples.
    Range([f64; 2]),
}

impl Interval {
    pub fn ends(self, value: f64) -> [f64; 2] {
        match self {
            Self::Margin(margin) => [value - margin, value + margin],
            Self::Range(ends) => ends,
        }
    }
}

/// Where a column appears. Every format but CSV drops a column that is empty.
#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    Always,
    /// The terminal moves it into the caption if it is constant.
    IfRoom,
    /// Every format but CSV moves it into the caption if it is constant.
    IfVaried,
    CsvOnly,
    NotCsv,
}

/// How numbers are shown to people. CSV has them unscaled and unrounded.
#[derive(Clone, Copy)]
pub enum Unit {
    Exact,
    Decimals(usize),
    /// With two decimals.
    Thousands,
    Millions(usize),
    Percent,
    /// With two decimals.
    FinePercent,
    /// A percentage with one decimal, and its sign.
    Change,
}

impl Unit {
    pub fn scaled(self, number: f64) -> f64 {
        match self {
            Self::Exact | Self::Decimals(_) => number,
            Self::Thousands => number / 1e3,
            Self::Millions(_) => number / 1e6,
            Self::Percent | Self::FinePercent | Self::Change => number * 100.0,
        }
    }

    pub fn text(self, number: f64) -> String {
        let (places, suffix) = match self {
            Self::Exact => return number.to_string(),
            Self::Decimals(places) | Self::Millions(places) => (places, ""),
            Self::Thousands => (2, ""),
            Self::Percent => (0, "%"),
            Self::FinePercent => (2, "%"),
            Self::Change => (1, "%"),
        };
        let text = format!("{:.places$}{suffix}", self.scaled(number));
        let is_zero = !text.contains(|c| matches!(c, '1'..='9'));
        match self {
            _ if is_zero => text.replace('-', ""),
            Self::Change if number > 0.0 => format!("+{text}"),
            _ => text,
        }
    }

    pub fn text_with(self, number: f64, interval: Option<Interval>) -> String {
        let text = self.text(number);
        match interval {
            None => text,
            Some(Interval::Margin(margin)) => {
                format!("{text} ± {}", self.text(margin).trim_matches(['+', '%']))
            }
            Some(Interval::Range([least, most])) => {
                format!("{text} ({} to {})", self.text(least), self.text(most))
            }
        }
    }
}

impl Column {
    pub fn new(key: &str, heading: &str, cells: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        Self {
            key: key.to_owned(),
            heading: heading.to_owned(),
            group: None,
            show: Show::Always,
            unit: Unit::Exact,
            cells: cells.into_iter().map(Into::into).collect(),
            intervals: Vec::new(),
        }
    }

    fn is_numeric(&self) -> bool {
        !self.cells.iter().any(|cell| matches!(cell, Cell::Text(_)))
    }

    fn text(&self, row: usize) -> String {
        let (cell, interval) = (&self.cells[row], self.intervals.get(row).copied().flatten());
        cell.number().map_or_else(|| cell.to_string(), |it| self.unit.text_with(it, interval))
    }

    /// The ends of its intervals as two columns, if it has any.
    fn ends(&self) -> Vec<(String, Vec<Cell>)> {
        let end = |(side, name): (usize, &str)| {
            let pairs = self.cells.iter().zip(&self.intervals);
            let ends = pairs.map(|(cell, it)| Some(it.as_ref()?.ends(cell.number()?)[side]));
            (format!("{}_{name}", self.key), ends.map(Cell::from).collect())
        };
        let has_any = self.intervals.iter().any(Option::is_some);
        ["low", "high"].into_iter().enumerate().filter(|_| has_any).map(end).collect()
    }
}

/// What people see of a table. Its text is not escaped yet.
struct View<'a> {
    columns: Vec<&'a Column>,
    rows: Vec<Vec<String>>,
    /// The constant columns, as a sentence; empty if there are none.
    caption: String,
}

impl Table {
    fn height(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }

    /// The headings and cells that programs get. The ends of intervals come last.
    fn data(&self) -> Vec<(String, Vec<Cell>)> {
        let columns = || self.columns.iter().filter(|column| column.show != Show::NotCsv);
        let values = columns().map(|column| (column.key.clone(), column.cells.clone()));
        values.chain(columns().flat_map(Column::ends)).collect()
    }

    /// Moves the constant columns of the `foldable` sorts into the caption.
    fn view(&self, foldable: &[Show]) -> View<'_> {
        let is_shown = |column: &&Column| {
            column.show != Show::CsvOnly && column.cells.iter().any(|cell| *cell != Cell::Empty)
        };
        let (folded, columns): (Vec<_>, Vec<_>) =
            self.columns.iter().filter(is_shown).partition(|column| {
                foldable.contains(&column.show) && column.cells.windows(2).all(|w| w[0] == w[1])
            });
        let facts: Vec<_> = folded.iter().map(|c| format!("{} {}", c.heading, c.text(0))).collect();
        let row = |row| columns.iter().map(|column| column.text(row)).collect();
        View {
            caption: match facts.is_empty() {
                true => String::new(),
                false => format!("All rows: {}.", facts.join(", ")),
            },
            rows: (0..self.height()).map(row).collect(),
            columns,
        }
    }
}

impl View<'_> {
    /// Each upper heading with the columns that it spans, or nothing if there is no such row.
    fn groups(&self) -> Vec<(&str, std::ops::Range<usize>)> {
        let mut groups = Vec::new();
        if self.columns.iter().any(|column| column.group.is_some()) {
            let mut start = 0;
            for run in self.columns.chunk_by(|a, b| a.group == b.group) {
                groups.push((run[0].group.as_deref().unwrap_or(""), start..start + run.len()));
                start += run.len();
            }
        }
        groups
    }
}
