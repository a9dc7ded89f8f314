//! Hotwords and language models in every CTC search, and non-streaming CTC decoding.

use std::collections::HashMap;
use std::sync::Arc;

use lipread::compute::Compute;
use lipread::decode::{
    BiasingConfig, BiasingScorer, DecodingConfig, Emissions, Grammar, LanguageModel, NgramState, ViterbiDecoder,
    search_joint,
};
use lipread::model::Description;
use lipread::nets::Parameters;
use lipread::train::recipe::Recipe;
use rand::RngExt;

use crate::reference_layers::ReferenceModel;
use crate::{assert_contains, create_seeded_generators};

const ARPA: &str = "header comment\n\n\\data\\\nngram 1=6\nngram 2=3\nngram 3=1\n\n\\1-grams:\n\
    -99\t<s>\t-0.1\n-2\t<unk>\n-0.6\tharry\t-0.5\n-0.6\tsugar\t-0.5\n-0.7\tkane\t-0.2\n-0.7\tcane\n\n\
    \\2-grams:\n-0.3\t<s> harry\t-0.4\n-0.05\tharry kane\n-0.05\tsugar cane\n\n\\3-grams:\n-0.02\t<s> harry kane\n\n\\end\\\n";

/// A conformer with five subword tokens, whose attention decoder outputs a uniform distribution.
fn create_model() -> ReferenceModel {
    let mut recipe =
        Recipe::open(support::get_repository_root().join("models/grid-conformer.toml").to_str().unwrap()).unwrap();
    recipe.vocabulary = "▁harry ▁sugar ▁k ▁c ane".into();
    let model = ReferenceModel::with_random_weights(&recipe);
    for name in ["decoder.output.weight", "decoder.output.bias"] {
        let _ = model.0.tensors[name].shallow_clone().zero_();
    }
    model
}

/// Emissions for `first_token`, then for a word with the probabilities 0.6 for "cane" and 0.39 for "kane".
fn create_emissions(metadata: &Description, first_token: &str) -> Emissions {
    let create_confident_frame = |token| vec![(token, 0.99)];
    let frames = [
        create_confident_frame(""),
        create_confident_frame(first_token),
        create_confident_frame(first_token),
        create_confident_frame(""),
        vec![("▁c", 0.6), ("▁k", 0.39)],
        create_confident_frame("ane"),
        create_confident_frame("ane"),
        create_confident_frame(""),
    ];
    let get_label = |token_id: usize| {
        if token_id == 0 { "" } else { metadata.vocabulary.get(token_id.wrapping_sub(2)).map_or("?", String::as_str) }
    };
    let to_log_probs = |frame: Vec<(&str, f32)>| {
        let get_probability =
            |token_id| frame.iter().find(|(token, _)| *token == get_label(token_id)).map_or(1e-5, |entry| entry.1);
        (0..metadata.output_count()).map(|token_id| get_probability(token_id).ln()).collect::<Vec<_>>()
    };
    Emissions { values: frames.into_iter().flat_map(to_log_probs).collect(), token_count: metadata.output_count() }
}

/// Returns the transcripts of the prefix beam, joint and Viterbi searches.
fn decode_with_each_search(first_token: &str, hotwords: &str, language_model: Option<&str>) -> [String; 3] {
    let ReferenceModel(model) = create_model();
    let (metadata, mut config) = (&model.metadata, BiasingConfig::default());
    config.set_hotwords(hotwords);
    config.language_model = language_model.map(|text| Arc::new(LanguageModel::parse(text).unwrap()));
    let scorer = BiasingScorer {
        config: config.into(),
        token_texts: (0..metadata.output_count()).map(|token_id| metadata.get_token_text(token_id)).collect(),
    };
    let emissions = create_emissions(metadata, first_token);

    let network = metadata.build_network(&mut Parameters::for_inference(&model.tensors, Compute::EXACT)).unwrap();
    let decoder_state = network
        .back_end
        .get_attention_decoder()
        .unwrap()
        .create_state(&tch::Tensor::zeros([1, 8, 96], tch::kind::FLOAT_CPU));
    let joint = search_joint(decoder_state, &emissions, &metadata.decoding, &scorer, 1).remove(0).tokens;
    let mut viterbi = ViterbiDecoder::new(
        Arc::new(Grammar::from_vocabulary_size(metadata.vocabulary.len())),
        &DecodingConfig::default(),
    );
    viterbi.scorer = scorer.clone();
    let mut streamed: Vec<_> = emissions.iter_frames().flat_map(|frame| viterbi.push(frame)).collect();
    streamed.extend(viterbi.finish());
    [emissions.search_prefix_beam(10, &scorer), joint, streamed.iter().map(|word| word.token).collect()].map(|tokens| {
        tokens
            .iter()
            .map(|token| &*metadata.vocabulary[token - 2])
            .collect::<String>()
            .replace('▁', " ")
            .trim()
            .to_owned()
    })
}

#[test]
fn hotword_changes_only_an_ambiguous_word() {
    assert_eq!(decode_with_each_search("▁harry", "", None), ["harry cane"; 3]);
    assert_eq!(decode_with_each_search("▁harry", "Bukayo Saka,\r\nKané", None), ["harry kane"; 3]);
    // Neither a hotword that only shares a prefix nor one with a low probability changes the result.
    assert_eq!(decode_with_each_search("▁harry", "Kanebo; sugar", None), ["harry cane"; 3]);
}

#[test]
fn language_model_disambiguates_by_the_previous_word() {
    assert_eq!(decode_with_each_search("▁harry", "", Some(ARPA)), ["harry kane"; 3]);
    assert_eq!(decode_with_each_search("▁sugar", "", Some(ARPA)), ["sugar cane"; 3]);
}

#[test]
fn ngram_back_off_is_independent_of_case_and_white_space() {
    for text in [ARPA.to_owned(), ARPA.to_uppercase().replace('\n', "\r\n\r\n").replace('\t', "  ")] {
        let model = LanguageModel::parse(&text).unwrap();
        for (sentence, expected) in [
            ("harry kane sugar", [-0.3, -0.02, -0.2 - 0.6]),
            ("harry cane harry", [-0.3, -0.4 - 0.5 - 0.7, -0.6]),
            ("sugar beet cane", [-0.1 - 0.6, -0.5 - 2.0, -0.7]),
        ] {
            let mut history = NgramState::default();
            for (word, expected) in sentence.split(' ').zip(expected) {
                let actual = model.score_word(&mut history, word) / std::f32::consts::LN_10;
                assert!((actual - expected).abs() < 1e-5, "{word} in {sentence}: {actual}");
            }
        }
    }
}

#[test]
fn invalid_language_model_is_rejected_with_the_cause() {
    for (text, cause) in [
        ("harry kane".to_owned(), "not an ARPA file"),
        (ARPA.replace("\\end\\", ""), "truncated"),
        (ARPA.replace("-0.05\tsugar cane", "-0.05\tsugar"), "expected a log-probability, 2 words"),
        (ARPA.replace("-0.6", "NaN"), "expected a log-probability"),
        (ARPA.replace("\\2-grams", "\\4-grams"), "expected the \\2-grams: section"),
    ] {
        assert_contains(LanguageModel::parse(&text).err().unwrap(), cause);
    }
}

#[test]
fn prefix_beam_and_forced_alignment_match_exhaustive_search() {
    const FRAME_COUNT: u32 = 6;
    for mut rng in create_seeded_generators(40) {
        let emissions =
            Emissions { values: (0..3 * FRAME_COUNT).map(|_| rng.random_range(-4.0..0.0)).collect(), token_count: 3 };
        let (mut totals, mut best_paths) = (HashMap::<_, f32>::new(), HashMap::<_, (f32, Vec<usize>)>::new());
        for path_index in 0..3usize.pow(FRAME_COUNT) {
            let path: Vec<_> = (0..FRAME_COUNT).map(|frame| path_index / 3usize.pow(frame) % 3).collect();
            let probability = emissions.iter_frames().zip(&path).map(|(frame, &token)| frame[token]).sum::<f32>().exp();
            let tokens: Vec<_> = path.chunk_by(|a, b| a == b).map(|run| run[0]).filter(|&token| token != 0).collect();
            *totals.entry(tokens.clone()).or_default() += probability;
            let best = best_paths.entry(tokens).or_default();
            *best = if probability > best.0 { (probability, path) } else { best.clone() };
        }
        let most_probable = totals.iter().max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0;
        assert_eq!(&emissions.search_prefix_beam(200, &BiasingScorer::default()), most_probable);
        for (tokens, (_, path)) in &best_paths {
            let spans = emissions.align_tokens(tokens).unwrap();
            let get_token_at =
                |frame| spans.iter().position(|span| span.contains(&frame)).map_or(0, |index| tokens[index]);
            assert_eq!(&(0..path.len()).map(get_token_at).collect::<Vec<_>>(), path);
        }
        assert_eq!(emissions.align_tokens(&[1; 4]), None);
    }
}
