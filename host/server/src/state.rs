use std::sync::Arc;

use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::upload::Room;
use crate::{Config, Encoder};

/// What the threads share.
pub struct Server {
    pub config: Config,
    pub encoder: Box<dyn Encoder>,
    pub queue: Arc<Queue>,
    pub room: Room,
    pub metrics: Arc<Metrics>,
    /// In seconds since 1970.
    pub started: u64,
}
