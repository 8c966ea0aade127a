//! What a policy hears of the pool, and can pull from it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use titan_cache::StandIn;
use titan_hooks::{Arrival, CacheShape, CacheView, Event, EventKind, Policy, Routing};

use crate::invariants::for_any_run;
use crate::support::{Run, request, server};

/// A released block's key, parent, depth and next use.
type Release = (Option<u64>, Option<u64>, Option<u32>, Option<u64>);

/// LRU, which checks the events and notes the releases.
#[derive(Default)]
struct Spy {
    lru: StandIn,
    capacity: usize,
    pinned: BTreeSet<u64>,
    unpinned: BTreeSet<u64>,
    releases: Arc<Mutex<Vec<Release>>>,
}

impl Policy for Spy {
    fn name(&self) -> &str {
        "spy"
    }

    fn init(&mut self, shape: CacheShape) -> Result<()> {
        self.capacity = shape.capacity as usize;
        self.lru.init(shape)
    }

    fn begin_sequence(&mut self) -> Result<()> {
        Ok(())
    }

    fn step(
        &mut self,
        pool: u32,
        events: &[Event],
        arrivals: &[Arrival],
        cache: &dyn CacheView,
        routing: &dyn Routing,
        victims: &mut Vec<u64>,
    ) -> Result<()> {
        for &Event { kind, entry, key } in events {
            let is_valid = match kind {
                EventKind::Insert => !self.unpinned.contains(&entry) && self.pinned.insert(entry),
                EventKind::Hit => key.is_some(),
                EventKind::Pin => self.unpinned.remove(&entry) && self.pinned.insert(entry),
                EventKind::Release => self.pinned.remove(&entry) && self.unpinned.insert(entry),
                EventKind::Prefetch | EventKind::Remove => false,
            };
            assert!(is_valid, "{kind:?} of {entry}");
            if kind == EventKind::Release {
                let release = (key, cache.parent(entry), cache.depth(entry), cache.next_use(entry));
                self.releases.lock().unwrap().push(release);
            }
        }
        assert!(self.pinned.len() + self.unpinned.len() <= self.capacity);
        self.lru.step(pool, events, arrivals, cache, routing, victims)?;
        assert!(victims.iter().all(|victim| self.unpinned.remove(victim)));
        Ok(())
    }
}

#[test]
fn events_follow_the_contract() {
    for_any_run(|requests, server| {
        let spied = Run::with_policy(requests, server, Box::new(Spy::default()));
        assert_eq!(spied.outcome, Run::of(requests, server).outcome);
    });
}

fn releases(requests: &[crate::support::Request], server: titan_replay::Server) -> Vec<Release> {
    let spy = Spy::default();
    let releases = spy.releases.clone();
    Run::with_policy(requests, server, Box::new(spy));
    releases.lock().unwrap().clone()
}

#[test]
fn a_block_has_its_place_in_its_prefix_and_in_the_future() {
    // The keys are numbered as they appear: 0 1 2, then 3, then 0 1 at the positions 4 and 5,
    // then 0 1 2 at 6, 7 and 8. The third prompt ends with key 1, so it cannot hit that.
    let requests = [
        request(0.0, 13, 1, &[7, 8, 9]),
        request(100.0, 4, 1, &[5]),
        request(200.0, 8, 1, &[7, 8]),
        request(300.0, 13, 1, &[7, 8, 9]),
    ];
    let expected = [
        (None, Some(2), Some(3), None),
        (Some(2), Some(1), Some(2), Some(8)),
        (Some(1), Some(0), Some(1), Some(7)),
        (Some(0), None, Some(0), Some(4)),
        (Some(3), None, Some(0), None),
    ];
    assert_eq!(releases(&requests, server(1, 100, 6))[..5], expected);
}

#[test]
fn a_preempted_request_is_the_next_to_use_its_blocks() {
    let requests = [request(0.0, 8, 3, &[1, 2]), request(0.0, 8, 2, &[3, 4])];
    let expected = [(Some(3), Some(2), Some(1), Some(3)), (Some(2), None, Some(0), Some(2))];
    assert_eq!(releases(&requests, server(2, 4, 16))[..2], expected);
}
