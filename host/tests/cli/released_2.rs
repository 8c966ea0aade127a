//! What users built and stored with the second release still loads, and behaves as it did then.

use serde_json::{Value, json};

use crate::harness::{Desk, count};
use crate::released::{assert_logits_are_kept, assert_table_is_kept};
use crate::screen::Screen;
use crate::serve::Server;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

/// Holds copies of the files, so that no test can change them.
fn desk() -> Desk {
    let desk = Desk::new();
    let files = format!("'{FIXTURES}'/release-2/* '{FIXTURES}/release-1/trace.safetensors'");
    desk.script(&format!("cp -R {files} ."), "").success();
    desk
}

#[test]
fn rerouters_decide_as_their_snapshot_says_and_run_live() {
    let desk = desk();
    let misses = |plugin: &str| {
        let flags = "--capacity 3 --ids 5,90,17,203,44,8,150,61 --stepwise --strict --json";
        count(&desk.titan(&format!("score --model tiny {flags} {plugin}")).record()["cache_misses"])
    };
    for plugin in ["plugins/c-rerouter.wasm", "plugins/rust-rerouter.wasm"] {
        let flags = "--snapshot plugins/rerouter.snap --trace trace.safetensors --json";
        assert_eq!(
            desk.titan(&format!("plugin test {plugin} {flags}")).record()["outcome"],
            "matches"
        );
        assert!(misses(&format!("--lossy --plugin {plugin}:margin=100")) < misses("--plugin none"));
    }
}

#[test]
fn the_pack_gives_the_same_logits_and_is_listed_by_its_source() {
    let desk = desk();
    assert_logits_are_kept(&desk, "packs/q4-*");
    desk.script("mkdir -p cache && mv packs cache/packed", "").success();
    assert_eq!(desk.titan("models --json").record()["model"], "/models/tiny");
}

#[test]
fn the_chat_loads_whole() {
    let desk = desk();
    let mut screen = Screen::start(&desk, "chat -m tiny");
    screen.until_prompt();
    screen.enter("/load chat.json");
    screen.enter("/save again.json");
    let [then, now] = ["chat.json", "again.json"]
        .map(|name| serde_json::from_slice::<Value>(&desk.read(name)).unwrap()["messages"].take());
    assert!(then == now && then.as_array().unwrap().len() == 3, "{now}");
}

#[test]
fn the_log_replays_with_the_profile() {
    let summary = desk().titan("replay requests.jsonl --profile profile.toml --json").record();
    let cell = &summary["cells"][0];
    assert_eq!([&cell["requests"], &cell["hit_blocks"], &cell["blocks"]], [2, 1, 4096]);
}

/// Its entries are a cache for weight files of one time, so a server need only live with them.
#[test]
fn a_server_takes_over_the_store() {
    let desk = desk();
    desk.script("chmod 700 store/titan-kv", "").success();
    let server = Server::start(&desk, "--model tiny --kv-store store");
    let answer = server.post("completions", json!({"prompt": [5, 6], "max_tokens": 1}));
    assert_eq!(answer["usage"]["completion_tokens"], 1);
    for entry in std::fs::read_dir(format!("{FIXTURES}/release-2/store/titan-kv")).unwrap() {
        assert!(desk.path("store/titan-kv").join(entry.unwrap().file_name()).exists());
    }
}

#[test]
fn the_results_give_the_same_tables() {
    let desk = desk();
    desk.titan("report results/*.json* --out report").success();
    for name in ["simulated-comparison", "scores", "quality", "replay", "leaderboard-rerouters"] {
        assert_table_is_kept(&desk, name);
    }
}
