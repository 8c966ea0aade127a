//! Tables, figures and a web page from files of results.
//!
//! `sections` turns records into tables and figures, which are plain data. `table` and `figure`
//! have one renderer for each format, and know nothing of records.

mod fields;
mod figure;
mod options;
mod page;
mod record;
pub mod results;
mod sections;
pub mod statistics;
mod sweep;
mod table;
mod text;
mod timeline;

pub use options::Options;
pub use text::{printable, xml};

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use titan_files::Kind;
use titan_system::memory::check_room;

use fields::Fields;
use figure::Theme;
use record::Record;
use sections::Section;
use table::Table;

#[derive(Clone, Copy)]
pub enum Format {
    Terminal,
    Markdown,
    Csv,
    Latex,
}

impl Format {
    fn render(self, table: &Table) -> String {
        match self {
            Self::Terminal => table::terminal::render(table),
            Self::Markdown => table::markdown::render(table),
            Self::Csv => table::csv::render(table),
            Self::Latex => table::latex::render(table),
        }
    }
}

/// The tables of these records, as a terminal shows them.
pub fn terminal(records: &[Value], options: &Options) -> Result<String> {
    let record = |(number, fields): (usize, &Value)| {
        let place = format!("record {number}");
        let fields = fields.as_object().with_context(|| format!("{place} is not an object"))?;
        results::check_version(fields).with_context(|| place.clone())?;
        Ok(Record { fields: Fields::new(fields), file: None, place })
    };
    let records = (1..).zip(records).map(record).collect::<Result<Vec<_>>>()?;
    let report = Report::new(&records, options)?;
    // The work is done by now, so a mistake must not cost its tables.
    if let Err(error) = options.check_baselines(&report.sections) {
        tracing::warn!("{error}");
    }
    Ok(report.tables(Format::Terminal))
}

pub struct Report {
    sections: Vec<Section>,
    theme: Theme,
}

impl Report {
    fn new(records: &[Record], options: &Options) -> Result<Self> {
        let mut sections = sections::build(records, options)?;
        options.relabel(&mut sections);
        let theme = Theme::new(sections.iter().flat_map(|section| &section.figures), options.size);
        Ok(Self { sections, theme })
    }

    /// A file that is named twice counts once.
    pub fn read(paths: &[PathBuf], options: &Options) -> Result<Self> {
        let mut seen = HashSet::new();
        let mut records = Vec::new();
        for path in paths {
            if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                let file = Some(path.display().to_string());
                results::for_each(path, |place, object| {
                    if records.len() == records.capacity() {
                        check_room(size_of_val(&records[..]) as u64)?;
                    }
                    let (fields, file) = (Fields::new(&object), file.clone());
                    records.push(Record { fields, file, place });
                    Ok(())
                })?;
            }
        }
        let report = Self::new(&records, options)?;
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        ensure!(!report.sections.is_empty(), "no results to report in {}", names.join(", "));
        options.check_baselines(&report.sections)?;
        Ok(report)
    }

    /// Every table, with a blank line between one and the next.
    pub fn tables(&self, format: Format) -> String {
        let tables = self.sections.iter().flat_map(|section| &section.tables);
        tables.map(|table| format.render(table)).collect::<Vec<_>>().join("\n")
    }

    /// Each table's name, and its rows under the headings that CSV has.
    pub fn rows(&self) -> impl Iterator<Item = (&'static str, Vec<Value>)> {
        let tables = self.sections.iter().flat_map(|section| &section.tables);
        tables.map(|table| (table.name, table::json::rows(table)))
    }

    /// Writes every table and figure in every format, and the page. Returns the page's path.
    pub fn write(&self, folder: &Path) -> Result<PathBuf> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let save = |stem: &str, extension: &str, contents: &[u8]| {
            let path = folder.join(format!("{stem}.{extension}"));
            titan_files::write_as(&path, Kind::Derived, contents)?;
            anyhow::Ok(path)
        };
        let formats = [(Format::Markdown, "md"), (Format::Csv, "csv"), (Format::Latex, "tex")];
        for section in &self.sections {
            for table in &section.tables {
                for (format, extension) in formats {
                    save(table.name, extension, format.render(table).as_bytes())?;
                }
            }
            for figure in &section.figures {
                save(&figure.name, "svg", figure::svg::render(figure, &self.theme)?.as_bytes())?;
                save(&figure.name, "pdf", &figure::pdf::render(figure, &self.theme)?)?;
            }
        }
        save("index", "html", page::render(&self.sections, &self.theme)?.as_bytes())
    }
}
