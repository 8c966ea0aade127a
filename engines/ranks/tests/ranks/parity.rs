//! Several ranks against one.

use std::fs::File;

use titan_cache::{ExpertShard, Pooling};
use titan_checkpoint::MoeModel;
use titan_offload::{Decoder, Memory, Options};

use crate::job::{self, Lookahead, decoder};
use crate::{TINY, copy_of_tiny, fixture};

fn tokens(count: u32) -> Vec<u32> {
    (0..count).map(|position| position * position % 61).collect()
}

/// The bits of the logits of a prompt, an answer, another after a rewind, and a new sequence.
fn converse(decoder: &mut Decoder) -> Vec<u32> {
    let mut bits = Vec::new();
    let mut keep = |logits: &[f32]| bits.extend(logits.iter().map(|logit| logit.to_bits()));
    for kept in [0, 9, 0] {
        match kept {
            0 => decoder.begin_sequence().unwrap(),
            _ => decoder.rewind(kept),
        }
        decoder.prefill(&tokens(13)).unwrap();
        keep(decoder.logits(0..13).unwrap());
        for token in tokens(5) {
            decoder.decode(token).unwrap();
            keep(decoder.last_logits().unwrap());
        }
    }
    bits
}

#[test]
fn two_and_three_ranks_give_the_logits_of_one_bit_for_bit() {
    let models = [TINY, "granite-mlx", "qwen2-moe-mlx", "gpt-oss-mxfp4", "gguf/olmoe.gguf"];
    for path in models.map(fixture) {
        let top_k = MoeModel::open(&path).unwrap().architecture.top_k;
        let mut alone = decoder(&path, Options::default(), None).unwrap();
        let expected = converse(&mut alone);
        for ranks in [2, 3] {
            // No two ranks are set up alike.
            let load = |shard: ExpertShard| {
                let (capacity, pooling, predictor) = match shard.rank {
                    0 => (Some(top_k), Pooling::Layer, None),
                    1 => (Some(top_k), Pooling::Global, Some(Lookahead(1.0))),
                    _ => (None, Pooling::Layer, Some(Lookahead(1.0))),
                };
                let options =
                    Options { shard, capacity, pooling, strict: true, ..Options::default() };
                decoder(&path, options, predictor).unwrap()
            };
            let ((logits, stats), ends) = job::run(ranks, load, |it| (converse(it), it.stats()));
            assert!(logits == expected, "{} on {ranks} ranks", path.display());
            assert_eq!(stats.cache.lookups().total(), alone.stats().cache.lookups().total());
            assert!(ends.iter().all(Result::is_ok), "{ends:?}");
        }
    }
}

#[test]
fn each_rank_reads_only_its_own_experts_and_only_activations_cross() {
    let load = |shard| {
        let mut decoder =
            decoder(&fixture(TINY), Options { shard, ..Options::default() }, None).unwrap();
        decoder.preload().unwrap();
        decoder
    };
    let ((ranks, stats), _) = job::run(3, load, |decoder| {
        tokens(20).into_iter().for_each(|token| decoder.decode(token).unwrap());
        (decoder.ranks().collect::<Vec<_>>(), decoder.stats())
    });
    // Of 8 experts in each of 3 layers: 0, 3 and 6; 1, 4 and 7; 2 and 5.
    let slots_and_reads = ranks.iter().map(|(slots, stats)| (*slots, stats.reads.count));
    assert_eq!(Vec::from_iter(slots_and_reads), [(9, 9), (9, 9), (6, 6)]);
    assert_eq!((stats.reads.count, stats.cache.decode.hits), (24, 20 * 3 * 2));

    let row = 4 * MoeModel::open(&fixture(TINY)).unwrap().architecture.hidden_size as u64;
    let remote_picks = stats.cache.decode.hits - ranks[0].1.cache.decode.hits;
    // The rest is an order and a report for each step and follower.
    let orders = stats.traffic.sent - 2 * 20 * 3 * row;
    let reports = stats.traffic.received - remote_picks * row;
    assert!((1..2 * 20 * 64).contains(&orders), "{orders}");
    assert!((1..2 * 21 * 1024).contains(&reports), "{reports}");
}

#[test]
fn the_ranks_guesses_add_up_to_those_of_one() {
    let load = |shard| {
        let options = Options { shard, capacity: Some(2), ..Options::default() };
        decoder(&fixture(TINY), options, Some(Lookahead(1.0))).unwrap()
    };
    let judged = |decoder: &mut Decoder| {
        converse(decoder);
        let guesses = decoder.stats().cache.prefetch;
        assert!(decoder.ranks().all(|(_, stats)| stats.cache.prefetch.correct > 0));
        (guesses.guessed, guesses.correct)
    };
    assert_eq!(job::run(2, load, judged).0, judged(&mut load(ExpertShard::WHOLE)));
}

#[test]
fn a_follower_needs_no_memory_for_attention_or_for_the_sequence() {
    let least = |rank| {
        let options = |budget| Options {
            shard: ExpertShard { rank, ranks: 2 },
            memory: Some(Memory { budget, overhead: 0 }),
            prefill_chunk: 4,
            ..Options::default()
        };
        let start = |budget| Some((budget, decoder(&fixture(TINY), options(budget), None).ok()?));
        (1..).find_map(|step| start(step << 15)).unwrap()
    };
    let [(leader_bytes, leader), (follower_bytes, follower)] = [0, 1].map(least);
    assert!(follower_bytes < leader_bytes);
    let context = leader.context();
    assert!(leader.check_length(context).is_err() && follower.check_length(context).is_ok());
}

#[test]
fn a_followers_fault_is_reported_once_or_ends_a_strict_job() {
    let expected = converse(&mut decoder(&fixture(TINY), Options::default(), None).unwrap());
    let load = |shard: ExpertShard, strict| {
        let predictor = (shard.rank == 1).then_some(Lookahead(7.0));
        decoder(&fixture(TINY), Options { shard, strict, ..Options::default() }, predictor).unwrap()
    };
    let ((logits, faults), _) =
        job::run(2, |shard| load(shard, false), |it| (converse(it), it.faults().to_vec()));
    assert!(logits == expected);
    let [fault] = &faults[..] else { panic!("{faults:?}") };
    assert!(fault.cause.starts_with("on rank 1: gave a score of 7"), "{fault}");

    let (outcome, ends) = job::run(2, |shard| load(shard, true), |it| it.decode(1));
    assert!(outcome.is_err());
    assert!(ends[0].as_ref().unwrap_err().to_string().contains("`lookahead` failed"));
}

#[test]
fn a_failed_read_on_either_rank_gives_errors_on_both_and_never_logits() {
    for victim in 0..2 {
        let copies = [copy_of_tiny(), copy_of_tiny()];
        let load = |shard: ExpertShard| {
            let options = Options { shard, ..Options::default() };
            decoder(copies[shard.rank].path(), options, None).unwrap()
        };
        let (error, ends) = job::run(2, load, |decoder| {
            let weights = copies[victim].path().join("model.safetensors");
            File::options().write(true).open(weights).unwrap().set_len(5000).unwrap();
            let error = decoder.prefill(&tokens(30)).unwrap_err();
            assert!(decoder.last_logits().is_err() && decoder.begin_sequence().is_err());
            error
        });
        let errors = [&error, ends[0].as_ref().unwrap_err()].map(|error| format!("{error:#}"));
        assert!(errors[victim].contains("ends early"), "{errors:?}");
    }
}

#[test]
fn a_portion_cannot_run_alone_or_be_empty() {
    let load = |rank, ranks| {
        let options = Options { shard: ExpertShard { rank, ranks }, ..Options::default() };
        decoder(&fixture(TINY), options, None)
    };
    assert!(load(0, 2).unwrap().decode(1).unwrap_err().to_string().contains("only some"));
    assert_eq!(load(8, 9).err().unwrap().to_string(), "9 ranks cannot share 8 experts");
}
