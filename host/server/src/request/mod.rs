//! From a request's body to what it asks for. Each parameter is honoured or refused.

mod fields;
mod prompt;

use axum::http::StatusCode;
use serde_json::Number;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::{Card, Encoder, Prompt, Request, Settings};
use fields::{Fields, Unsupported, invalid, read, try_read};

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;

/// These fields describe the caller and do not affect the answer, so they are ignored.
const LABELS: [&str; 4] = ["metadata", "prompt_cache_key", "safety_identifier", "user"];

const UNSUPPORTED: &[Unsupported] = &[
    ("audio", &[]),
    ("best_of", &["1"]),
    ("echo", &["false"]),
    ("frequency_penalty", &["0"]),
    ("function_call", &[r#""none""#, r#""auto""#]),
    ("functions", &["[]"]),
    ("logit_bias", &["{}"]),
    ("logprobs", &["false"]),
    ("min_p", &["0"]),
    ("modalities", &[r#"["text"]"#]),
    ("moderation", &[]),
    ("n", &["1"]),
    // Without tools, either holds.
    ("parallel_tool_calls", &["true", "false"]),
    ("prediction", &[]),
    ("presence_penalty", &["0"]),
    ("prompt_cache_options", &["{}"]),
    ("prompt_cache_retention", &[r#""in_memory""#]),
    ("reasoning_effort", &[]),
    ("repeat_penalty", &["1"]),
    ("repetition_penalty", &["1"]),
    ("response_format", &[r#"{"type": "text"}"#]),
    ("service_tier", &[r#""auto""#, r#""default""#]),
    ("store", &["false"]),
    ("suffix", &[r#""""#]),
    ("tool_choice", &[r#""none""#, r#""auto""#]),
    ("tools", &["[]"]),
    ("top_logprobs", &["0"]),
    ("verbosity", &[r#""medium""#]),
    ("web_search_options", &[]),
];

#[derive(Clone, Copy)]
pub enum Endpoint {
    Chat,
    Completion,
}

/// How an answer is to be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Whole,
    Stream { usage: bool },
}

pub struct ParsedRequest {
    pub request: Request,
    pub stops: Vec<String>,
    pub delivery: Delivery,
}

pub fn parse(
    endpoint: Endpoint,
    body: &[u8],
    card: &Card,
    encoder: &dyn Encoder,
) -> Result<ParsedRequest> {
    let mut fields = Fields::of_body(body)?;
    if let Some(name) = fields.take::<String>("model", "a string")?.filter(|it| !it.is_empty()) {
        check_model(&name, card)?;
    }
    let (prompt, param) = match endpoint {
        Endpoint::Chat => (prompt::chat(&mut fields)?, "messages"),
        Endpoint::Completion => (prompt::completion(&mut fields)?, "prompt"),
    };
    let settings = settings(&mut fields)?;
    let stops = fields.take_raw("stop").map_or(Ok(Vec::new()), stops)?;
    let delivery = delivery(&mut fields)?;
    for label in LABELS {
        fields.take_raw(label);
    }
    fields.finish(UNSUPPORTED)?;
    let tokens = tokens(&prompt, param, card, encoder)?;
    Ok(ParsedRequest { request: Request { prompt, tokens, settings }, stops, delivery })
}

pub fn check_model(name: &str, card: &Card) -> Result<()> {
    if card.names.iter().any(|known| known == name) {
        return Ok(());
    }
    let message = format!("This server runs `{}`, not `{name}`.", card.names[0]);
    Err(Error::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model"))
}

fn settings(fields: &mut Fields) -> Result<Settings> {
    const COUNT: &str = "a whole number, 0 or more";
    let up_to = |most| move |number: f64| (0.0..=most).contains(&number).then_some(number as f32);
    let mut bound = |name| fields.convert(name, COUNT, |number| whole(&number)?.try_into().ok());
    let bounds: [Option<usize>; 2] = [bound("max_tokens")?, bound("max_completion_tokens")?];
    Ok(Settings {
        max_tokens: bounds.into_iter().flatten().min(),
        temperature: fields.convert("temperature", "a number from 0 to 2", up_to(2.0))?,
        top_p: fields.convert("top_p", "a number from 0 to 1", up_to(1.0))?,
        // Some servers spell "all" as -1, and their clients send that.
        top_k: fields.convert("top_k", COUNT, |k| match whole(&k)? {
            -1 => Some(0),
            k => usize::try_from(k).ok(),
        })?,
        seed: fields.convert("seed", "a whole number of 64 bits", |seed| {
            let seed = whole(&seed)?;
            u64::try_from(seed).or(i64::try_from(seed).map(i64::cast_unsigned)).ok()
        })?,
        ignore_eos: fields.switch("ignore_eos")?,
    })
}

/// Clients that keep every setting as a float send `256.0`.
fn whole(number: &Number) -> Option<i128> {
    const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let float = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() <= LARGEST_EXACT);
    number.as_i128().or(float.map(|it| it as i128))
}

fn stops(value: &RawValue) -> Result<Vec<String>> {
    let mut stops: Vec<String> = match try_read(value) {
        Some(one) => vec![one],
        None => read("stop", value, "a string or a list of strings")?,
    };
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        let expected = format!("at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
        return Err(invalid("stop", &expected));
    }
    stops.retain(|stop| !stop.is_empty());
    Ok(stops)
}

fn delivery(fields: &mut Fields) -> Result<Delivery> {
    let mut usage = false;
    if let Some(value) = fields.take_raw("stream_options") {
        let mut options = Fields::nested("stream_options", value)?;
        usage = options.switch("include_usage")? == Some(true);
        options.finish(&[
            ("continuous_usage_stats", &["false"]),
            ("include_obfuscation", &["false"]),
        ])?;
    }
    let streamed = fields.switch("stream")? == Some(true);
    Ok(if streamed { Delivery::Stream { usage } } else { Delivery::Whole })
}

fn tokens(prompt: &Prompt, param: &str, card: &Card, encoder: &dyn Encoder) -> Result<Vec<u32>> {
    let refusal =
        |code, message: String| Error::new(StatusCode::BAD_REQUEST, code, message).about(param);
    let mut tokens =
        encoder.encode(prompt).map_err(|error| refusal("invalid_prompt", format!("{error:#}")))?;
    let Card { vocabulary, context, .. } = *card;
    if tokens.is_empty() {
        return Err(refusal("invalid_prompt", "The prompt is empty.".into()));
    }
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        let message = format!("Token id {token} is outside the vocabulary of {vocabulary}.");
        return Err(refusal("invalid_prompt", message));
    }
    if tokens.len() > context {
        // Clients look for the first words, to know that they should shorten the history.
        let message = format!(
            "This model's maximum context length is {context} tokens, and the prompt has {}.",
            tokens.len()
        );
        return Err(Error::too_long(message).about(param));
    }
    tokens.shrink_to_fit();
    Ok(tokens)
}
