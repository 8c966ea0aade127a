//! CSV as scripts and spreadsheets save it, with columns found by name.

use anyhow::{Context, Result, anyhow, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

pub struct Table<'a> {
    /// From the heading on.
    text: &'a str,
    heading_line: usize,
    delimiter: u8,
    headings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    index: usize,
    pub name: &'a str,
}

pub struct Row<'a> {
    pub line: usize,
    fields: &'a StringRecord,
    has_decimal_commas: bool,
}

/// A file ends its lines with `\n`, perhaps after `\r`, or else with `\r` alone.
pub fn line_end(text: &str) -> char {
    if text.contains('\n') { '\n' } else { '\r' }
}

/// The start of a user's text, for a message.
pub fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}

impl<'a> Table<'a> {
    /// The heading is the first line with the column `required_column`. Above it may be a title.
    pub fn find(text: &'a str, required_column: &str) -> Option<Self> {
        let mut start = 0;
        for (heading_line, line) in (1..).zip(text.split_inclusive(line_end(text))) {
            let uses = |delimiter: &u8| line.bytes().filter(|byte| byte == delimiter).count();
            let delimiter = b"\t;,".iter().copied().max_by_key(uses)?;
            let name = |field: &str| field.trim().trim_matches('"').trim().to_ascii_lowercase();
            let headings: Vec<_> = line.split(char::from(delimiter)).map(name).collect();
            if headings.iter().any(|heading| heading == required_column) {
                return Some(Self { text: &text[start..], heading_line, delimiter, headings });
            }
            start += line.len();
        }
        None
    }

    pub fn optional<'n>(&self, name: &'n str) -> Option<Column<'n>> {
        Some(Column { index: self.headings.iter().position(|heading| heading == name)?, name })
    }

    pub fn column<'n>(&self, name: &'n str) -> Result<Column<'n>> {
        let line = self.heading_line;
        let copies = self.headings.iter().filter(|heading| *heading == name).count();
        ensure!(copies <= 1, "line {line}: there are {copies} columns `{name}`");
        self.optional(name).with_context(|| format!("line {line}: there is no column `{name}`"))
    }

    /// Visits each row that is not blank. An error names its line.
    pub fn each_row(&self, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let (bytes, line_end) = (self.text.as_bytes(), line_end(self.text) as u8);
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.delimiter).flexible(true).trim(Trim::All);
        let mut reader = builder.from_reader(bytes);
        let width = self.headings.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let (mut fields, mut line, mut counted) = (StringRecord::new(), self.heading_line, 0);
        while reader.read_record(&mut fields)? {
            // The reader's own count leaves out the blank lines before a row.
            let before = fields.position().map_or(counted, |position| position.byte() as usize);
            let start = before + bytes[before..].iter().take_while(|b| b"\r\n".contains(b)).count();
            line += bytes[counted..start].iter().filter(|&&byte| byte == line_end).count();
            counted = start;
            if fields.iter().all(str::is_empty) {
                continue;
            }
            ensure!(
                fields.len() >= width && fields.iter().skip(width).all(str::is_empty),
                "line {line}: it has {} fields, and the heading has {width}",
                fields.len()
            );
            let row = Row { line, fields: &fields, has_decimal_commas: self.delimiter != b',' };
            visit(row).with_context(|| format!("line {line}"))?;
        }
        Ok(())
    }
}

impl Row<'_> {
    pub fn text(&self, column: Column<'_>) -> &str {
        self.fields.get(column.index).unwrap_or_default()
    }

    pub fn number(&self, column: Column<'_>) -> Result<f64> {
        let text = self.text(column);
        let with_point = || text.replace(',', ".").parse().ok().filter(|_| self.has_decimal_commas);
        let number = text.parse().ok().or_else(with_point).filter(|n: &f64| n.is_finite());
        number.ok_or_else(|| anyhow!("`{}` is {}, not a number", column.name, excerpt(text)))
    }

    /// As `number`, where 1,000 or 1.000 may mean a thousand and must not pass for 1.
    pub fn count(&self, column: Column<'_>) -> Result<f64> {
        let text = self.text(column);
        ensure!(
            text.rsplit_once([',', '.']).is_none_or(|(_, group)| group.len() != 3),
            "`{}` is {}; write a whole number, with digits only",
            column.name,
            excerpt(text)
        );
        self.number(column)
    }
}
