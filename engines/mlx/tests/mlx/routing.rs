use titan_runtime::{Options, Runtime};

use crate::support::{Fixture, assert_close, capacity, largest_difference, turn};

type Change = fn(usize, &[f32], &mut [u32], &mut [f32]);

fn assert_obeyed(change: Change) {
    // The first and the last weigh by a softmax over the picks, and the second over all experts.
    for name in ["granite-tiny", "qwen2-moe", "gpt-oss"] {
        let fixture = Fixture::open(name);
        let run = |mut runtime: Runtime| {
            runtime.preload().unwrap();
            runtime.override_routing(Box::new(change)).unwrap();
            fixture.run(&mut runtime)
        };
        let expected = run(fixture.on_cpu());
        assert!(largest_difference(&expected, &fixture.logits) > 0.02, "{name} is unchanged");
        for options in [capacity(4), Options::default()] {
            assert_close(&run(fixture.on_mlx(options)), &expected, name);
        }
    }
}

#[test]
fn changed_picks_give_the_cpu_engines_logits() {
    let _turn = turn();
    assert_obeyed(|layer, logits, picks, _| {
        picks.iter_mut().for_each(|pick| *pick = (*pick + 1 + layer as u32) % logits.len() as u32);
    });
}

#[test]
fn changed_weights_give_the_cpu_engines_logits() {
    let _turn = turn();
    assert_obeyed(|_, _, _, weights| {
        weights.reverse();
        weights[0] += 0.5;
    });
}

/// MLX then computes the weights itself, and must do so for the host's picks.
#[test]
fn changed_picks_with_the_rules_weights_give_the_cpu_engines_logits() {
    let _turn = turn();
    let fixture = Fixture::open("granite-tiny");
    let worst: Change = |_, logits, picks, weights| {
        let mut order: Vec<_> = (0..logits.len() as u32).collect();
        order.sort_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]));
        picks.copy_from_slice(&[order[1], order[0]]);
        let ratio = (logits[picks[1] as usize] - logits[picks[0] as usize]).exp();
        weights.copy_from_slice(&[1.0 / (1.0 + ratio), ratio / (1.0 + ratio)]);
    };
    let [logits, expected] = [fixture.on_mlx(capacity(2)), fixture.on_cpu()].map(|mut runtime| {
        runtime.override_routing(Box::new(worst)).unwrap();
        fixture.run(&mut runtime)
    });
    assert!(largest_difference(&expected, &fixture.logits) > 0.02);
    assert_close(&logits, &expected, "the worst experts");
}
