//! A sample of a trace's conversations, with a key for each full block.

use std::ops::Range;

use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use crate::trace::{LoggedServer, Row, Trace};

/// Stands for a block and all those before it. Keys count up from 0.
pub(crate) type Key = u32;

pub struct Workload {
    pub(crate) requests: Vec<Request>,
    /// The requests' keys, end to end.
    pub(crate) keys: Vec<Key>,
    pub(crate) distinct_keys: usize,
    pub(crate) block_tokens: usize,
    /// For a log of `serve`: that server, and what its policy saw in place of each key.
    pub(crate) logged: Option<LoggedServer>,
    logged_keys: Vec<u64>,
    pub(crate) rho: f64,
    pub(crate) sha256: String,
}

pub(crate) struct Request {
    pub line: usize,
    pub arrival_ms: f64,
    pub prompt: usize,
    pub outputs: usize,
    pub is_scored: bool,
    /// Positions in the workload's keys.
    pub keys: Range<usize>,
}

/// A request, for sending to a real server.
pub struct Arrival<'a> {
    pub arrival_ms: f64,
    pub prompt: usize,
    pub outputs: usize,
    /// The prompt's full blocks. Two have one number if all the tokens up to their ends are equal.
    pub blocks: &'a [u32],
}

impl Trace {
    /// Keeps the share `rho` of the conversations, among them all that a lower `rho` keeps.
    pub fn sample(&self, rho: f64) -> Workload {
        self.sample_with_seed(rho, 0)
    }

    /// Another seed keeps other conversations.
    pub fn sample_with_seed(&self, rho: f64, seed: u64) -> Workload {
        let (mut requests, mut keys, mut known) = (Vec::new(), Vec::new(), FxHashMap::default());
        let mut logged_keys = Vec::new();
        for row in self.kept(rho, seed) {
            let (start, mut parent) = (keys.len(), None);
            // An id may depend on its own block's tokens alone, so it is chained to its parent.
            for &id in self.full_blocks(row) {
                let unused = known.len() as Key;
                let key = *known.entry((parent, id)).or_insert(unused);
                logged_keys.extend((key == unused && self.logged.is_some()).then_some(id));
                keys.push(key);
                parent = Some(key);
            }
            let Row { line, arrival_ms, prompt, outputs, is_scored, .. } = *row;
            let keys = start..keys.len();
            requests.push(Request { line, arrival_ms, prompt, outputs, is_scored, keys });
        }
        Workload {
            requests,
            keys,
            distinct_keys: known.len(),
            block_tokens: self.block_tokens,
            logged: self.logged,
            logged_keys,
            rho,
            sha256: self.sha256(rho, seed),
        }
    }

    /// The SHA-256 of the sample's requests, which does not depend on the file's format.
    pub fn sha256(&self, rho: f64, seed: u64) -> String {
        let mut hash = Sha256::new_with_prefix((self.block_tokens as u64).to_le_bytes());
        for row in self.kept(rho, seed) {
            let ids = self.full_blocks(row);
            let sizes = [row.prompt, row.outputs, ids.len()].map(|size| size as u64);
            for word in [row.arrival_ms.to_bits()].iter().chain(&sizes).chain(ids) {
                hash.update(word.to_le_bytes());
            }
        }
        format!("{:x}", hash.finalize())
    }

    fn kept(&self, rho: f64, seed: u64) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| sample_position(row.conversation, seed) < rho)
    }

    fn full_blocks(&self, row: &Row) -> &[u64] {
        let ids = &self.ids[row.ids.clone()];
        // Only a log of `serve` has ids for the answer.
        let tokens = row.prompt + self.logged.map_or(0, |_| row.outputs - 1);
        &ids[..ids.len().min(tokens / self.block_tokens)]
    }
}

impl Workload {
    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    pub fn arrivals(&self) -> impl Iterator<Item = Arrival<'_>> {
        self.requests.iter().enumerate().map(|(index, request)| {
            let &Request { arrival_ms, prompt, outputs, .. } = request;
            let keys = self.keys_of(index);
            let blocks = &keys[..keys.len().min(prompt / self.block_tokens)];
            Arrival { arrival_ms, prompt, outputs, blocks }
        })
    }

    pub(crate) fn policy_key(&self, key: Key) -> u64 {
        self.logged_keys.get(key as usize).copied().unwrap_or(key.into())
    }

    pub(crate) fn keys_of(&self, request: usize) -> &[Key] {
        &self.keys[self.requests[request].keys.clone()]
    }
}

/// A conversation's fixed place in [0, 1), by SplitMix64.
fn sample_position(conversation: u64, seed: u64) -> f64 {
    let state = (conversation ^ mix(seed)).wrapping_add(0x9e37_79b9_7f4a_7c15);
    (mix(state) >> 11) as f64 / (1_u64 << 53) as f64
}

/// It leaves 0 as it is.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
