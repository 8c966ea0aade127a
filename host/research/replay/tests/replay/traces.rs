use titan_cache::StandIn;
use titan_replay::Trace;

use crate::support::{Run, assert_fails, mooncake, request, server};

const MOONCAKE: &str = r#"{"timestamp": 0, "input_length": 40, "output_length": 3, "hash_ids": [11, 22, 9]}
{"timestamp": 1500, "input_length": 49, "output_length": 1, "hash_ids": [11, 22, 33]}
{"timestamp": 1500, "input_length": 7, "output_length": 2, "hash_ids": [5]}
"#;
const BAILIAN: &str = r#"{"chat_id": 1, "parent_chat_id": -1, "timestamp": 61.0, "input_length": 40, "output_length": 3, "type": "text", "turn": 1, "hash_ids": [11, 22, 9]}
{"chat_id": 2, "parent_chat_id": 1, "timestamp": 62.5, "input_length": 49, "output_length": 1, "type": "text", "turn": 2, "hash_ids": [11, 22, 33, 8]}
{"chat_id": 3, "parent_chat_id": -1, "timestamp": 62.5, "input_length": 7, "output_length": 2, "type": "search", "turn": 1, "hash_ids": [5]}
"#;
const HEADING: &str = "arrived_at,num_prefill_tokens,num_decode_tokens,session_id,block_hash_ids\n";
const ROWS: &str = "0.0,40,3,7,11|22\n1.5,49,1,7,11|22|33\n1.5,7,2,8,\n";

fn run(text: &str, block_tokens: Option<usize>) -> Run {
    let trace = Trace::parse(text, block_tokens).unwrap();
    Run::of_trace(&trace, 1.0, server(1, 100, 64), Box::new(StandIn::default()))
}

#[test]
fn every_format_and_spelling_gives_the_same_run() {
    let expected = run(MOONCAKE, Some(16));
    assert_eq!((expected.hits(), expected.ttft()), (vec![0, 2, 0], vec![50.0, 27.0, 44.0]));
    let frontier = format!("{HEADING}{ROWS}");
    let lines: Vec<_> = BAILIAN.lines().collect();
    for text in [
        BAILIAN.to_owned(),
        format!("\n  {}", BAILIAN.replace('\n', "\r\n\r\n")),
        BAILIAN.replace('\n', "\r"),
        BAILIAN.replace("[11, 22", "[\"11\", 22.0").replace(": 40,", ": 40.0,"),
        [lines[1], lines[2], lines[0]].join("\n"),
        frontier.clone(),
        frontier.replace('\n', "\r\n"),
        frontier.replace('\n', "\r"),
        frontier.replace(',', "\t").to_uppercase(),
        frontier.replace(',', " , ").replace("11|22\n", "11 | 22\n"),
        format!("sep=;\nMy trace;;\n\n{};;;;\n", frontier.replace(',', ";").replace('.', ",")),
        format!("x,{HEADING}a,\"0\",40.0,3,s,11|22\nb,1.5,49,1,s,11|22|33\nc,1.5,7,2,,\n"),
    ] {
        assert_eq!(run(&text, None).cell, expected.cell, "{text}");
    }
}

#[test]
fn seconds_and_milliseconds_give_the_same_times() {
    let seconds = format!("{HEADING}1.001,7,1,,\n2.001,7,1,,\n4.001,7,1,,\n");
    let milliseconds = mooncake(&[1001.0, 2001.0, 4001.0].map(|at| request(at, 7, 1, &[])));
    let [seconds, milliseconds] =
        [seconds, milliseconds].map(|text| Trace::parse(&text, Some(16)).unwrap());
    assert_eq!(seconds.window_s(), 3.0);
    assert_eq!(seconds.sha256(1.0, 0), milliseconds.sha256(1.0, 0));
}

#[test]
fn equal_times_keep_the_order_of_the_file() {
    let requests = [request(9.0, 3, 1, &[]), request(9.0, 1, 1, &[]), request(2.0, 2, 1, &[])];
    let run = Run::of(&requests, server(1, 100, 64));
    assert_eq!(run.steps.iter().map(|step| step.tokens).collect::<Vec<_>>(), [2, 3, 1]);
}

#[test]
fn an_id_stands_for_its_block_only_after_the_same_prefix() {
    let prompt = |at, ids: &[u64]| request(at, 4 * ids.len() + 1, 1, ids);
    let requests =
        [prompt(0.0, &[1, 2]), prompt(1.0, &[3]), prompt(2.0, &[3, 2]), prompt(3.0, &[2])];
    assert_eq!(Run::of(&requests, server(1, 100, 64)).hits(), [0, 0, 1, 0]);
}

#[test]
fn the_size_of_a_block_comes_from_the_format_or_the_ids() {
    let size = |text: &str| Trace::parse(text, None).unwrap().block_tokens();
    assert_eq!(size(&mooncake(&[request(0.0, 1025, 1, &[1, 2, 3])])), 512);
    assert_eq!(size(BAILIAN), 16);
    assert_eq!(size(&format!("{HEADING}0,1025,1,1,1|2|3\n0,5000,1,1,1|2|3|4|5|6|7|8|9|10\n")), 512);
    assert_eq!(size("arrived_at,num_prefill_tokens,num_decode_tokens\n0,1000,1\n"), 16);

    // Only the shared start is named. The other blocks count against the hit ratio.
    let shared = format!("{HEADING}0,100,1,1,1|2\n1,40,1,2,1|2\n");
    assert_fails(Trace::parse(&shared, None), "line 2: 100 tokens make 7 blocks of 16");
    assert_eq!(run(&shared, Some(16)).number("prefix_cache_hit_ratio"), 2.0 / 8.0);
}

#[test]
fn a_malformed_line_is_named() {
    let first = MOONCAKE.lines().next().unwrap();
    for (from, to, cause) in [
        ("}", "", "EOF while parsing an object at column"),
        ("{", "[", "is not a JSON object"),
        ("\"timestamp\": 0, ", "", "missing field `timestamp`"),
        (": 0,", ": -1,", "`timestamp` is -1.0, and must be from 0"),
        (": 0,", ": \"noon\",", "`timestamp` is \"noon\", not a number"),
        (": 0,", ": \"NaN\",", "`timestamp` is NaN"),
        (": 40,", ": 0,", "`input_length` is 0.0, and must be a whole number from 1"),
        (": 40,", ": 40.5,", "`input_length` is 40.5"),
        (": 3,", ": 1e18,", "`output_length` is 1e18"),
        (": 3,", ": null,", "`output_length` is \"null\", not a number"),
        ("9]", "9.5]", "expected an id"),
        (", 22, 9", "", "40 tokens make 3 blocks of 16, but `hash_ids` has 1"),
        ("9]", "9, 10]", "`hash_ids` has 4"),
        ("{", "{\"chat_id\": 1, ", "`chat_id` must be on every line"),
    ] {
        let text = format!("{first}\r\n\r\n{}\r\n", first.replace(from, to));
        assert_fails(Trace::parse(&text, Some(16)), "line 3: ");
        assert_fails(Trace::parse(&text, Some(16)), cause);
    }
    for (row, cause) in [
        ("2,32,1", "it has 3 fields, and the heading has 5"),
        ("2,5,32,1,7,1|2", "it has 6 fields"),
        ("soon,32,1,7,1|2", "`arrived_at` is \"soon\", not a number"),
        ("2,1.000,1,7,", "write a whole number"),
        ("2,32,-1,7,1|2", "`num_decode_tokens` is -1.0"),
        ("2,32,1,7,\"[1, 2]\"", "not a list such as 11|22"),
        ("2,32,1,7,1|2|3", "32 tokens make 2 blocks of 16, but `block_hash_ids` has 3"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = format!("{HEADING}{ROWS}\n{row}\n").replace('\n', line_end);
            assert_fails(Trace::parse(&text, None), "line 6: ");
            assert_fails(Trace::parse(&text, None), cause);
        }
    }
}

#[test]
fn what_is_no_trace_is_refused() {
    for (text, cause) in [
        (" \n", "it has no requests"),
        (HEADING, "it has no requests"),
        ("\nhello\n", "line 2: \"hello\" is neither a JSON object"),
        ("arrived_at,num_decode_tokens\n", "line 1: there is no column `num_prefill_tokens`"),
        (&BAILIAN.replacen("-1", "2", 1), "line 1: `parent_chat_id` leads in a circle"),
    ] {
        assert_fails(Trace::parse(text, None), cause);
    }
}

#[test]
fn ids_of_over_64_bits_keep_every_digit() {
    let line = |at, id: &str| {
        format!(
            r#"{{"timestamp": {at}, "input_length": 17, "output_length": 1, "hash_ids": [{id}]}}"#
        )
    };
    let [first, second] = [1, 2].map(|last| ((1u128 << 100) + last).to_string());
    let ids = [first.clone(), second.clone(), format!("-{first}"), first, format!("\"{second}\"")];
    let lines: Vec<_> = (0..).zip(&ids).map(|(at, id)| line(1000 * at, id)).collect();
    assert_eq!(run(&lines.join("\n"), Some(16)).hits(), [0, 0, 0, 1, 1]);
}
