//! Reference implementations of the layers: naive loops in double precision, independent of libtorch.

use lipread::compute::Compute;
use lipread::model::Model;
use lipread::nets::Parameters;
use lipread::runtime::to_floats;
use lipread::train::recipe::Recipe;

/// A `[frames, channels, height, width]` array.
#[derive(Clone)]
pub struct Volume {
    pub shape: [usize; 4],
    pub values: Vec<f64>,
}

fn iterate_indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let index = move |flat_index: usize| {
        std::array::from_fn(|axis| flat_index / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    };
    (0..shape.iter().product()).map(index)
}

impl Volume {
    pub fn new(shape: [usize; 4], value: impl FnMut([usize; 4]) -> f64) -> Self {
        Self { shape, values: iterate_indices(shape).map(value).collect() }
    }

    /// Returns `None` if `index` is out of bounds.
    pub fn get(&self, index: [usize; 4]) -> Option<f64> {
        let is_inside = index.iter().zip(self.shape).all(|(&position, length)| position < length);
        is_inside.then(|| {
            self.values[index.iter().zip(self.shape).fold(0, |flat, (position, length)| flat * length + position)]
        })
    }

    pub fn get_value(&self, index: [usize; 4]) -> f64 {
        self.get(index).unwrap()
    }

    pub fn map(&self, transform: impl Fn([usize; 4], f64) -> f64) -> Self {
        Self::new(self.shape, |index| transform(index, self.get_value(index)))
    }

    pub fn relu(&self) -> Self {
        // Unlike `f64::max`, this propagates NaN.
        self.map(|_, value| if value < 0.0 { 0.0 } else { value })
    }

    pub fn concatenate_channels(parts: &[Self]) -> Self {
        let channels: Vec<_> = parts.iter().flat_map(|part| (0..part.shape[1]).map(move |c| (part, c))).collect();
        let [frames, _, height, width] = parts[0].shape;
        Self::new([frames, channels.len(), height, width], |[t, c, y, x]| {
            channels[c].0.get_value([t, channels[c].1, y, x])
        })
    }

    pub fn max_pool(&self, kernel_size: usize, stride: usize, padding: usize) -> Self {
        let [frames, channels, height, width] = self.shape;
        let [height, width] = [height, width].map(|length| (length + 2 * padding - kernel_size) / stride + 1);
        Self::new([frames, channels, height, width], |[t, c, y, x]| {
            let source = |position: usize, offset| usize::wrapping_sub(position * stride + offset, padding);
            iterate_indices([kernel_size; 2])
                .filter_map(|[i, j]| self.get([t, c, source(y, i), source(x, j)]))
                .fold(f64::MIN, |max, value| if value > max || value.is_nan() { value } else { max })
        })
    }
}

/// `kernel_size` and `padding` are `[frames, rows, columns]`. `stride` is spatial and `dilation` is temporal.
#[derive(Clone, Copy)]
pub struct ConvolutionConfig {
    pub kernel_size: [usize; 3],
    pub padding: [usize; 3],
    pub stride: usize,
    pub dilation: usize,
}

impl ConvolutionConfig {
    pub const LINEAR: Self = Self { kernel_size: [1; 3], padding: [0; 3], stride: 1, dilation: 1 };
}

/// A model with random weights, biases and BatchNorm statistics.
pub struct ReferenceModel(pub Model);

impl ReferenceModel {
    pub fn with_random_weights(recipe: &Recipe) -> Self {
        let metadata = recipe.describe_model([]);
        let mut parameters = Parameters::for_training(None, Compute::EXACT);
        metadata.build_network(&mut parameters).unwrap();
        let mut rng = crate::create_seeded_generators(1).next().unwrap();
        let mut randomise = |(name, tensor): (String, tch::Tensor)| {
            let bound = if tensor.dim() > 1 { (4.0 / tensor.get(0).numel() as f32).sqrt() } else { 0.3 };
            let values: Vec<f32> =
                (0..tensor.numel()).map(|_| rand::RngExt::random_range(&mut rng, -bound..bound)).collect();
            let values = tch::Tensor::from_slice(&values).view_as(&tensor);
            (name, if tensor.dim() > 1 { values } else { values + tensor.detach() })
        };
        Self(Model { metadata, tensors: parameters.tensors.into_iter().map(&mut randomise).collect() })
    }

    pub fn get_tensor_values(&self, name: &str) -> Option<Vec<f64>> {
        Some(to_floats(self.0.tensors.get(name)?).into_iter().map(f64::from).collect())
    }

    /// Applies the layer `name` with zero padding, including its bias if it has one.
    pub fn convolve(
        &self,
        name: &str,
        input: &Volume,
        ConvolutionConfig { kernel_size, padding, stride, dilation }: ConvolutionConfig,
    ) -> Volume {
        let (weight, bias) = (
            self.get_tensor_values(&format!("{name}.weight")).expect(name),
            self.get_tensor_values(&format!("{name}.bias")),
        );
        let [frames, channels, height, width] = input.shape;
        let taps: Vec<_> = iterate_indices([channels, kernel_size[0], kernel_size[1], kernel_size[2]]).collect();
        let filters: Vec<_> = weight.chunks(taps.len()).collect();
        let [height, width] = [(height, 1), (width, 2)]
            .map(|(length, axis)| (length + 2 * padding[axis] - kernel_size[axis]) / stride + 1);
        Volume::new([frames, filters.len(), height, width], |[t, filter, y, x]| {
            let term = |(&[c, k, i, j], weight): (&[usize; 4], &f64)| {
                let [t, y, x] = [t + k * dilation, y * stride + i, x * stride + j];
                let index = [t.wrapping_sub(padding[0]), c, y.wrapping_sub(padding[1]), x.wrapping_sub(padding[2])];
                weight * input.get(index).unwrap_or(0.0)
            };
            taps.iter().zip(filters[filter]).map(term).sum::<f64>() + bias.as_ref().map_or(0.0, |bias| bias[filter])
        })
    }
}

/// Log-softmax over the channels of `[frames, channels, 1, 1]`.
pub fn log_softmax(scores: &Volume) -> Volume {
    scores.map(|[t, ..], score| {
        score - (0..scores.shape[1]).map(|c| scores.get_value([t, c, 0, 0]).exp()).sum::<f64>().ln()
    })
}

#[track_caller]
pub fn assert_matches_reference(actual: &[f32], expected: &[f64], label: &str) {
    let expected: Vec<_> = expected.iter().map(|&value| value as f32).collect();
    let error = support::numeric::max_abs_difference(actual, &expected);
    assert!(error < 1e-4, "{label} differs from the reference by {error}");
}
