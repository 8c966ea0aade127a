use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Desk, LAYERS, TOP_K, count, expected_ids, expected_prompt};

const SHORT: &str = "--prompt hi --max-tokens 12 --ignore-eos";

#[test]
fn greedy_tokens_are_those_of_transformers_and_end_at_a_stop_token() {
    let (desk, greedy) = (Desk::new(), expected_ids("greedy_ids"));
    let run = |flags| {
        desk.pipe(
            &format!("--model tiny --quant none --raw --max-tokens 16 --json {flags}"),
            &expected_prompt(),
        )
        .record()
    };
    let last = greedy.iter().position(|&token| token == greedy[4]).unwrap();
    desk.set_json("tiny/generation_config.json", "eos_token_id", json!([0, greedy[last]]));

    let (full, stopped) = (run("--ignore-eos --capacity 2"), run(""));
    assert_eq!((&full["tokens"], &full["finish_reason"]), (&json!(greedy), &json!("length")));
    assert_eq!(
        (&stopped["tokens"], &stopped["finish_reason"]),
        (&json!(greedy[..=last]), &json!("stop"))
    );
}

#[test]
fn text_goes_to_stdout_and_the_rest_to_stderr() {
    let desk = Desk::new();
    let first = desk.run(SHORT).success();
    let record = desk.titan(&format!("run --model tiny {SHORT} --json")).record();
    assert_eq!(first.stdout, format!("{}\n", record["text"].as_str().unwrap()));
    let [progress, summary] = first.stderr.lines().collect::<Vec<_>>()[..] else {
        panic!("{}", first.stderr)
    };
    assert!(progress.to_lowercase().contains("quantis"), "{progress}");
    for word in ["tok/s", "hit rate", "per token", "read", "24 slots"] {
        assert!(summary.contains(word), "{summary}");
    }

    let piped =
        desk.pipe("--model tiny --max-tokens 12 --ignore-eos --quiet", "\u{feff}hi\r\n").success();
    assert_eq!((piped.stdout, piped.stderr.as_str()), (first.stdout, ""));
    assert!(desk.run(&format!("{SHORT} -v")).stderr.contains("info: "));
}

#[test]
fn the_template_and_the_system_message_shape_the_prompt() {
    let desk = Desk::new();
    let rendered = "<|start_of_role|>system<|end_of_role|>Be brief.<|end_of_text|>\n\
                    <|start_of_role|>user<|end_of_role|>hi<|end_of_text|>\n\
                    <|start_of_role|>assistant<|end_of_role|>";
    let templated = desk.run(&format!("{SHORT} --system 'Be brief.' --json")).record();
    let raw =
        desk.pipe("--model tiny --raw --max-tokens 12 --ignore-eos --json", rendered).record();
    for field in ["prompt_tokens", "tokens"] {
        assert_eq!(templated[field], raw[field]);
    }
}

#[test]
fn the_record_keeps_its_field_names_and_adds_up() {
    let record = Desk::new()
        .run(&format!("{SHORT} --capacity 3 --plugin lru --plugin none --json"))
        .record();
    let fields = "\
        version backend capacity policy predictor m prefetch_workers nocache max_tokens model \
        cmd env/arch env/titan seed warmup repeat prompt ts prompt_tokens gen_tokens ttft_ms \
        prompt_tps gen_tps decode_tps_wall itl_ms_p50 itl_ms_p95 itl_ms_p99 itl_ms_mean total_s \
        peak_mem_gb text cache_hit_rate cache_misses cache_hits stall_s prefetch/issued \
        prefetch/installed prefetch/late prefetch/dup prefetch/predictor prefetch/m \
        host_time_s/sync host_time_s/prefetch host_time_s/ensure host_time_s/build ssd_bytes \
        ssd_read_s pool quant threads plugins/0/time_s faults";
    for field in fields.split_whitespace() {
        assert!(
            record.pointer(&format!("/{field}")).is_some_and(|value| !value.is_null()),
            "{field}"
        );
    }

    let (prefill, decode) = (&record["prefill"], &record["decode"]);
    assert_eq!((count(&record["gen_tokens"]), count(&decode["tokens"])), (12, 11));
    assert_eq!(count(&decode["hits"]) + count(&decode["misses"]), 11 * LAYERS * TOP_K);
    for (part, total) in
        [("hits", "cache_hits"), ("misses", "cache_misses"), ("ssd_bytes", "ssd_bytes")]
    {
        assert_eq!(count(&prefill[part]) + count(&decode[part]), count(&record[total]));
    }
    assert_eq!(record["ssd_reads"], record["cache_misses"]);
    assert_eq!(record["bytes_per_token"], count(&decode["ssd_bytes"]) as f64 / 11.0);
    assert_eq!((count(&record["capacity"]), count(&record["slots"])), (3, 3 * LAYERS));
}

#[test]
fn default_plugins_depend_on_how_many_experts_fit() {
    let desk = Desk::new();
    for (flags, expected) in [
        ("", ["learned", "none", "layer"]),
        ("--capacity 6", ["learned", "none", "global"]),
        ("--capacity 5", ["learned", "lookahead", "global"]),
        ("--capacity 4 --pool layer", ["learned", "lookahead", "layer"]),
        ("--capacity 4 --plugin None --plugin lru", ["lru", "none", "layer"]),
        ("--plugin probe3.wasm", ["learned", "probe3", "layer"]),
    ] {
        let record = desk.run(&format!("{SHORT} --json {flags}")).record();
        assert_eq!(json!(["policy", "predictor", "pool"].map(|it| &record[it])), json!(expected));
    }
}

#[test]
fn a_file_wins_over_a_bundled_name_and_is_recorded_by_its_hash() {
    let desk = Desk::new();
    let lru = include_bytes!("../../../plugins/dist/lru.wasm");
    desk.write("probe3.wasm", lru);
    let record = desk.run(&format!("{SHORT} --json --plugin probe3.wasm")).record();
    assert_eq!(record["policy"], "probe3");
    assert_eq!(record["plugins"][0]["sha256"], format!("{:x}", Sha256::digest(lru)));
}

#[test]
fn plugin_list_shows_every_bundled_plugin() {
    let desk = Desk::new();
    let text = desk.titan("plugin list").success().stdout;
    for line in [
        "lru (policy)",
        "lfu-decay (policy)",
        "lookahead (predictor)",
        "probe2 (predictor)",
        "depth=3",
    ] {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(desk.titan("plugin list --json").records().len(), titan_sandbox::bundled().len());
}

#[test]
fn a_seed_fixes_the_sample() {
    let desk = Desk::new();
    let tokens = |flags: &str| -> Value {
        desk.run(&format!("{SHORT} --json {flags}")).record()["tokens"].take()
    };
    let warm = "--temperature 1.5 --top-k 50 --top-p 0.95";
    let sample = tokens(&format!("{warm} --seed 1"));
    assert_eq!(sample, tokens(&format!("{warm} --seed 1 --capacity 2 --threads 1")));
    assert_ne!(sample, tokens(&format!("{warm} --seed 2")));
    let greedy = tokens("");
    assert_ne!(sample, greedy);
    assert_eq!(tokens("--temperature 1.5 --top-k 1"), greedy);
    assert_eq!(tokens("--temperature 1.5 --top-p 0"), greedy);
}

#[test]
fn a_full_context_stops_the_answer_cleanly() {
    let outcome = Desk::new().run("--raw --prompt a --context 10 --ignore-eos --json");
    assert!(outcome.stderr.contains("context of 10 tokens is full"), "{}", outcome.stderr);
    let record = outcome.record();
    assert_eq!((&record["finish_reason"], count(&record["gen_tokens"])), (&json!("context"), 10));
}

#[test]
fn settings_that_will_not_do_what_they_seem_to_get_a_warning() {
    let desk = Desk::new();
    for (flags, warning) in [
        ("--context 1025", Some("past the 1024 tokens")),
        ("--top-k 5", Some("--temperature")),
        ("--top-p 0.9", Some("--temperature")),
        ("--context 1024 --top-k 5 --top-p 0.9 --temperature 1", None),
    ] {
        let stderr = desk.run(&format!("{SHORT} {flags}")).success().stderr;
        assert_eq!(stderr.contains("warning: "), warning.is_some(), "{flags}: {stderr}");
        assert!(stderr.contains(warning.unwrap_or_default()), "{flags}: {stderr}");
    }
}

#[test]
fn a_closed_stdout_ends_the_run_quietly() {
    let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
    drop(reader);
    desk.titan("pack --model tiny").success();
    for arguments in ["--model tiny --prompt hi --ignore-eos", "plugin list", "--help"] {
        let mut command = desk.shell(&format!("exec \"$titan\" {arguments}"));
        let output = command.stdout(writer.try_clone().unwrap()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{arguments}");
    }
}
