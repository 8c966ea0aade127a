//! No output replaces an input.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::harness::Desk;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
const MODEL: &str = "tiny/config.json tiny/model.safetensors tiny/tokenizer.json";

/// A command, its flags up to the output's own, and the files that those read.
const CASES: [(&str, &str, &str); 19] = [
    ("score", "--model tiny --text text --plugin p.wasm:a=1 --logits", "MODEL text p.wasm"),
    ("score", "--model tiny --texts text --logits", "text"),
    ("score", "--model m.gguf --ids 1,2 --config flags.toml --logits", "m.gguf flags.toml"),
    ("score", "--model org/tiny:Q4 --ids 1,2 --logits", "hub/models--org--tiny/blobs/q4"),
    ("chunk", "text --model tiny --plugin p.wasm --html", "MODEL text p.wasm"),
    ("record", "--model tiny --prompts text --plugin p.wasm --out", "MODEL text p.wasm"),
    ("record", "--model tiny --text text --out", "text"),
    ("fit", "--plugin p.wasm --trace text trace --out", "p.wasm text trace"),
    ("fit", "--plugin entropy --text text --out", "text"),
    ("bench", "--model a=tiny --prompts text --plugin p.wasm --out", "MODEL text p.wasm"),
    ("bench", "--model tiny --text text --out", "text"),
    ("bench", "--model tiny --workload a=text --out", "text"),
    (
        "simulate",
        "--trace trace --measure --model tiny --plugin p.wasm --out",
        "MODEL trace p.wasm",
    ),
    ("simulate", "--keys text --capacity 2 --out", "text"),
    ("replay", "trace --profile flags.toml --plugin p.wasm --out", "trace flags.toml p.wasm"),
    ("replay", "--profile flags.toml --plugin p.wasm --save-trace", "flags.toml p.wasm"),
    ("profile", "--model tiny --plugin p.wasm --out", "MODEL p.wasm"),
    ("serve", "--port 0 --model tiny --kv-plugin p.wasm --log-requests", "MODEL p.wasm"),
    ("plugin test", "p.wasm --trace trace --update --snapshot", "p.wasm trace"),
];
/// The outputs that are folders. `pack` replaces only a pack, and `serve` only its own files.
const FOLDERS: [&str; 4] = ["pack --out", "report --out", "serve --record", "serve --kv-store"];
/// The flags that take a file or a folder and only read it.
const INPUTS: &str = "--config --file --json-schema-file --keys --profile --prompts --subwords --text --texts --trace";

fn desk() -> Desk {
    let desk = Desk::new();
    for name in ["text", "trace", "p.wasm"] {
        desk.write(name, "contents");
    }
    desk.write("flags.toml", "# nothing\n");
    let gguf = fs::read(format!("{FIXTURES}/gguf/olmoe.gguf")).unwrap();
    desk.write("m.gguf", &gguf);
    let (repo, commit) = ("hub/models--org--tiny", "a".repeat(40));
    let layout = format!(
        "mkdir -p {repo} && cd {repo} && mkdir -p blobs refs snapshots/{commit} && \
         echo {commit} > refs/main && ln -s ../../blobs/q4 snapshots/{commit}/tiny-Q4.gguf"
    );
    desk.script(&layout, "").success();
    desk.write(&format!("{repo}/blobs/q4"), gguf);
    desk
}

#[test]
fn every_output_refuses_each_input_by_any_path() {
    let desk = desk();
    for (command, flags, inputs) in CASES {
        for input in inputs.replace("MODEL", MODEL).split(' ') {
            let before = desk.read(input);
            desk.script(&format!("ln -sf {input} soft && ln -f {input} hard"), "").success();
            for output in [&format!("tiny/../{input}"), "soft", "hard"] {
                let outcome = desk.titan(&format!("{command} {flags} {output}"));
                outcome.error(&[&format!("cannot write {output}: it is also an input")]);
            }
            assert!(desk.read(input) == before, "{command} {flags} {input}");
        }
    }
}

#[test]
fn the_cases_have_every_flag_that_takes_a_path() {
    let is_output = |flag: &str| flag != "FILE" && !INPUTS.split(' ').any(|it| it == flag);
    let outputs = Desk::new().path_flags().into_iter().filter(|(_, flag)| is_output(flag));
    let outputs: BTreeSet<_> = outputs.map(|(command, flag)| format!("{command} {flag}")).collect();
    let cases =
        CASES.map(|(command, flags, _)| format!("{command} {}", flags.rsplit(' ').next().unwrap()));
    assert_eq!(outputs, cases.into_iter().chain(FOLDERS.map(String::from)).collect());
}

#[test]
fn a_report_does_not_replace_the_results_in_its_folder() {
    let desk = Desk::new();
    desk.write("results", desk.run("--prompt a --max-tokens 2 --json").success().stdout);
    desk.script("mkdir out && cp results out/index.html", "").success();
    desk.titan("report out/index.html --out out").error(&["index.html: it is also an input"]);
    assert_eq!(desk.read("out/index.html"), desk.read("results"));
}

#[test]
fn an_earlier_output_in_the_models_folder_is_replaced() {
    let desk = Desk::new();
    let lens = ["1,2", "1,2,3"].map(|ids| {
        desk.titan(&format!("score --model tiny --ids {ids} --logits tiny/logits.safetensors"))
            .success();
        desk.read("tiny/logits.safetensors").len()
    });
    assert!(lens[0] < lens[1]);
}

#[test]
fn a_pack_that_replaces_another_keeps_its_modes_and_loses_nothing_written_by_hand() {
    let desk = Desk::new();
    let pack = || desk.titan("pack --model tiny --out pack");
    pack().success();
    desk.script("chmod 700 pack && chmod 600 pack/* && touch pack/tokenizer.json", "").success();
    pack().success();
    let mode = |name| desk.path(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(
        ["pack", "pack/model.safetensors", "pack/config.json"].map(mode),
        [0o700, 0o600, 0o600]
    );

    // The model has the second of these, and not the first.
    for name in ["pack/chat_template.jinja", "pack/generation_config.json"] {
        desk.script("touch -t 200001010000 pack/model.safetensors", "").success();
        desk.write(name, "{}");
        pack().error(&[name, "would be lost"]);
        assert_eq!(desk.read(name), b"{}");
        fs::remove_file(desk.path(name)).unwrap();
    }
}
