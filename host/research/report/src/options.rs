//! What a reader may ask of a report.

use anyhow::{Result, ensure};

use crate::figure::Plot;
use crate::record::Record;
use crate::sections::Section;
use crate::table::Cell;
use crate::text::printable;

#[derive(Clone, Default)]
pub struct Options {
    /// The plugins that the others of their roles are compared with.
    pub baselines: Vec<String>,
    /// Fields and values. A record that has such a field must have one of its values.
    pub only: Vec<(String, String)>,
    /// Names, and what to show in their place.
    pub labels: Vec<(String, String)>,
    /// The width and the height of figures without their legends, in inches.
    pub size: Option<(f32, f32)>,
}

impl Options {
    pub(crate) fn keeps(&self, record: &Record) -> bool {
        let has = |(field, value): &(String, String)| {
            let found = Cell::from(record.get(field));
            found == Cell::Empty
                || found.to_string() == *value
                || found == value.parse().ok().into()
        };
        let others = |field| self.only.iter().filter(move |(other, _)| other == field);
        self.only.iter().all(|(field, _)| others(field).any(has))
    }

    /// Refuses a baseline that no table used.
    pub(crate) fn check_baselines(&self, sections: &[Section]) -> Result<()> {
        for baseline in &self.baselines {
            ensure!(
                sections.iter().any(|section| section.baselines.contains(baseline)),
                "the baseline `{}` is not among the results' plugins, or nothing differs from it \
                 only in that plugin",
                printable(baseline)
            );
        }
        Ok(())
    }

    pub(crate) fn relabel(&self, sections: &mut [Section]) {
        for (name, label) in &self.labels {
            let mut is_used = false;
            for text in sections.iter_mut().flat_map(texts) {
                is_used |= replace_phrase(text, name, label);
            }
            if !is_used {
                tracing::warn!("nothing is labelled `{}`", printable(name));
            }
        }
    }
}

fn texts(section: &mut Section) -> Vec<&mut String> {
    let columns = section.tables.iter_mut().flat_map(|table| &mut table.columns);
    let mut texts: Vec<_> =
        columns.flat_map(|it| &mut it.cells).filter_map(Cell::text_mut).collect();
    for figure in &mut section.figures {
        match &mut figure.plot {
            Plot::Lines(lines) | Plot::LogLines(lines) => {
                texts.extend([&mut lines.x_label, &mut lines.y_label]);
                texts.extend(lines.series.iter_mut().map(|series| &mut series.label));
            }
            Plot::Bars(bars) => {
                texts.push(&mut bars.x_label);
                texts.extend(bars.bars.iter_mut().map(|bar| &mut bar.label));
            }
        }
    }
    texts
}

/// A label is phrases with commas between them. An empty replacement drops the phrase.
fn replace_phrase(text: &mut String, name: &str, label: &str) -> bool {
    let has_name = text.split(", ").any(|phrase| phrase == name);
    if has_name {
        let phrases = text.split(", ").map(|phrase| if phrase == name { label } else { phrase });
        *text = crate::sweep::join(phrases.map(str::to_owned));
    }
    has_name
}
