use crate::figure::Figure;
use crate::table::Table;
use crate::timeline::Timeline;

/// The part of a report that one family of records makes.
#[derive(Default)]
pub struct Section {
    pub title: &'static str,
    pub tables: Vec<Table>,
    pub figures: Vec<Figure>,
    pub timelines: Vec<Timeline>,
    /// The plugins that its comparisons are against.
    pub baselines: Vec<String>,
}
