//! Keeps a message that spells a control token from becoming that token.
//!
//! A mark after its first character breaks the spelling, and goes through the chat template with
//! the text. The marks are taken out again once the control tokens have been found.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeSet;

use tokenizers::{AddedVocabulary, NormalizedString};

/// Unicode sets this aside for a program's own use. One that is in the text already is doubled.
const MARK: char = '\u{fdd0}';

/// The first byte and the length of each control token's spelling.
pub struct Spellings(BTreeSet<(u8, usize)>);

impl Spellings {
    pub fn new(added: &AddedVocabulary) -> Self {
        let special = added.get_added_tokens_decoder().values().filter(|token| token.special);
        let shape = |text: &str| Some((text.bytes().next()?, text.len()));
        Self(special.filter_map(|token| shape(&token.content)).collect())
    }

    pub fn escape<'a>(&self, added: &AddedVocabulary, text: &'a str) -> Cow<'a, str> {
        let needs_mark = |&(at, character): &(usize, char)| {
            let first = text.as_bytes()[at];
            let mut words = self.0.range((first, 0)..=(first, text.len() - at));
            character == MARK
                || words.any(|(_, len)| {
                    text.get(at..at + len).is_some_and(|it| added.is_special_token(it))
                })
        };
        let (mut escaped, mut done) = (String::new(), 0);
        for (at, character) in text.char_indices().filter(needs_mark) {
            let end = at + character.len_utf8();
            escaped.push_str(&text[done..end]);
            escaped.push(MARK);
            done = end;
        }
        if done == 0 { text.into() } else { (escaped + &text[done..]).into() }
    }
}

/// Takes the marks out of text that lies between control tokens.
pub fn unescape(text: &mut NormalizedString) {
    if text.get().contains(MARK) {
        let follows_mark = Cell::new(false);
        text.filter(|character| {
            follows_mark.set(character == MARK && !follows_mark.get());
            !follows_mark.get()
        });
    }
}
