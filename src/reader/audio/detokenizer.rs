//! Joins an audio model's tokens into timed words.

use crate::decode::TimedToken;
use crate::model::parakeet::ENCODER_FRAME_DURATION;
use crate::tokenizer::{SubwordVocabulary, WORD_START};
use crate::types::{Modality, Word};

/// Returns words timed from the start of the window. Punctuation stays with its word, and changes
/// neither its times nor its confidence, which is the mean probability of its other tokens.
pub fn assemble_words(vocabulary: &SubwordVocabulary, tokens: &[TimedToken]) -> Vec<Word> {
    let get_text = |token: &TimedToken| vocabulary.get_text(token.token);
    let (mut words, mut prefix) = (Vec::<Word>::new(), String::new());
    for group in tokens.chunk_by(|_, next| !get_text(next).starts_with(WORD_START)) {
        let text = group.iter().map(get_text).collect::<String>().replace(WORD_START, "");
        let lexical_tokens: Vec<_> =
            group.iter().filter(|token| get_text(token).contains(char::is_alphanumeric)).collect();
        let (Some(first), Some(last)) = (lexical_tokens.first(), lexical_tokens.last()) else {
            // Opening punctuation attaches to the next word, and other punctuation to the previous one.
            match words.last_mut() {
                _ if text.starts_with(['¿', '¡', '$', '€', '£']) => prefix += &text,
                Some(previous) => previous.text += &text,
                None => {}
            }
            continue;
        };
        let start = ENCODER_FRAME_DURATION * first.frames.start as u32;
        if let Some(previous) = words.last_mut() {
            previous.end = previous.end.min(start);
        }
        words.push(Word {
            text: std::mem::take(&mut prefix) + &text,
            start,
            end: ENCODER_FRAME_DURATION * last.frames.end.max(last.frames.start + 1) as u32,
            confidence: lexical_tokens.iter().map(|token| token.probability).sum::<f32>() / lexical_tokens.len() as f32,
            modality: Modality::Audio,
            ..Word::default()
        });
    }
    words
}
