use std::borrow::Cow;
use std::ptr;

/// A plugin that ships inside the host: a component, and settings for some of its parameters.
/// It is loaded, limited and checked like any file.
pub struct Bundled {
    pub name: &'static str,
    pub(crate) component: &'static [u8],
    pub(crate) preset: &'static [(&'static str, &'static str)],
}

// Statics, so that a component with several presets is embedded once.
static LRU: &[u8] = include_bytes!("../embedded/dist/lru.wasm");
static LFU_DECAY: &[u8] = include_bytes!("../embedded/dist/lfu-decay.wasm");
static FIFO: &[u8] = include_bytes!("../embedded/dist/fifo.wasm");
static LFU: &[u8] = include_bytes!("../embedded/dist/lfu.wasm");
static ARC: &[u8] = include_bytes!("../embedded/dist/arc.wasm");
static S3FIFO: &[u8] = include_bytes!("../embedded/dist/s3fifo.wasm");
static SIEVE: &[u8] = include_bytes!("../embedded/dist/sieve.wasm");
static LEAST_STALE: &[u8] = include_bytes!("../embedded/dist/least-stale.wasm");
static PREFIX: &[u8] = include_bytes!("../embedded/dist/prefix.wasm");
static BELADY: &[u8] = include_bytes!("../embedded/dist/belady.wasm");
static LEARNED: &[u8] = include_bytes!("../embedded/dist/learned.wasm");
static LOOKAHEAD: &[u8] = include_bytes!("../embedded/dist/lookahead.wasm");
static PROBE: &[u8] = include_bytes!("../embedded/dist/probe.wasm");
static TRANSITION: &[u8] = include_bytes!("../embedded/dist/transition.wasm");
static PREVIOUS: &[u8] = include_bytes!("../embedded/dist/previous.wasm");
static ORACLE: &[u8] = include_bytes!("../embedded/dist/oracle.wasm");
static THRIFT: &[u8] = include_bytes!("../embedded/dist/thrift.wasm");
static CACHE_PRIOR: &[u8] = include_bytes!("../embedded/dist/cache-prior.wasm");
static MAX_RANK: &[u8] = include_bytes!("../embedded/dist/max-rank.wasm");
static CUMSUM: &[u8] = include_bytes!("../embedded/dist/cumsum.wasm");
static DROP_MISSES: &[u8] = include_bytes!("../embedded/dist/drop-misses.wasm");
static TOP_K: &[u8] = include_bytes!("../embedded/dist/top-k.wasm");
static ROUTER: &[u8] = include_bytes!("../embedded/dist/router.wasm");
static THRESHOLD: &[u8] = include_bytes!("../embedded/dist/threshold.wasm");
static FIXED: &[u8] = include_bytes!("../embedded/dist/fixed.wasm");
static WHITESPACE: &[u8] = include_bytes!("../embedded/dist/whitespace.wasm");
static UTF8: &[u8] = include_bytes!("../embedded/dist/utf8.wasm");
static ENTROPY: &[u8] = include_bytes!("../embedded/dist/entropy.wasm");
static TARGET_RATE: &[u8] = include_bytes!("../embedded/dist/target-rate.wasm");
static RANDOM: &[u8] = include_bytes!("../embedded/dist/random.wasm");

static BUNDLED: &[Bundled] = &[
    Bundled { name: "lru", component: LRU, preset: &[] },
    Bundled { name: "lfu-decay", component: LFU_DECAY, preset: &[] },
    Bundled { name: "fifo", component: FIFO, preset: &[] },
    Bundled { name: "lfu", component: LFU, preset: &[] },
    Bundled { name: "arc", component: ARC, preset: &[] },
    Bundled { name: "s3fifo", component: S3FIFO, preset: &[] },
    Bundled { name: "sieve", component: SIEVE, preset: &[] },
    Bundled { name: "least-stale", component: LEAST_STALE, preset: &[] },
    Bundled { name: "prefix", component: PREFIX, preset: &[] },
    Bundled { name: "belady", component: BELADY, preset: &[] },
    Bundled { name: "learned", component: LEARNED, preset: &[] },
    Bundled { name: "lookahead", component: LOOKAHEAD, preset: &[] },
    Bundled { name: "probe", component: PROBE, preset: &[("depth", "1")] },
    Bundled { name: "probe2", component: PROBE, preset: &[("depth", "2")] },
    Bundled { name: "probe3", component: PROBE, preset: &[("depth", "3")] },
    Bundled { name: "probe4", component: PROBE, preset: &[("depth", "4")] },
    Bundled { name: "transition", component: TRANSITION, preset: &[("depth", "1")] },
    Bundled { name: "transition2", component: TRANSITION, preset: &[("depth", "2")] },
    Bundled { name: "transition3", component: TRANSITION, preset: &[("depth", "3")] },
    Bundled { name: "transition4", component: TRANSITION, preset: &[("depth", "4")] },
    Bundled {
        name: "transition1t50",
        component: TRANSITION,
        preset: &[("depth", "1"), ("threshold", "0.5")],
    },
    Bundled {
        name: "transition2t50",
        component: TRANSITION,
        preset: &[("depth", "2"), ("threshold", "0.5")],
    },
    Bundled {
        name: "transition2t70",
        component: TRANSITION,
        preset: &[("depth", "2"), ("threshold", "0.7")],
    },
    Bundled { name: "prev_token", component: PREVIOUS, preset: &[] },
    Bundled { name: "prev_rank", component: PREVIOUS, preset: &[("ranked", "true")] },
    Bundled { name: "oracle", component: ORACLE, preset: &[] },
    Bundled { name: "thrift", component: THRIFT, preset: &[] },
    Bundled { name: "cache-prior", component: CACHE_PRIOR, preset: &[] },
    Bundled { name: "max-rank", component: MAX_RANK, preset: &[] },
    Bundled { name: "cumsum", component: CUMSUM, preset: &[] },
    Bundled { name: "drop-misses", component: DROP_MISSES, preset: &[] },
    Bundled { name: "top-k", component: TOP_K, preset: &[] },
    Bundled { name: "router", component: ROUTER, preset: &[] },
    Bundled { name: "threshold", component: THRESHOLD, preset: &[] },
    Bundled { name: "fixed", component: FIXED, preset: &[] },
    Bundled { name: "whitespace", component: WHITESPACE, preset: &[] },
    Bundled { name: "utf8", component: UTF8, preset: &[] },
    Bundled { name: "entropy", component: ENTROPY, preset: &[("order", "3")] },
    Bundled { name: "target-rate", component: TARGET_RATE, preset: &[] },
    Bundled { name: "random", component: RANDOM, preset: &[] },
];

/// What `fit --any-model` appends to these plugins: `cargo xtask refit`.
static FITTED: &[(&str, &[u8])] = &[
    ("learned", include_bytes!("../embedded/fitted/learned.bin")),
    ("probe", include_bytes!("../embedded/fitted/probe.bin")),
    ("probe2", include_bytes!("../embedded/fitted/probe2.bin")),
    ("probe3", include_bytes!("../embedded/fitted/probe3.bin")),
    ("probe4", include_bytes!("../embedded/fitted/probe4.bin")),
    ("transition", include_bytes!("../embedded/fitted/transition.bin")),
    ("transition2", include_bytes!("../embedded/fitted/transition2.bin")),
    ("transition3", include_bytes!("../embedded/fitted/transition3.bin")),
    ("transition4", include_bytes!("../embedded/fitted/transition4.bin")),
    ("entropy", include_bytes!("../embedded/fitted/entropy.bin")),
];

pub fn bundled() -> &'static [Bundled] {
    BUNDLED
}

impl Bundled {
    /// The file that this name stands for under a user's `settings`: fitted, if one was fitted
    /// with them. So `probe:depth=2` is `probe2`, and `transition2t50` has `transition2`'s table.
    pub(crate) fn file(&self, settings: &[(&str, &str)]) -> Cow<'static, [u8]> {
        let is_set = |setting: &(&str, &str)| {
            settings.iter().chain(self.preset).find(|(key, _)| *key == setting.0) == Some(setting)
        };
        let suits =
            |row: &Self| ptr::eq(row.component, self.component) && row.preset.iter().all(is_set);
        match FITTED.iter().find(|(name, _)| Self::find(name).is_some_and(suits)) {
            Some((_, section)) => [self.component, section].concat().into(),
            None => self.component.into(),
        }
    }

    pub(crate) fn find(name: &str) -> Option<&'static Self> {
        let name = name.to_ascii_lowercase();
        let name = name.strip_suffix(".wasm").unwrap_or(&name);
        BUNDLED.iter().find(|row| row.name == name)
    }
}
