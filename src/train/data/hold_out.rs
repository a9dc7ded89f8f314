//! Selects a validation set from the training clips.

use std::collections::HashMap;

use super::cache::CachedClip;

/// The default of `--hold-out`.
pub const DEFAULT_HOLD_OUT_FRACTION: f32 = 0.1;
/// A larger validation set would slow every epoch for little gain in precision.
const MAX_HELD_OUT_CLIPS: usize = 200;

/// Removes and returns `fraction` of the clips with speech. The selection depends on the transcripts and their
/// order, not on file paths. Clips that contain a word's only occurrence are selected last.
pub fn hold_out_clips(clips: &mut Vec<CachedClip>, fraction: f32) -> Vec<CachedClip> {
    let mut word_counts = HashMap::<&str, usize>::new();
    clips.iter().flat_map(|cached| &cached.clip.words).for_each(|word| *word_counts.entry(word).or_default() += 1);
    let mut indices: Vec<_> = (0..clips.len()).filter(|&index| !clips[index].clip.words.is_empty()).collect();
    let held_out_count = ((indices.len() as f32 * fraction).round() as usize)
        .min(MAX_HELD_OUT_CLIPS)
        .min(indices.len().saturating_sub(1));
    indices.sort_by_cached_key(|&index| {
        let words = &clips[index].clip.words;
        let singleton_count = words.iter().filter(|word| word_counts[word.as_str()] == 1).count();
        (singleton_count, xxhash_rust::xxh3::xxh3_64(format!("{index} {}", words.join(" ")).as_bytes()))
    });
    indices.truncate(held_out_count);
    let mut index = 0..;
    clips.extract_if(.., |_| index.next().is_some_and(|index| indices.contains(&index))).collect()
}
