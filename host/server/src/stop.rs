//! Stop strings, which may span any number of tokens.

/// Lets text through as soon as it cannot be part of a stop string.
///
/// The string that ends first wins, and of those the longest. So what gets through does not depend
/// on how the text was cut into pieces.
pub struct StopFilter<'a> {
    /// None of these strings is empty.
    stops: &'a [String],
    held: String,
    stopped: bool,
}

impl<'a> StopFilter<'a> {
    pub fn new(stops: &'a [String]) -> Self {
        Self { stops, held: String::new(), stopped: false }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped
    }

    /// The text that may now be shown.
    pub fn push(&mut self, piece: &str) -> String {
        if self.stopped {
            return String::new();
        }
        let mut text = std::mem::take(&mut self.held) + piece;
        let find = |stop: &String| text.find(stop.as_str()).map(|at| (at + stop.len(), at));
        if let Some((_, start)) = self.stops.iter().filter_map(find).min() {
            self.stopped = true;
            text.truncate(start);
            return text;
        }
        let begins_a_stop = |at: &usize| self.stops.iter().any(|it| it.starts_with(&text[*at..]));
        let partial_stop = text.char_indices().map(|(at, _)| at).find(begins_a_stop);
        self.held = text.split_off(partial_stop.unwrap_or(text.len()));
        text
    }

    /// The text that was held back for a stop string that never came.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
