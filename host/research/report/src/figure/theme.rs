//! What the figures of one report share: their size, and each plugin's colour.

use std::collections::{BTreeMap, BTreeSet};

use super::style::COLOURS;
use super::{Figure, Plot};

const POINTS_PER_INCH: f32 = 72.0;
/// The subjects of most figures, by the index of their colour. Doing without a plugin is black.
const USUAL: [&[&str]; 5] = [
    &["lru", "lookahead", "cache-prior", "router"],
    &["learned", "prefix", "probe", "thrift", "whitespace"],
    &["lfu-decay", "transition", "max-rank", "entropy"],
    &["none", "exact", "own", "subcritical limit"],
    &["belady", "oracle", "cumsum", "fixed"],
];

pub struct Theme {
    colours: BTreeMap<String, usize>,
    /// In points, if the reader chose one.
    pub size: Option<(f32, f32)>,
}

impl Theme {
    /// Each subject takes the colour that its name suggests, so that reports agree with each other
    /// too, unless a subject that shares a figure with it has that.
    pub fn new<'a>(figures: impl Iterator<Item = &'a Figure>, inches: Option<(f32, f32)>) -> Self {
        let figures: Vec<_> = figures.map(subjects).collect();
        let mut names = Vec::from_iter(figures.iter().flatten().collect::<BTreeSet<_>>());
        names.sort_by_key(|name| usual(name).is_none());
        let mut colours = BTreeMap::<String, usize>::new();
        for name in names {
            let mut uses = [0; COLOURS.len()];
            let neighbours = figures.iter().filter(|figure| figure.contains(name)).flatten();
            neighbours.filter_map(|&it| colours.get(it)).for_each(|&colour| uses[colour] += 1);
            let first = usual(name).unwrap_or_else(|| name.bytes().map(usize::from).sum());
            let choices = (first..first + COLOURS.len()).map(|index| index % COLOURS.len());
            colours.insert((*name).to_owned(), choices.min_by_key(|&it| uses[it]).unwrap_or(0));
        }
        let size =
            inches.map(|(width, height)| (width * POINTS_PER_INCH, height * POINTS_PER_INCH));
        Self { colours, size }
    }

    /// An index into [`COLOURS`].
    pub fn colour(&self, subject: &str) -> usize {
        self.colours.get(subject).copied().unwrap_or(0)
    }
}

fn usual(name: &str) -> Option<usize> {
    USUAL.iter().position(|names| names.contains(&name))
}

fn subjects(figure: &Figure) -> BTreeSet<&str> {
    let names: BTreeSet<&str> = match &figure.plot {
        Plot::Lines(lines) | Plot::LogLines(lines) => {
            lines.series.iter().map(|series| &*series.traits[0]).collect()
        }
        Plot::Bars(bars) => bars.bars.iter().map(|bar| &*bar.subject).collect(),
    };
    names.into_iter().filter(|name| !name.is_empty()).collect()
}
