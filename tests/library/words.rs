//! HP-ResNet, MS-TCN and the consensus, against the paper's equations.

use lipread::compute::Compute;
use lipread::nets::{Architecture, Consensus, Convolution, ForwardContext, Parameters, WordsConfig};
use lipread::reader::Engine;
use lipread::runtime::to_floats;
use lipread::train::recipe::Recipe;
use lipread::types::CropSpec;
use rand::RngExt;
use tch::Tensor;

use crate::reference_layers::{ConvolutionConfig, ReferenceModel, Volume, assert_matches_reference, log_softmax};
use crate::streaming::stream_log_probs;

const WINDOW: usize = 29;
const CONVOLUTIONS: [Convolution; 3] = [Convolution::Standard, Convolution::Pyramidal, Convolution::Hierarchical];

fn load_word_recipe(name_or_path: &str, modify: impl FnOnce(&mut WordsConfig)) -> Recipe {
    let mut recipe = Recipe::open(name_or_path).unwrap();
    let Architecture::Words(config) = &mut recipe.architecture else { panic!("{name_or_path} is not a word recipe") };
    modify(config);
    recipe
}

/// Creates a narrow network with random weights.
fn create_small_network(convolution: Convolution, consensus: Consensus) -> ReferenceModel {
    ReferenceModel::with_random_weights(&load_word_recipe("grid-words", |config| {
        (config.front_end.channels, config.front_end.convolution) = (4, convolution);
        (config.width, config.consensus) = (12, consensus);
    }))
}

fn apply_batch_norm(reference: &ReferenceModel, name: &str, x: &Volume) -> Volume {
    let [scale, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
        .map(|component| reference.get_tensor_values(&format!("{name}.norm.{component}")).unwrap());
    x.map(|[_, c, ..], value| (value - mean[c]) / (variance[c] + 1e-5).sqrt() * scale[c] + shift[c])
}

fn apply_conv_batch_norm(reference: &ReferenceModel, name: &str, x: &Volume, shape: ConvolutionConfig) -> Volume {
    apply_batch_norm(reference, name, &reference.convolve(name, x, shape))
}

fn create_square_shape(kernel: usize, stride: usize) -> ConvolutionConfig {
    ConvolutionConfig { kernel_size: [1, kernel, kernel], padding: [0, kernel / 2, kernel / 2], stride, dilation: 1 }
}

fn add_volumes(a: &Volume, b: &Volume) -> Volume {
    a.map(|index, value| value + b.get_value(index))
}

/// The paper's Figures 2 and 3.
fn apply_second_convolution(reference: &ReferenceModel, name: &str, x: &Volume, convolution: Convolution) -> Volume {
    let [frame_count, channels, height, width] = x.shape;
    let slice_channels = |k: usize| {
        Volume::new([frame_count, channels / 4, height, width], |[t, c, i, j]| {
            x.get_value([t, k * channels / 4 + c, i, j])
        })
    };
    let mut levels: Vec<Volume> = Vec::new();
    for (k, kernel) in [3, 5, 7, 9].into_iter().enumerate() {
        let input = match convolution {
            Convolution::Standard => return apply_conv_batch_norm(reference, name, x, create_square_shape(3, 1)),
            Convolution::Pyramidal => x.clone(),
            Convolution::Hierarchical if k == 0 => slice_channels(0),
            Convolution::Hierarchical => Volume::concatenate_channels(&[slice_channels(k), levels[k - 1].clone()]),
        };
        levels.push(reference.convolve(&format!("{name}.{k}"), &input, create_square_shape(kernel, 1)));
    }
    apply_batch_norm(reference, name, &Volume::concatenate_channels(&levels))
}

fn apply_front_end(reference: &ReferenceModel, clip: &[Vec<u8>], convolution: Convolution) -> Volume {
    let grey =
        Volume::new([clip.len(), 1, 48, 48], |[t, _, y, x]| (f64::from(clip[t][y * 48 + x]) / 255.0 - 0.421) / 0.165);
    let stem = ConvolutionConfig { kernel_size: [5, 7, 7], padding: [2, 3, 3], stride: 2, dilation: 1 };
    let mut x = apply_conv_batch_norm(reference, "stem", &grey, stem).relu().max_pool(3, 2, 1);
    for (block, stride) in [1, 1, 2, 1, 2, 1, 2, 1].into_iter().enumerate() {
        let first =
            apply_conv_batch_norm(reference, &format!("resnet.{block}.first"), &x, create_square_shape(3, stride))
                .relu();
        let second = apply_second_convolution(reference, &format!("resnet.{block}.second"), &first, convolution);
        let shortcut = if stride == 1 {
            x
        } else {
            apply_conv_batch_norm(reference, &format!("resnet.{block}.shortcut"), &x, create_square_shape(1, 2))
        };
        x = add_volumes(&second, &shortcut).relu();
    }
    let area = x.shape[2] * x.shape[3];
    Volume {
        shape: [x.shape[0], x.shape[1], 1, 1],
        values: x.values.chunks(area).map(|map| map.iter().sum::<f64>() / area as f64).collect(),
    }
}

fn apply_ms_tcn(reference: &ReferenceModel, window: &Volume) -> Volume {
    let mut x = window.clone();
    for (block, dilation) in [1, 2, 4, 8].into_iter().enumerate() {
        let stage = |stage: &str, x: &Volume| {
            Volume::concatenate_channels(&[3, 5, 7].map(|kernel| {
                let shape = ConvolutionConfig {
                    kernel_size: [kernel, 1, 1],
                    padding: [kernel / 2 * dilation, 0, 0],
                    stride: 1,
                    dilation,
                };
                apply_conv_batch_norm(reference, &format!("tcn.{block}.{stage}.{kernel}"), x, shape).relu()
            }))
        };
        let shortcut = reference.convolve(&format!("tcn.{block}.shortcut"), &x, ConvolutionConfig::LINEAR);
        x = add_volumes(&stage("second", &stage("first", &x)), &shortcut).relu();
    }
    x
}

/// Applies Equations 1 to 4 over all frames of `f3`. Returns the word log-probabilities and each head's weights.
fn apply_consensus(reference: &ReferenceModel, f3: &Volume, kind: Consensus) -> (Vec<f64>, Vec<f64>) {
    let frame_count = f3.shape[0];
    let sum_over_time = |term: &dyn Fn(usize) -> f64| (0..frame_count).map(term).sum::<f64>();
    let mut f4 = Volume::new([1, f3.shape[1], 1, 1], |[_, c, ..]| {
        sum_over_time(&|t| f3.get_value([t, c, 0, 0])) / frame_count as f64
    });
    let mut attention = Vec::new();
    if let Consensus::Attention { heads, head_width } = kind {
        let [q, k, v] = ["query", "key", "value"]
            .map(|name| reference.convolve(&format!("attention.{name}"), f3, ConvolutionConfig::LINEAR));
        let (d, mut concatenated) = (head_width as usize, Vec::new());
        for columns in (0..heads as usize).map(|n| n * d..(n + 1) * d) {
            let compute_dot_product = |s: usize| {
                columns
                    .clone()
                    .map(|c| sum_over_time(&|t| q.get_value([t, c, 0, 0]) * k.get_value([s, c, 0, 0])))
                    .sum::<f64>()
            };
            let scores: Vec<_> = (0..frame_count)
                .map(|s| (compute_dot_product(s) / (frame_count as f64 * (d as f64).sqrt())).exp())
                .collect();
            let a: Vec<_> = scores.iter().map(|score| score / scores.iter().sum::<f64>()).collect();
            concatenated.extend(columns.clone().map(|c| sum_over_time(&|t| a[t] * v.get_value([t, c, 0, 0]))));
            attention.extend(a);
        }
        f4 = add_volumes(
            &f4,
            &reference.convolve(
                "attention.mix",
                &Volume { shape: [1, concatenated.len(), 1, 1], values: concatenated },
                ConvolutionConfig::LINEAR,
            ),
        );
    }
    (log_softmax(&reference.convolve("output", &f4, ConvolutionConfig::LINEAR)).values, attention)
}

fn create_noise_clip(frame_count: usize) -> Vec<Vec<u8>> {
    let mut rng = crate::create_seeded_generators(1).next().unwrap();
    (0..frame_count).map(|_| (0..48 * 48).map(|_| rng.random()).collect()).collect()
}

#[test]
fn front_ends_match_the_reference_implementation() {
    let clip = create_noise_clip(6);
    for convolution in CONVOLUTIONS {
        let reference = create_small_network(convolution, Consensus::Average {});
        let metadata = &reference.0.metadata;
        let mut input = metadata.architecture.create_feature_extractor(metadata.crops[0]);
        clip.iter().for_each(|crop| input.push_bytes(crop));
        let network =
            metadata.build_network(&mut Parameters::for_inference(&reference.0.tensors, Compute::EXACT)).unwrap();
        let features = network
            .forward_front_end(0, input.take_features(Compute::EXACT), &mut ForwardContext::for_full_sequence(0.0))
            .unwrap();
        assert_matches_reference(
            &to_floats(&features),
            &apply_front_end(&reference, &clip, convolution).values,
            &format!("{convolution:?}"),
        );
    }
}

#[test]
fn ms_tcn_and_consensus_match_the_reference_with_and_without_boundaries() {
    let mut rng = crate::create_seeded_generators(1).next().unwrap();
    let features = Volume::new([WINDOW, 32, 1, 1], |_| rng.random_range(0.0..1.0));
    for kind in [Consensus::Average {}, Consensus::Attention { heads: 8, head_width: 4 }] {
        let reference = create_small_network(Convolution::Standard, kind);
        let network = reference
            .0
            .metadata
            .build_network(&mut Parameters::for_inference(&reference.0.tensors, Compute::EXACT))
            .unwrap();
        let (head, f3) = (network.back_end.get_window_classifier().unwrap(), apply_ms_tcn(&reference, &features));
        let window = Tensor::from_slice(&features.values).to_kind(tch::Kind::Float).view([1, WINDOW as i64, -1]);
        let x = head.encode_windows(&window, &ForwardContext::for_full_sequence(0.0));
        assert_matches_reference(&to_floats(&x), &f3.values, "the MS-TCN");
        for word in [0..WINDOW, 9..20] {
            let mask: Vec<_> = (0..WINDOW).map(|frame| f32::from(word.contains(&frame))).collect();
            let actual =
                head.classify(&x, (word.len() < WINDOW).then(|| Tensor::from_slice(&mask).unsqueeze(0)).as_ref());
            let word_features =
                Volume::new([word.len(), 12, 1, 1], |[t, c, ..]| f3.get_value([word.start + t, c, 0, 0]));
            let (log_probs, attention) = apply_consensus(&reference, &word_features, kind);
            assert_matches_reference(&to_floats(&actual.log_probs), &log_probs, &format!("{kind:?} over {word:?}"));
            let actual =
                actual.attention.map(|weights| to_floats(&weights.narrow(2, word.start as i64, word.len() as i64)));
            match actual {
                Some(actual) => assert_matches_reference(&actual, &attention, "attention weights"),
                None => assert!(attention.is_empty(), "{kind:?} has no attention weights"),
            }
        }
    }
}

#[test]
fn streaming_classifies_the_window_centred_on_each_frame() {
    let (clip, kind) = (create_noise_clip(33), Consensus::Attention { heads: 2, head_width: 4 });
    let reference = create_small_network(Convolution::Hierarchical, kind);
    let features = apply_front_end(&reference, &clip, Convolution::Hierarchical);
    let extract_window = |centre: usize| {
        let frame = |t: usize| (centre + t).wrapping_sub(WINDOW / 2);
        Volume::new([WINDOW, 32, 1, 1], |[t, c, ..]| features.get([frame(t), c, 0, 0]).unwrap_or(0.0))
    };
    let expected: Vec<_> = (0..clip.len())
        .flat_map(|centre| apply_consensus(&reference, &apply_ms_tcn(&reference, &extract_window(centre)), kind).0)
        .collect();
    let engine = Engine::new(&reference.0, Compute::EXACT).unwrap();
    assert_eq!(engine.crops.iter().map(CropSpec::get_byte_count).sum::<usize>(), 48 * 48);
    assert_matches_reference(&stream_log_probs(&engine, &clip, || true), &expected, "the stream");
}

#[test]
fn the_full_size_baseline_has_36_36_million_parameters() {
    let baseline =
        load_word_recipe(support::get_repository_root().join("models/lrw.toml").to_str().unwrap(), |config| {
            (config.front_end.convolution, config.consensus) = (Convolution::Standard, Consensus::Average {});
        });
    let words: Vec<_> = (0..500).map(|index| format!("word{index}")).collect();
    let (metadata, mut parameters) =
        (baseline.describe_model(words.iter().map(String::as_str)), Parameters::for_training(None, Compute::EXACT));
    metadata.build_network(&mut parameters).unwrap();
    let parameter_count = lipread::model::Model::from_trained_tensors(metadata, &parameters.tensors).parameter_count();
    assert_eq!((parameter_count as f64 / 1e4).round(), 3636.0, "{parameter_count}");
}
