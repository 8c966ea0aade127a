//! Latency, hits and backlog, against load or the size of the pool.

use super::measures::{DRAIN, HIT_RATIO, LOAD, TTFT};
use crate::figure::{Bar, Bars, Figure, Lines, Plot, Series};
use crate::sections::figures::{in_pages_of, paged, side_by_side};
use crate::sweep::{Group, Sweep, join};

pub const LOAD_LABEL: &str = "Offered load (requests/s)";
const TTFT_TITLE: &str = "Simulated time to the first token";
const TTFT_LABEL: &str = "Simulated TTFT (s)";
/// Each setup has a colour, and a line for each percentile.
const SETUPS_IN_A_FIGURE: usize = 6;
/// A server keeps up if its backlog drains within this share of the arrival window.
const DRAIN_LIMIT_PERCENT: f64 = 10.0;

/// A line for each setup, as the factor `varied` changes.
fn lines(sweep: &Sweep, varied: &str, point: impl Fn(&Group) -> Option<(f64, f64)>) -> Vec<Series> {
    let phrases = sweep.namer(varied);
    let series = sweep.across(varied).into_iter().map(|groups| {
        let mut phrases = phrases(groups[0]);
        phrases.retain(|phrase| !phrase.is_empty());
        let (label, last) = (join(phrases.clone()), phrases.pop().unwrap_or_default());
        let points = groups.into_iter().filter_map(&point).collect();
        Series { label, traits: [last, join(phrases)], points, level: None }
    });
    series.filter(|series| !series.points.is_empty()).collect()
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
    let line = |loads: &[&Group], index: usize| {
        let traits = [join(phrases(loads[0])), TTFT[index].heading.to_owned()];
        let point = |group: &&Group| Some((LOAD.of(group)?, ttft_s(group)?[index]));
        let points = loads.iter().filter_map(point).collect();
        Series { label: join(traits.clone()), traits, points, level: None }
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
        Some(Bar { label: join(phrases(group)), lengths, remark })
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
    let series = lines(sweep, varied, |group| x(group).zip(HIT_RATIO.of(group)));
    paged(name, &format!("{label} against {noun}"), &sweep.common(varied), series, |series| {
        Plot::Lines(axes(x_label, label, series))
    })
}

/// Where a line crosses the limit, its setup stops keeping up.
pub fn drain(sweep: &Sweep) -> Vec<Figure> {
    let point = |group: &Group| LOAD.of(group).zip(DRAIN.of(group).map(|share| 100.0 * share));
    let mut series = lines(sweep, "rho", point);
    series.retain(|series| series.points.len() > 1);
    let title = "Simulated drain tail against load";
    paged("replay-drain", title, &sweep.common("rho"), series, |mut series| {
        let label = "subcritical limit".to_owned();
        let (traits, level) = ([label.clone(), String::new()], Some(DRAIN_LIMIT_PERCENT));
        series.push(Series { label, traits, points: Vec::new(), level });
        Plot::LogLines(axes(LOAD_LABEL, "Drain tail (% of the window)", series))
    })
}
