//! Progress on stderr: a bar on a terminal, else one plain line.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{
    DecimalBytes, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle, WeakProgressBar,
};
use titan::{Task, Unit};

use super::{escape, interrupt, is_quiet, listener, note};

const BYTES: &str =
    "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
const WAITING: &str = "{msg} {spinner} {elapsed}";

static BARS: Mutex<Vec<WeakProgressBar>> = Mutex::new(Vec::new());

/// Shows the library's long tasks, and cancels them on Ctrl-C.
#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
}

impl titan::Progress for Progress {
    fn start(&mut self, task: &Task) {
        self.bar = Some(match task.unit {
            Unit::FileBytes => file_bar(&task.label, task.total),
            Unit::TextBytes => count_bar(&task.label, task.total as usize, "bytes"),
            _ => count_bar(&task.label, task.total as usize, "tokens"),
        });
    }

    fn advance(&mut self, amount: u64) {
        if let Some(bar) = &self.bar {
            bar.inc(amount);
        }
    }

    fn is_cancelled(&mut self) -> bool {
        interrupt::is_pending()
    }

    fn finish(&mut self) {
        self.bar = None;
    }
}

/// Without a terminal, this prints one line instead. A total of 0 is a wait of unknown length.
fn file_bar(label: &str, total_bytes: u64) -> ProgressBar {
    let bar = bar(label, total_bytes, if total_bytes == 0 { WAITING } else { BYTES });
    match (bar.is_hidden(), total_bytes) {
        (true, 0) => note(label),
        (true, _) => note(&format!("{label} ({})", DecimalBytes(total_bytes))),
        (false, _) => bar.enable_steady_tick(Duration::from_millis(200)),
    }
    bar
}

/// A bar for a terminal only, gone once it is dropped.
pub fn count_bar(label: &str, total: usize, unit: &str) -> ProgressBar {
    bar(label, total as u64, &format!("{{msg}} {{wide_bar}} {{pos}}/{{len}} {unit}, {{eta}} left"))
}

/// The label, position and total of the newest bar that is still in use.
pub fn latest_bar() -> Option<(String, u64, u64)> {
    let bars = BARS.lock().unwrap_or_else(PoisonError::into_inner);
    let bar = bars.iter().rev().find_map(WeakProgressBar::upgrade)?;
    Some((bar.message(), bar.position(), bar.length().unwrap_or(0)))
}

fn bar(label: &str, total: u64, template: &str) -> ProgressBar {
    let bar = ProgressBar::new(total);
    if is_quiet() || listener::get().is_some() {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    let mut bars = BARS.lock().unwrap_or_else(PoisonError::into_inner);
    bars.retain(|bar| bar.upgrade().is_some());
    bars.push(bar.downgrade());
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_message(escape(label)).with_finish(ProgressFinish::AndClear)
}
