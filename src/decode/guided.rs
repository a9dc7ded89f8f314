//! A transducer search that prefers the sentences of a lip model's grammar. It labels training data.
//!
//! A hypothesis either spells a whole sentence of the grammar, or follows the greedy tokens at a fixed penalty (a
//! filler model). So other speech is transcribed as usual. Scores are relative to the greedy token's.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::BLANK;
use super::math::find_argmax;
use super::transducer::{MAX_TOKENS_PER_FRAME, TimedToken, Transducer};
use crate::tokenizer::{SubwordVocabulary, WORD_START};

/// The number of hypotheses that are expanded at each frame.
const BEAM_WIDTH: usize = 4;
/// A hypothesis this many nats below another at the same or a later frame is pruned.
const BEAM_THRESHOLD: f32 = 11.0;
/// The penalty in nats for each token outside a sentence of the grammar.
const FILLER_PENALTY: f32 = 4.0;
/// The recognisers write a spoken English digit as a numeral.
const DIGIT_NAMES: [&str; 10] = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
/// The node outside any sentence.
const ROOT: usize = 0;

struct Edge {
    token: usize,
    target: usize,
    /// The index in `spellings` of the word that the edge completes.
    word: Option<usize>,
}

/// A grammar as an automaton over an audio model's tokens. A node is a prefix of a word in a slot.
pub struct TokenAutomaton {
    edges: Vec<Vec<Edge>>,
    /// Each word as single-character tokens, which is how the search outputs it.
    spellings: Vec<Vec<usize>>,
    is_punctuation: Vec<bool>,
}

impl TokenAutomaton {
    /// Compiles `patterns`, without the words that `vocabulary` cannot spell.
    pub fn new(patterns: &[String], vocabulary: &SubwordVocabulary) -> Self {
        let token_ids: HashMap<_, _> =
            (0..vocabulary.get_token_count()).map(|id| (vocabulary.get_text(id), id)).collect();
        let mut tokens_by_text = HashMap::<&str, Vec<usize>>::new();
        for (token, text) in vocabulary.token_texts.iter().enumerate() {
            let digit_name = text.text.parse().ok().and_then(|digit: usize| DIGIT_NAMES.get(digit));
            for text in digit_name.copied().into_iter().chain([text.text.as_str()]) {
                tokens_by_text.entry(text).or_default().push(token);
            }
        }
        // A node's key is its pattern, its slot and the prefix. Every pattern begins and ends at the root.
        let mut nodes = IndexSet::from([(0, 0, "")]);
        let (mut edges, mut spellings) = (IndexSet::new(), Vec::new());
        for (pattern_index, pattern) in patterns.iter().enumerate() {
            let slots: Vec<_> = pattern.split_whitespace().collect();
            let mut get_node = |slot: usize, prefix| match (slot % slots.len(), prefix) {
                (0, "") => ROOT,
                _ => nodes.insert_full((pattern_index, slot, prefix)).0,
            };
            for (slot, word) in
                slots.iter().enumerate().flat_map(|(slot, text)| text.split('|').map(move |word| (slot, word)))
            {
                let get_id = |character: char| token_ids.get(character.to_string().as_str()).copied();
                let Some(spelling) = [WORD_START].into_iter().chain(word.chars()).map(get_id).collect() else {
                    continue;
                };
                spellings.push(spelling);
                for (start, _) in word.char_indices() {
                    for end in (start + 1..=word.len()).filter(|&end| word.is_char_boundary(end)) {
                        let completed = (end == word.len()).then_some(spellings.len() - 1);
                        let source = get_node(slot, &word[..start]);
                        let target =
                            if completed.is_some() { get_node(slot + 1, "") } else { get_node(slot, &word[..end]) };
                        let tokens = tokens_by_text.get(&word[start..end]).into_iter().flatten();
                        let tokens = tokens.filter(|&&token| start == 0 || !vocabulary.token_texts[token].starts_word);
                        edges.extend(tokens.map(|&token| (source, token, target, completed)));
                    }
                }
            }
        }
        let mut automaton = Self {
            edges: nodes.iter().map(|_| Vec::new()).collect(),
            spellings,
            is_punctuation: vocabulary.token_texts.iter().map(|token| token.text.is_empty()).collect(),
        };
        edges
            .into_iter()
            .for_each(|(source, token, target, word)| automaton.edges[source].push(Edge { token, target, word }));
        automaton
    }

    /// Decodes `frame_count` frames. The tokens of a word from the grammar have the word's frames, and probability 1.
    /// Returns `None` if every hypothesis ends inside a sentence.
    pub fn search<T: Transducer>(&self, network: &T, frame_count: usize) -> Option<Vec<TimedToken>> {
        let mut beams: Vec<IndexMap<_, Hypothesis<T::State>>> = (0..=frame_count).map(|_| IndexMap::new()).collect();
        let prediction = Rc::new(Prediction { parent: None, token: BLANK, state: OnceCell::new() });
        beams[0]
            .insert((ROOT, BLANK), Hypothesis { score: 0.0, node: ROOT, word_start: None, prediction, output: None });
        for frame in 0..frame_count {
            let later_scores = beams[frame..].iter().flat_map(|beam| beam.values().map(|hypothesis| hypothesis.score));
            let best_score = later_scores.fold(f32::NEG_INFINITY, f32::max);
            // A token with duration 0 returns its hypothesis to this frame's beam, which allows further expansions.
            let (mut expansion_count, mut expansion_limit) = (0, BEAM_WIDTH);
            while expansion_count < expansion_limit.min(BEAM_WIDTH + MAX_TOKENS_PER_FRAME) {
                let beam = &mut beams[frame];
                let best_index = (0..beam.len()).max_by(|&a, &b| beam[a].score.total_cmp(&beam[b].score));
                let Some((_, parent)) = best_index.and_then(|index| beam.swap_remove_index(index)) else { break };
                if parent.score < best_score - BEAM_THRESHOLD {
                    break;
                }
                let children = self.expand_hypothesis(&parent, network, frame);
                expansion_count += 1;
                expansion_limit += usize::from(children.iter().any(|(next_frame, _)| *next_frame == frame));
                for (next_frame, child) in children {
                    let beam = &mut beams[next_frame.min(frame_count)];
                    let key = (child.node, child.prediction.token);
                    if beam.get(&key).is_none_or(|other| other.score < child.score) {
                        beam.insert(key, child);
                    }
                }
            }
        }
        let complete = beams[frame_count].values().filter(|hypothesis| hypothesis.node == ROOT);
        let last = complete.max_by(|a, b| a.score.total_cmp(&b.score))?.output.as_deref();
        let outputs: Vec<_> = std::iter::successors(last, |output| output.previous.as_deref()).collect();
        Some(outputs.into_iter().rev().flat_map(|output| output.tokens.clone()).collect())
    }

    /// Returns the successors of `parent`, each with its frame.
    fn expand_hypothesis<T: Transducer>(
        &self,
        parent: &Hypothesis<T::State>,
        network: &T,
        frame: usize,
    ) -> Vec<(usize, Hypothesis<T::State>)> {
        let (log_probs, duration) = network.compute_joint(frame, parent.prediction.get_state(network));
        let (greedy, end) = (find_argmax(&log_probs), frame + duration);
        let get_score = |token: usize| parent.score + log_probs[token] - log_probs[greedy];
        let append_output = |tokens| Some(Rc::new(Output { previous: parent.output.clone(), tokens }));
        let emit_token = |token: usize| Hypothesis {
            score: get_score(token),
            prediction: Rc::new(Prediction { parent: Some(parent.prediction.clone()), token, state: OnceCell::new() }),
            output: parent.output.clone(),
            ..*parent
        };
        let mut children = Vec::new();
        // Outside a sentence, skipping a token is not allowed: the model would then skip the following ones at no cost.
        if greedy == BLANK || parent.node != ROOT {
            let (prediction, output) = (parent.prediction.clone(), parent.output.clone());
            children
                .push((frame + duration.max(1), Hypothesis { score: get_score(BLANK), prediction, output, ..*parent }));
        }
        if greedy != BLANK && (parent.node == ROOT || self.is_punctuation[greedy]) {
            let mut child = emit_token(greedy);
            if parent.node == ROOT {
                let probability = log_probs[greedy].exp();
                child.output = append_output(vec![TimedToken { token: greedy, frames: frame..end, probability }]);
                child.score -= if self.is_punctuation[greedy] { 0.0 } else { FILLER_PENALTY };
            }
            children.push((end, child));
        }
        for edge in
            self.edges[parent.node].iter().filter(|edge| get_score(edge.token) > parent.score - 2.0 * BEAM_THRESHOLD)
        {
            let start = parent.word_start.unwrap_or(frame);
            let mut child = Hypothesis { node: edge.target, word_start: Some(start), ..emit_token(edge.token) };
            if let Some(word) = edge.word {
                let create_token = |&token: &usize| TimedToken { token, frames: start..end, probability: 1.0 };
                (child.word_start, child.output) =
                    (None, append_output(self.spellings[word].iter().map(create_token).collect()));
            }
            children.push((end, child));
        }
        children
    }
}

struct Hypothesis<State> {
    score: f32,
    node: usize,
    /// The first frame of the incomplete word.
    word_start: Option<usize>,
    prediction: Rc<Prediction<State>>,
    output: Option<Rc<Output>>,
}

/// The prediction network's state after `token`. It is computed on demand, since most hypotheses are pruned.
struct Prediction<State> {
    parent: Option<Rc<Self>>,
    token: usize,
    state: OnceCell<State>,
}

impl<State> Prediction<State> {
    fn get_state(&self, network: &impl Transducer<State = State>) -> &State {
        let predict =
            || network.predict_state(self.parent.as_ref().map(|parent| parent.get_state(network)), self.token);
        self.state.get_or_init(predict)
    }
}

/// The output tokens of a hypothesis, as a list that hypotheses share.
struct Output {
    previous: Option<Rc<Self>>,
    tokens: Vec<TimedToken>,
}
