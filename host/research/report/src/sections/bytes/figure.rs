//! Decoding speed against batch size.

use super::quantities::DECODE_SPEED;
use crate::figure::{Bar, Bars, Figure, Lines, Plot, Series};
use crate::sections::figures::paged;
use crate::sweep::{Group, Sweep, join};

const NAME: &str = "bytes-speed";
/// The chunker of a model that has no plugin, which needs no mention.
const OWN_CHUNKER: &str = "own";

/// A line for each setup, or a bar if all ran at one batch size.
pub fn speed(sweep: &Sweep, title: &str) -> Vec<Figure> {
    // The title is only a caption, and the picture alone must say if it is of warm-ups.
    let speed_label = || format!("{title} (bytes/s)");
    let speed = |group: &Group| DECODE_SPEED.formula.of(group, None);
    let point = |group: &Group| group.get("batch_size").number().zip(speed(group));
    let interval = |group: &Group| DECODE_SPEED.formula.interval(group);
    let whisker = |group: &Group| Some(interval(group)?.ends(speed(group)?));
    let sweep = sweep.only(|group| point(group).is_some());
    let Some(first) = sweep.groups.first() else { return Vec::new() };

    // The model is always named, since the picture must say so if its weights are random.
    let (constant, varied): (Vec<_>, Vec<_>) = (SETTINGS.iter())
        .partition(|(key, _)| sweep.groups.iter().all(|group| group.get(key) == first.get(key)));
    let setup = |group: &Group| {
        let traits = join([phrases(group, &varied), group.configuration.clone()]);
        [group.get("model").to_string(), traits]
    };
    let remark = match phrases(first, &constant) {
        none if none.is_empty() => none,
        phrases => format!("Throughout: {phrases}."),
    };

    if sweep.values("batch_size").len() == 1 {
        let bars = sweep.groups.iter().filter_map(|group| {
            let speed = speed(group)?;
            Some(Bar {
                label: join(setup(group)),
                lengths: vec![speed],
                remark: DECODE_SPEED.unit.text_with(speed, interval(group)),
                subject: group.get("model").to_string(),
                whisker: whisker(group),
            })
        });
        let title = format!("{title} at batch {}", first.get("batch_size"));
        return paged(NAME, &title, &remark, bars.collect(), |bars| {
            Plot::Bars(Bars { x_label: speed_label(), parts: Vec::new(), bars })
        });
    }
    let series = sweep.across("batch_size").into_iter().map(|groups| Series {
        label: join(setup(groups[0])),
        traits: setup(groups[0]),
        whiskers: groups.iter().filter_map(|it| Some((point(it)?.0, whisker(it)?))).collect(),
        points: groups.into_iter().filter_map(point).collect(),
        level: None,
    });
    paged(NAME, &format!("{title} against batch size"), &remark, series.collect(), |series| {
        let (x_label, y_label) = ("Batch size".to_owned(), speed_label());
        Plot::Lines(Lines { x_label, y_label, series })
    })
}

/// Each with its phrase, in which the value replaces the `{}`.
const SETTINGS: [(&str, &str); 5] = [
    ("workload", "{}"),
    ("chunker", "{}"),
    ("max_new_tokens", "{} new ids"),
    ("engine", "{}"),
    ("host", "on {}"),
];

fn phrases(group: &Group, settings: &[&(&str, &str)]) -> String {
    let phrase = |(key, label): &&(&str, &str)| {
        let value = group.settings.get(*key)?.to_string();
        (*key != "chunker" || value != OWN_CHUNKER).then(|| label.replace("{}", &value))
    };
    join(settings.iter().filter_map(phrase))
}
