//! `tracing` events as lines on stderr.

use std::io;
use std::sync::OnceLock;

use titan::internal::NOTICE;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, format};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::{escape, is_follower, line_break, listener, rank_prefix};

/// The target of what plugins log and print. Their authors should not need `-v` to see it.
const PLUGIN: &str = "plugin";

static LEVEL: OnceLock<LevelFilter> = OnceLock::new();

/// Only the first call counts.
pub fn start(verbosity: u8, quiet: bool) {
    let level = match verbosity {
        _ if quiet => LevelFilter::OFF,
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    if LEVEL.set(level).is_err() {
        return;
    }
    let plugin_level = if quiet { level } else { level.max(LevelFilter::INFO) };
    let notice_level = if is_follower() { LevelFilter::OFF } else { plugin_level };
    let targets = [(PLUGIN, plugin_level), (NOTICE, notice_level)];
    tracing_subscriber::fmt()
        .with_max_level(plugin_level)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .event_format(LogLine)
        .finish()
        .with(Targets::new().with_default(level).with_targets(targets))
        .init();
}

/// The level that `--quiet` and `--verbose` chose.
pub fn level() -> LevelFilter {
    LEVEL.get().copied().unwrap_or(LevelFilter::OFF)
}

/// Formats an event as `warning: message`, to match `error: message`.
struct LogLine;

impl<S, N> FormatEvent<S, N> for LogLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: format::Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let level = match *event.metadata().level() {
            // Only what ends the command is called an error.
            Level::ERROR | Level::WARN => "warning: ".to_owned(),
            Level::INFO if [PLUGIN, NOTICE].contains(&event.metadata().target()) => String::new(),
            level => level.as_str().to_lowercase() + ": ",
        };
        let mut message = String::new();
        context.format_fields(format::Writer::new(&mut message), event)?;
        if let Some(listener) = listener::get() {
            listener.message(*event.metadata().level(), escape(&message));
            return Ok(());
        }
        writeln!(writer, "{}{level}{}{}", line_break(), rank_prefix(), escape(&message))
    }
}
