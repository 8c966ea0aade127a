//! Every file that a command reads, wrong or oversized, under a memory cap.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Desk, Outcome};

/// A few times what the program takes by itself, and less than any of these files would.
const CAP: &str = "ulimit -d 150000";
const RUN: &str = "--threads 1 --quant none";
const HNET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/hnet-1stage");

/// How a valid file starts, what it then repeats, and how many MiB of that are too many: within the
/// reader's own limit, so that only the lack of memory can refuse it. 0 is for binary formats,
/// whose sizes are in their headers.
type Contents = (&'static str, &'static str, usize);
const BINARY: Contents = ("", "", 0);
const TEXT: Contents = ("", "a b\n", 16);
const TOML: Contents = ("a = [", "1,", 16);
const JSON: Contents = ("{\"a\": [", "1,", 16);
const PROMPTS: Contents = ("[", "\"a\",", 16);
const RESULTS: Contents = ("", "{\"a\": 1}\n", 24);
const KEYS: Contents = ("", "7\n", 24);
const REQUESTS: Contents = ("arrived_at,num_prefill_tokens,num_decode_tokens\n", "0,1,1\n", 24);

/// The reader as help names it, a command line that gets to it, the file, and what belongs there.
const READERS: &[(&str, &str, &str, Contents)] = &[
    ("run --config", "run --config f", "f", TOML),
    ("run --model", "run --model f.gguf", "f.gguf", BINARY),
    ("run --model", "run --model f.pt", "f.pt", BINARY),
    ("run --model", "run --model tiny", "tiny/model.safetensors", BINARY),
    ("run --model", "run --model tiny", "tiny/config.json", JSON),
    ("run --model", "run --model tiny", "tiny/tokenizer.json", JSON),
    ("run --model", "run --model tiny", "tiny/tokenizer_config.json", JSON),
    ("run --model", "run --model tiny", "tiny/generation_config.json", JSON),
    ("run --model", "run --model tiny --prompt a", "tiny/chat_template.jinja", TEXT),
    ("run --plugin", "run --model tiny --plugin f", "f", BINARY),
    ("run --subwords", "run --model BOLMO --subwords tiny", "tiny/tokenizer.json", JSON),
    ("run --json-schema-file", "run --model tiny --prompt a --json-schema-file f", "f", JSON),
    ("run --file", "run --model tiny --prompt a --file f", "f", TEXT),
    ("chat --file", "chat --model tiny --file f", "f", TEXT),
    ("chat --json-schema-file", "chat --model tiny --json-schema-file f", "f", JSON),
    ("inspect MODEL", "inspect f.gguf", "f.gguf", BINARY),
    ("inspect MODEL", "inspect tiny", "tiny/model.safetensors", BINARY),
    ("inspect MODEL", "inspect tiny", "tiny/config.json", JSON),
    ("pull MODEL", "pull tiny", "tiny/model.safetensors", BINARY),
    ("score --text", "score --model tiny --text f", "f", TEXT),
    ("score --texts", "score --model tiny --texts f", "f", PROMPTS),
    ("chunk FILE", "chunk f --json", "f", TEXT),
    ("record --prompts", "record --model tiny --prompts f", "f", PROMPTS),
    ("record --text", "record --model tiny --text f", "f", TEXT),
    ("fit --text", "fit --plugin entropy --text f --out o", "f", TEXT),
    ("fit --trace", "fit --plugin probe --trace f --out o", "f", BINARY),
    ("bench --prompts", "bench --model tiny --prompts f", "f", PROMPTS),
    ("bench --text", "bench --model tiny --text f", "f", TEXT),
    ("bench --workload", "bench --model HNET --workload a=f", "f", TEXT),
    ("simulate --trace", "simulate --trace f", "f", BINARY),
    ("leaderboard --trace", "leaderboard --trace f", "f", BINARY),
    ("leaderboard --text", "leaderboard --byte-model HNET --text f", "f", TEXT),
    ("simulate --keys", "simulate --keys f --capacity 2", "f", KEYS),
    ("replay FILE", "replay f", "f", REQUESTS),
    ("replay --trace", "replay --trace f", "f", REQUESTS),
    ("replay --profile", "replay --profile f", "f", TOML),
    ("replay --profile", "replay --profile tiny", "tiny/attention.csv", REQUESTS),
    ("play FILE", "play f --url none", "f", REQUESTS),
    ("serve --kv-plugin", "serve --port 0 --model tiny --kv-plugin f", "f", BINARY),
    ("report FILE", "report f", "f", RESULTS),
    ("report FILE", "report f", "f", JSON),
    ("plugin build FILE", "plugin build tiny", "tiny/titan-plugin.toml", TOML),
    ("plugin check --trace", "plugin check lru --trace f", "f", BINARY),
    ("plugin test --trace", "plugin test lru --trace f --snapshot s --update", "f", BINARY),
    ("plugin test --text", "plugin test utf8 --text f --snapshot s --update", "f", TEXT),
    ("plugin test --snapshot", "plugin test lru --snapshot f", "f", TEXT),
];
/// Flags that go through the same code in every command that has them.
const SHARED: [&str; 4] = ["--config", "--model", "--plugin", "--subwords"];
/// Flags that only write; `outputs.rs` has them.
const OUTPUTS: [&str; 7] =
    ["--out", "--logits", "--html", "--save-trace", "--record", "--log-requests", "--kv-store"];

fn capped(desk: &Desk, line: &str) -> Outcome {
    let line = line.replace("HNET", HNET).replace("BOLMO", &HNET.replace("hnet-1stage", "bolmo"));
    let flags = if line.starts_with("run ") { RUN } else { "" };
    desk.script(&format!("{CAP}; RAYON_NUM_THREADS=1 exec \"$titan\" {line} {flags}"), "a")
}

fn name_of(file: &str) -> &str {
    file.rsplit('/').next().unwrap()
}

#[test]
fn a_wrong_file_of_any_size_is_refused_by_name() {
    let desk = Desk::new();
    for &(_, line, file, _) in READERS {
        let before = fs::read(desk.path(file));
        // Zeros, which take no room on disk.
        for len in [200 << 20, 900 << 20, 1 << 36] {
            desk.write(file, b"\x7fELF\x02\x01\x01\x7f");
            fs::File::options().write(true).open(desk.path(file)).unwrap().set_len(len).unwrap();
            capped(&desk, line).error(&[name_of(file)]);
        }
        before
            .map_or_else(|_| fs::remove_file(desk.path(file)).unwrap(), |it| desk.write(file, it));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux enforces the cap")]
fn a_file_that_would_outgrow_the_memory_is_refused_by_name() {
    let desk = Desk::new();
    for &(_, line, file, (start, piece, mebibytes)) in READERS.iter().filter(|it| it.3 != BINARY) {
        let before = fs::read(desk.path(file));
        let repeats = ((mebibytes << 20) - start.len()) / piece.len();
        desk.write(file, start.to_owned() + &piece.repeat(repeats));
        capped(&desk, line).error(&[name_of(file), "too little memory"]);
        before
            .map_or_else(|_| fs::remove_file(desk.path(file)).unwrap(), |it| desk.write(file, it));
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux enforces the cap")]
fn a_header_that_would_outgrow_the_memory_is_refused_by_name() {
    let desk = Desk::new();
    let safetensors = [&90_000_000_u64.to_le_bytes()[..], b"{"].concat();
    for (line, file, start) in [
        ("run --model tiny", "tiny/model.safetensors", &safetensors[..]),
        ("simulate --trace f", "f", &safetensors),
        ("run --model tiny --plugin f", "f", b"\0asm\x0d\0\x01\0"),
    ] {
        desk.write(file, start);
        fs::File::options().write(true).open(desk.path(file)).unwrap().set_len(200 << 20).unwrap();
        capped(&desk, line).error(&[name_of(file), "too little memory"]);
    }
}

#[test]
fn large_files_that_fit_are_read() {
    let desk = Desk::new();
    let results = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/release-1/results");
    let bench = fs::read_to_string(format!("{results}/bench.jsonl")).unwrap();
    // As trees of JSON, these records and these offsets would each pass the cap.
    desk.write("results", bench.repeat((14 << 20) / bench.len()));
    assert!(capped(&desk, "report results").success().stdout.contains("lookahead"));
    desk.write("text", "a".repeat(2 << 20));
    let chunks = capped(&desk, "chunk text --json --plugin fixed:size=1").success().stdout;
    assert!(chunks.contains(",2097150,2097151],"));
}

#[test]
fn the_table_has_every_flag_and_argument_that_names_a_file() {
    let listed: BTreeSet<_> = READERS.iter().map(|reader| reader.0.to_owned()).collect();
    let readers = Desk::new().path_flags().into_iter().filter_map(|(command, flag)| match &*flag {
        flag if OUTPUTS.contains(&flag) => None,
        flag if SHARED.contains(&flag) => Some(format!("run {flag}")),
        flag => Some(format!("{command} {flag}")),
    });
    let missing: Vec<_> = readers.filter(|reader| !listed.contains(reader)).collect();
    assert_eq!(missing, [""; 0]);
}
