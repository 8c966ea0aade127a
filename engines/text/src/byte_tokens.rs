//! SentencePiece spells a character that it has no token for in bytes, such as `<0x9F>`.

/// The byte that a piece of the vocabulary stands for, if it is such a token.
fn byte_of(piece: &str) -> Option<u8> {
    let digits = piece.strip_prefix("<0x")?.strip_suffix('>').filter(|it| it.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Puts U+FFFD for each byte that is part of no character. The decoder would put it for every byte
/// of that run, whole characters too.
pub fn replace_strays(pieces: &mut [String]) {
    for run in pieces.split_mut(|piece| byte_of(piece).is_none()) {
        let bytes: Vec<_> = run.iter().filter_map(|piece| byte_of(piece)).collect();
        let mut at = 0;
        for chunk in bytes.utf8_chunks() {
            at += chunk.valid().len();
            run[at..][..chunk.invalid().len()].fill(char::REPLACEMENT_CHARACTER.into());
            at += chunk.invalid().len();
        }
    }
}
