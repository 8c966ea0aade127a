use std::sync::Arc;

use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::upload::BodyBudget;
use crate::{Config, Encoder};

/// What the threads share.
pub struct ServerState {
    pub config: Config,
    pub encoder: Box<dyn Encoder>,
    pub queue: Arc<Queue>,
    pub body_budget: BodyBudget,
    pub metrics: Arc<Metrics>,
    /// When the server started, in seconds since 1970.
    pub started: u64,
}
