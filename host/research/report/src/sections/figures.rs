//! The shapes of figure that sections share. Each gives nothing if the records lack its data.

use super::tables::Measure;
use crate::figure::{Bar, Bars, Figure, Lines, Plot, Series};
use crate::sweep::{Group, Sweep, join};

/// More lines or bars than this go on to another figure.
const MAX_SERIES: usize = 20;

/// `measure` against capacity, with a line for each setup. One with no capacity is a baseline.
pub fn against_capacity(sweep: &Sweep, name: &str, label: &str, measure: Measure) -> Vec<Figure> {
    let y = |group: &Group| Some(measure.unit.scaled(measure.of(group)?));
    let sweep = sweep.only(|group| y(group).is_some());
    match sweep.values("capacity").len() {
        0 => return Vec::new(),
        1 => return side_by_side(&sweep, name, label, measure),
        _ => {}
    }
    let (phrases, traits) = (sweep.namer("capacity"), sweep.traits("capacity"));
    let series = sweep.across("capacity").into_iter().map(|groups| {
        let capacity = |group: &Group| group.get("capacity").number();
        Series {
            label: join(phrases(groups[0])),
            traits: traits(groups[0]),
            whiskers: groups
                .iter()
                .filter_map(|it| capacity(it).zip(measure.whisker(it)))
                .collect(),
            points: groups.iter().filter_map(|group| capacity(group).zip(y(group))).collect(),
            level: groups.iter().find(|group| capacity(group).is_none()).and_then(|group| y(group)),
        }
    });
    let title = format!("{label} against capacity");
    paged(name, &title, &sweep.common("capacity"), series.collect(), |series| {
        let x_label = "Capacity (slots per layer)".to_owned();
        Plot::Lines(Lines { x_label, y_label: label.to_owned(), series })
    })
}

/// At a single capacity, lines would be points on top of each other.
pub fn side_by_side(sweep: &Sweep, name: &str, label: &str, measure: Measure) -> Vec<Figure> {
    let (phrases, role) = (sweep.namer(""), sweep.varied_role());
    let bars = sweep.groups.iter().filter_map(|group| {
        let value = measure.of(group)?;
        let subject = role.map(|role| group.plugin(role)).unwrap_or_default();
        Some(Bar {
            label: join(phrases(group)),
            lengths: vec![measure.unit.scaled(value)],
            remark: measure.unit.text_with(value, measure.interval(group)),
            subject,
            whisker: measure.whisker(group),
        })
    });
    paged(name, label, &sweep.common(""), bars.collect(), |bars| {
        Plot::Bars(Bars { x_label: label.to_owned(), parts: Vec::new(), bars })
    })
}

/// The speed of each setup on one machine and on several, if any ran on several.
pub fn ranks(sweep: &Sweep, name: &str, label: &str, speed: Measure) -> Vec<Figure> {
    let sweep = sweep.only(|group| speed.of(group).is_some());
    let counts: Vec<_> = sweep.values("ranks").into_iter().collect();
    if !counts.iter().any(|count| count.number() > Some(1.0)) {
        return Vec::new();
    }
    let parts: Vec<_> = (counts.iter())
        .map(|count| format!("{count} rank{}", if count.number() == Some(1.0) { "" } else { "s" }))
        .collect();
    let phrases = sweep.namer("ranks");
    let bars = sweep.across("ranks").into_iter().flatten().filter_map(|group| {
        let part = counts.iter().position(|&count| count == group.get("ranks"))?;
        let mut lengths = vec![0.0; parts.len()];
        lengths[part] = speed.of(group)?;
        let label = join(phrases(group).into_iter().chain([parts[part].clone()]));
        let remark = speed.unit.text_with(lengths[part], speed.interval(group));
        Some(Bar { label, remark, lengths, whisker: speed.whisker(group), ..Bar::default() })
    });
    let shares_a_machine = |group: &Group| {
        let machines = group.get("machines").number();
        machines.is_some() && machines < group.get("ranks").number()
    };
    let title = match sweep.groups.iter().any(shares_a_machine) {
        true => "One rank against several that share a machine",
        false if counts.iter().any(|count| count.number() > Some(2.0)) => {
            "One machine against several"
        }
        false => "One machine against two",
    };
    paged(name, title, &sweep.common("ranks"), bars.collect(), |bars| {
        Plot::Bars(Bars { x_label: label.to_owned(), parts: parts.clone(), bars })
    })
}

pub fn paged<T>(
    name: &str,
    title: &str,
    remark: &str,
    items: Vec<T>,
    plot: impl Fn(Vec<T>) -> Plot,
) -> Vec<Figure> {
    in_pages_of(MAX_SERIES, name, title, remark, items, plot)
}

/// Shares the items evenly among as few figures as will hold them.
pub fn in_pages_of<T>(
    most: usize,
    name: &str,
    title: &str,
    remark: &str,
    mut items: Vec<T>,
    plot: impl Fn(Vec<T>) -> Plot,
) -> Vec<Figure> {
    let pages = items.len().div_ceil(most);
    let figure = |page: usize| {
        let rest = items.split_off(items.len().div_ceil(pages - page + 1));
        let part = if pages > 1 { format!(" ({page} of {pages})") } else { String::new() };
        Figure {
            name: if page > 1 { format!("{name}-{page}") } else { name.to_owned() },
            caption: format!("{title}{part}. {remark}").trim_end().to_owned(),
            plot: plot(std::mem::replace(&mut items, rest)),
        }
    };
    (1..=pages).map(figure).collect()
}
