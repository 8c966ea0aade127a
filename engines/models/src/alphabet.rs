//! The ids of byte models.

const HNET_START: u32 = 254;
const HNET_END: u32 = 255;

pub(crate) const BOLMO_PAD: u32 = 0;
/// Also the end of a text.
pub(crate) const BOLMO_START: u32 = 1;
pub(crate) const BOLMO_FIRST_BYTE: u32 = 4;
/// Added to an id that ends a patch. Inputs are below it.
pub(crate) const BOLMO_FLAG: u32 = 260;
/// What upstream's tokenizer reads as ids rather than as bytes.
const BOLMO_MARKERS: [(&[u8], u32); 4] = [
    (b"<|endoftext|>", BOLMO_START),
    (b"<bos>", BOLMO_START),
    (b"<|pad|>", BOLMO_PAD),
    (b"<pad>", BOLMO_PAD),
];

/// Turns bytes into a model's ids and back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alphabet {
    HNet,
    Bolmo,
}

impl Alphabet {
    /// The start id, then one id for each byte.
    pub fn encode(self, text: &[u8]) -> Vec<u32> {
        let start = if self == Self::HNet { HNET_START } else { BOLMO_START };
        std::iter::once(start).chain(text.iter().map(|&byte| self.id(byte))).collect()
    }

    /// As [`Self::encode`], but that Bolmo's `<|endoftext|>` and the like become single ids.
    pub fn encode_prompt(self, mut text: &[u8]) -> Vec<u32> {
        let markers = if self == Self::Bolmo { &BOLMO_MARKERS[..] } else { &[] };
        let mut ids = self.encode(&[]);
        while let Some(&byte) = text.first() {
            let marker = markers.iter().find(|(marker, _)| text.starts_with(marker));
            let (len, id) = marker.map_or((1, self.id(byte)), |&(marker, id)| (marker.len(), id));
            ids.push(id);
            text = &text[len..];
        }
        ids
    }

    /// `None` for a special id.
    pub fn byte(self, id: u32) -> Option<u8> {
        match self {
            Self::HNet => (id < HNET_START).then_some(id as u8),
            Self::Bolmo => (id % BOLMO_FLAG).checked_sub(BOLMO_FIRST_BYTE).map(|byte| byte as u8),
        }
    }

    pub fn end_ids(self) -> &'static [u32] {
        match self {
            Self::HNet => &[HNET_END],
            Self::Bolmo => &[BOLMO_START, BOLMO_START + BOLMO_FLAG],
        }
    }

    /// What a chunker is shown: a special id is a byte that UTF-8 never uses.
    pub fn shown(self, id: u32) -> u8 {
        match self {
            Self::HNet => id as u8,
            Self::Bolmo => self.byte(id).unwrap_or(u8::MAX),
        }
    }

    /// Where in the text a chunk starts if the id at `index` is flagged. H-Net flags a chunk's
    /// first id, and its start id is before the text. Bolmo flags a chunk's last.
    pub fn offset(self, index: usize) -> Option<usize> {
        index.checked_sub(usize::from(self == Self::HNet))
    }

    fn id(self, byte: u8) -> u32 {
        u32::from(byte) + if self == Self::HNet { 0 } else { BOLMO_FIRST_BYTE }
    }
}
