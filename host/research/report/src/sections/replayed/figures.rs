//! Latency, hits and backlog, against load or the size of the pool.

use super::measures::{DRAIN, HIT_RATIO, LOAD, TTFT};
use crate::figure::{Bar, Bars, Figure, Lines, Plot, Series};
use crate::sections::figures::{in_pages_of, paged, side_by_side};
use crate::sections::tables::Measure;
use crate::sweep::{Group, Sweep, join};
use crate::table::Unit::Thousands;

pub const LOAD_LABEL: &str = "Offered load (requests/s)";
const TTFT_TITLE: &str = "Simulated time to the first token";
const TTFT_LABEL: &str = "Simulated TTFT (s)";
/// Each setup has a colour, and a line for each percentile.
const SETUPS_IN_A_FIGURE: usize = 6;
/// A server keeps up if its backlog drains within this share of the arrival window.
const DRAIN_LIMIT_PERCENT: f64 = 10.0;

/// A line for each setup, as the factor `varied` changes.
fn lines(
    sweep: &Sweep,
    varied: &str,
    x: &dyn Fn(&Group) -> Option<f64>,
    y: Measure,
) -> Vec<Series> {
    let (phrases, traits) = (sweep.namer(varied), sweep.traits(varied));
    let series = sweep.across(varied).into_iter().map(|groups| Series {
        label: join(phrases(groups[0])),
        traits: traits(groups[0]),
        ..line(&groups, x, y)
    });
    series.filter(|series| !series.points.is_empty()).collect()
}

fn line(groups: &[&Group], x: &dyn Fn(&Group) -> Option<f64>, y: Measure) -> Series {
    Series {
        points: groups.iter().filter_map(|it| Some((x(it)?, y.unit.scaled(y.of(it)?)))).collect(),
        whiskers: groups.iter().filter_map(|it| x(it).zip(y.whisker(it))).collect(),
        ..Series::default()
    }
}

fn axes(x_label: &str, y_label: &str, series: Vec<Series>) -> Lines {
    Lines { x_label: x_label.to_owned(), y_label: y_label.to_owned(), series }
}

/// A line for each setup and percentile. With only one load, a bar for each setup.
pub fn ttft(sweep: &Sweep) -> Vec<Figure> {
    let sweep = &sweep.only(|group| ttft_s(group).is_some());
    if sweep.values("rho").len() == 1 {
        return ttft_bars(sweep);
    }
    let phrases = sweep.namer("rho");
    let subject = sweep.traits("rho");
    let line = |loads: &[&Group], index: usize| {
        let (percentile, seconds) =
            (TTFT[index].heading, Measure { unit: Thousands, ..TTFT[index] });
        Series {
            label: join(phrases(loads[0]).into_iter().chain([percentile.to_owned()])),
            traits: [join(subject(loads[0])), percentile.to_owned()],
            ..line(loads, &|group| LOAD.of(group), seconds)
        }
    };
    let setups = sweep.across("rho").into_iter();
    let setups = setups.map(|loads| [0, 1, 2].map(|index| line(&loads, index))).collect();
    let title = format!("{TTFT_TITLE} against load");
    in_pages_of(SETUPS_IN_A_FIGURE, "replay-ttft", &title, &sweep.common("rho"), setups, |setups| {
        Plot::LogLines(axes(LOAD_LABEL, TTFT_LABEL, setups.into_iter().flatten().collect()))
    })
}

fn ttft_bars(sweep: &Sweep) -> Vec<Figure> {
    let phrases = sweep.namer("");
    let bars = sweep.groups.iter().filter_map(|group| {
        let [p50, p90, p99] = ttft_s(group)?;
        let (lengths, remark) = (vec![p50, p90 - p50, p99 - p90], format!("p99 {p99:.2}"));
        let whisker = Measure { unit: Thousands, ..TTFT[2] }.whisker(group);
        Some(Bar { label: join(phrases(group)), lengths, remark, whisker, ..Bar::default() })
    });
    paged("replay-ttft", TTFT_TITLE, &sweep.common(""), bars.collect(), |bars| {
        let parts = TTFT.map(|percentile| format!("up to {}", percentile.heading)).into();
        Plot::Bars(Bars { x_label: TTFT_LABEL.to_owned(), parts, bars })
    })
}

fn ttft_s(group: &Group) -> Option<[f64; 3]> {
    let [p50, p90, p99] = TTFT.map(|percentile| percentile.of(group).map(|ms| ms / 1e3));
    Some([p50?, p90?, p99?])
}

/// Against the size of the pool. With one size it is against load, and with one load too, bars.
pub fn hit_ratio(sweep: &Sweep) -> Vec<Figure> {
    let (name, label) = ("replay-hit-ratio", "Prefix cache hit ratio");
    let blocks = |group: &Group| group.get("blocks").number();
    let load = |group: &Group| LOAD.of(group);
    let (varied, x, x_label, noun): (_, &dyn Fn(&Group) -> _, _, _) = match () {
        _ if sweep.values("blocks").len() > 1 => ("blocks", &blocks, "Pool (blocks)", "pool size"),
        _ if sweep.values("rho").len() > 1 => ("rho", &load, LOAD_LABEL, "load"),
        _ => return side_by_side(sweep, name, label, HIT_RATIO),
    };
    let series = lines(sweep, varied, x, HIT_RATIO);
    paged(name, &format!("{label} against {noun}"), &sweep.common(varied), series, |series| {
        Plot::Lines(axes(x_label, label, series))
    })
}

/// Where a line crosses the limit, its setup stops keeping up.
pub fn drain(sweep: &Sweep) -> Vec<Figure> {
    let mut series = lines(sweep, "rho", &|group| LOAD.of(group), DRAIN);
    series.retain(|series| series.points.len() > 1);
    let title = "Simulated drain tail against load";
    paged("replay-drain", title, &sweep.common("rho"), series, |mut series| {
        let label = "subcritical limit".to_owned();
        let (traits, level) = ([label.clone(), String::new()], Some(DRAIN_LIMIT_PERCENT));
        series.push(Series { label, traits, level, ..Series::default() });
        Plot::LogLines(axes(LOAD_LABEL, "Drain tail (% of the window)", series))
    })
}
