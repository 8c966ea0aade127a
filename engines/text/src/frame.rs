//! A frame lists the tokens that a model expects around plain text, such as a start token. It does
//! the work of the post-processor in `tokenizer.json`.

/// Marks the place of the text's own tokens in a frame.
pub const TEXT: u32 = u32::MAX;
