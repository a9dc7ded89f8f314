//! Model initialisation: the vocabulary, the grammar and, with `--init`, the weights.

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use tch::{Kind, Tensor};

use super::grammar::extend_grammar;
use crate::decode::{FIRST_TEXT_TOKEN, UNKNOWN};
use crate::model::{Description, Model};
use crate::nets::{Parameters, TensorMap};
use crate::runtime::Compute;
use crate::tokenizer::TokenType;
use crate::train::data::CachedClip;
use crate::train::recipe::Recipe;

/// The maximum number of new tokens that are listed in the log.
const MAX_LOGGED_TOKENS: usize = 20;

/// Creates the metadata of the model to train. With `keeps_grammar`, the recipe's grammar is not extended.
pub fn create_metadata(
    recipe: &Recipe,
    initial_model: Option<&Model>,
    keeps_grammar: bool,
    clips: &[CachedClip],
) -> Result<Description> {
    let iter_sentences = || clips.iter().map(|cached| cached.clip.words.as_slice());
    let mut recipe = recipe.clone();
    // The grammar of a user's recipe is extended only when fine-tuning.
    let extends_grammar = !keeps_grammar && (recipe.is_bundled || initial_model.is_some());
    if extends_grammar && recipe.units == TokenType::Words && !recipe.decoding.grammar.is_empty() {
        let extended_grammar = extend_grammar(&recipe.decoding.grammar, iter_sentences(), initial_model.is_some());
        if extended_grammar.is_empty() {
            tracing::info!("the transcripts match no grammar, so the model will recognise its words in any order");
            recipe.decoding = Default::default();
        }
        recipe.decoding.grammar = extended_grammar;
    }
    let mut metadata = recipe.describe_model(iter_sentences().flatten().map(String::as_str));
    let needs_subword_vocabulary = recipe.units == TokenType::Pieces && recipe.vocabulary.is_empty();
    ensure!(
        initial_model.is_some() || !needs_subword_vocabulary,
        "units = \"pieces\" requires the recipe's vocabulary, or a model for --init"
    );
    if let Some(Model { metadata: initial, .. }) = initial_model {
        let is_compatible = metadata.architecture.can_initialize_from(&initial.architecture)
            && (&initial.crops, initial.frame_rate, initial.units)
                == (&metadata.crops, metadata.frame_rate, metadata.units);
        ensure!(
            is_compatible,
            "the architecture, crops, frame_rate or units of --init model \"{}\" differ from recipe \"{}\"",
            initial.name,
            recipe.name
        );
        let credit = &mut metadata.training.credit;
        if !credit.contains(&initial.training.credit) {
            let is_inherited = initial.training.credit.contains(credit.as_str());
            *credit =
                initial.training.credit.clone() + &if is_inherited { String::new() } else { format!("; {credit}") };
        }
        let required_tokens = metadata.vocabulary.iter().filter(|_| !needs_subword_vocabulary);
        let vocabulary: IndexSet<_> = initial.vocabulary.iter().chain(required_tokens).cloned().collect();
        metadata.vocabulary = vocabulary.into_iter().collect();
        if let new_tokens @ [_, ..] = &metadata.vocabulary[initial.vocabulary.len()..] {
            tracing::info!(
                "tokens added to the vocabulary ({}): {}",
                new_tokens.len(),
                new_tokens[..new_tokens.len().min(MAX_LOGGED_TOKENS)].join(" ")
            );
        }
    }
    metadata.validate().and(Ok(metadata))
}

/// Returns the weights of `initial_model`, with output rows for the tokens that `metadata` adds. New rows are
/// copies of the `UNKNOWN` row, which is how the initial network classified those words.
pub fn create_initial_weights(initial_model: &Model, metadata: &Description) -> Result<TensorMap> {
    let (old_output_count, new_output_count) = (initial_model.metadata.output_count(), metadata.output_count());
    let mut expected = Parameters::for_training(None, Compute::EXACT);
    if new_output_count > old_output_count {
        metadata.build_network(&mut expected)?;
    }
    let known_token_count = FIRST_TEXT_TOKEN + initial_model.metadata.vocabulary.len();
    let row_indices = (0..known_token_count)
        .chain(std::iter::repeat_n(UNKNOWN, new_output_count - old_output_count))
        .chain(known_token_count..old_output_count);
    let row_indices = Tensor::from_slice(&row_indices.map(|row| row as i64).collect::<Vec<_>>());
    let resize_tensor = |(name, tensor): (&String, &Tensor)| {
        let needs_resize = expected.tensors.get(name).is_some_and(|expected| expected.size() != tensor.size());
        let resized = needs_resize.then(|| tensor.to_kind(Kind::Float).index_select(0, &row_indices));
        (name.clone(), resized.unwrap_or_else(|| tensor.shallow_clone()))
    };
    Ok(initial_model.tensors.iter().map(resize_tensor).collect())
}
