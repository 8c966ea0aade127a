//! Streams an answer while a plugin predicts which experts to read from the disk.
//!
//! `cargo run --release --example embed [QUESTION [MODEL]]`

use std::io::Write;

use titan::{Engine, GenerationOptions, Options, Prompt};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let question = std::env::args().nth(1).unwrap_or("Why is the sky blue?".into());
    let model = std::env::args().nth(2).unwrap_or(titan::DEFAULT_MODEL.into());

    let mut options = Options::default();
    options.capacity = Some(16);
    options.plugins.push("probe3.wasm".into());
    let mut session = Engine::load(&model, &options)?.session()?;

    let mut stream = session.stream(Prompt::Message(&question), &GenerationOptions::default())?;
    for delta in &mut stream {
        print!("{}", delta?.text);
        std::io::stdout().flush()?;
    }
    let decode = stream.finish()?.decode;
    println!("\n{:.1} tok/s, {} misses", decode.tokens_per_second(), decode.stats.cache_misses());
    Ok(())
}
