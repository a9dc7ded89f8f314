//! Counts a word's visemes from its pronunciation.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use crate::files;

/// ARPAbet phonemes grouped by viseme, after Lee and Yook (2002).
const VISEMES: [&str; 13] = [
    "P B M",
    "T D S Z TH DH",
    "G K N NG L Y HH",
    "JH CH SH ZH",
    "F V",
    "R W",
    "IY IH",
    "EH EY AE",
    "AA AW AY",
    "AH",
    "AO OY OW",
    "UH UW",
    "ER",
];
const GRID_WORDS: &str = include_str!("../../../models/grid.dict");

/// Maps each word to its viseme count. Consecutive equal visemes count as one.
pub struct Lexicon(HashMap<String, usize>);

impl Lexicon {
    /// Loads a file in the CMU dictionary format, or the bundled GRID lexicon if `path` is `None`.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::parse(GRID_WORDS) };
        Self::parse(&files::read_text(path)?).with_context(|| format!("invalid lexicon {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let visemes: HashMap<_, _> = VISEMES
            .iter()
            .enumerate()
            .flat_map(|(viseme, phonemes)| phonemes.split(' ').map(move |phoneme| (phoneme, viseme)))
            .collect();
        let mut counts = HashMap::new();
        for line in text.split(['\n', '\r']).filter(|line| !line.starts_with(";;;")) {
            let mut fields = line.split_whitespace().take_while(|field| *field != "#");
            let Some(word) = fields.next() else { continue };
            let find_viseme = |phoneme: &str| {
                let unstressed = phoneme.trim_end_matches(['0', '1', '2']).to_uppercase();
                visemes
                    .get(&*unstressed)
                    .with_context(|| format!("\"{phoneme}\" in \"{word}\" is not an ARPAbet phoneme"))
            };
            let mut word_visemes = fields.map(find_viseme).collect::<Result<Vec<_>>>()?;
            anyhow::ensure!(!word_visemes.is_empty(), "\"{word}\" is not followed by a space and its phonemes");
            word_visemes.dedup();
            counts.entry(word.to_lowercase()).or_insert(word_visemes.len());
        }
        Ok(Self(counts))
    }

    /// Returns `None` if `word` is not in the lexicon.
    pub fn count_visemes(&self, word: &str) -> Option<usize> {
        self.0.get(word).copied()
    }
}
