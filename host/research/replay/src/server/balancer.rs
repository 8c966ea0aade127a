//! Shares requests among a server's replicas.

use std::fmt;

use crate::workload::Workload;

/// Each block's holders are the bits of one word.
pub const MAX_REPLICAS: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Routing {
    RoundRobin,
    /// To the replica with the fewest unfinished requests.
    LeastLoaded,
    /// To the replica that was sent the longest prefix of the request, unless it is much busier.
    PrefixAffinity,
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoundRobin => "round-robin",
            Self::LeastLoaded => "least-loaded",
            Self::PrefixAffinity => "prefix-affinity",
        })
    }
}

pub(super) struct Balancer {
    routing: Routing,
    /// The most unfinished requests by which a prefix's holder may exceed the least loaded replica.
    tolerance: usize,
    /// For each key, the replicas that it was sent to. A real balancer hears of no evictions either.
    holders: Vec<u64>,
}

impl Balancer {
    pub fn new(routing: Routing, workload: &Workload, max_running: usize) -> Self {
        let keys = if routing == Routing::PrefixAffinity { workload.distinct_keys } else { 0 };
        Self { routing, tolerance: max_running / 2, holders: vec![0; keys] }
    }

    /// `loads` has each replica's unfinished requests.
    pub fn choose(&mut self, workload: &Workload, request: usize, loads: &[usize]) -> usize {
        let turn = request % loads.len();
        // Equals take turns, so that idle replicas share the work.
        let least_loaded = |among: u64| {
            let replicas = (turn..loads.len()).chain(0..turn).filter(|it| among >> it & 1 == 1);
            replicas.min_by_key(|&replica| loads[replica])
        };
        let idlest = least_loaded(u64::MAX).unwrap_or(turn);
        match self.routing {
            Routing::RoundRobin => turn,
            Routing::LeastLoaded => idlest,
            Routing::PrefixAffinity => {
                let keys = workload.keys_of(request);
                let holders = keys.iter().map(|&key| self.holders[key as usize]);
                let known = holders.take_while(|&holders| holders != 0).enumerate().last();
                // A short shared opening, such as a system prompt, would draw every request.
                let holder = known.filter(|&(depth, _)| 2 * (depth + 1) > keys.len());
                let holder = holder.and_then(|(_, holders)| least_loaded(holders));
                let is_calm = |&holder: &usize| loads[holder] <= loads[idlest] + self.tolerance;
                let chosen = holder.filter(is_calm).unwrap_or(idlest);
                keys.iter().for_each(|&key| self.holders[key as usize] |= 1 << chosen);
                chosen
            }
        }
    }
}
