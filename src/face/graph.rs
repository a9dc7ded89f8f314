//! Executes a graph that `scripts/convert_face_models.py` exported.

use anyhow::{Context, Result};
use serde::Deserialize;
use tch::{Device, Kind, Tensor};

use crate::model::tensor_file;
use crate::runtime::batcher::Batcher;
use crate::runtime::kernels::{ConvolutionAxis, Dense, Depthwise, Isa, Precision, max_pool};
use crate::runtime::{Compute, default_to_one_thread, to_channels_last, to_floats};

/// The side of every network's square input.
pub const INPUT_SIDE: usize = 192;

#[derive(Deserialize)]
struct GraphDescription {
    steps: Vec<Step>,
    outputs: Vec<usize>,
}

/// Value 0 is the input image, and step n produces value n + 1.
#[derive(Deserialize)]
struct Step {
    input: usize,
    #[serde(flatten)]
    op: Op,
    #[serde(skip)]
    weight: Tensor,
    #[serde(skip)]
    bias: Option<Tensor>,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
enum Op {
    Conv {
        stride: i64,
        same: bool,
    },
    Relu,
    Prelu,
    Add {
        other: usize,
    },
    Pad {
        channels: i64,
    },
    /// Pads each spatial edge with one pixel of zeros.
    #[serde(rename = "border")]
    ZeroPad,
    MaxPool,
    /// Bilinear upsampling by a factor of 2.
    #[serde(rename = "double")]
    Upsample,
    /// Rearranges the channels of each position into a 2x2 block.
    #[serde(rename = "spread")]
    DepthToSpace,
    /// A convolution fused with the residual addition and the activation that follow it.
    #[serde(skip)]
    Dense {
        dense: Box<Dense>,
        axis: ConvolutionAxis,
        residual: Option<usize>,
    },
    #[serde(skip)]
    Depthwise {
        depthwise: Depthwise,
        axis: ConvolutionAxis,
    },
    /// A step that has been fused into a later one.
    #[serde(skip)]
    Fused,
}

impl Step {
    fn iter_inputs(&self) -> impl Iterator<Item = usize> + use<> {
        match self.op {
            Op::Fused => [None, None],
            Op::Add { other } | Op::Dense { residual: Some(other), .. } => [Some(self.input), Some(other)],
            _ => [Some(self.input), None],
        }
        .into_iter()
        .flatten()
    }
}

pub struct Graph {
    steps: Vec<Step>,
    outputs: Vec<usize>,
    /// For each value, the index of the last step that consumes it.
    last_use: Vec<usize>,
    compute: Compute,
    batcher: Batcher<Tensor, Vec<Vec<f32>>>,
}

// SAFETY: the weights are never written after loading, and libtorch allows concurrent reads.
unsafe impl Sync for Graph {}

impl Graph {
    pub fn load(mut bytes: &[u8], compute: Compute) -> Result<Self> {
        let (description, header) = tensor_file::read_metadata(&mut bytes)?;
        let tensors = tensor_file::read_tensors(bytes, &header)?;
        let GraphDescription { mut steps, outputs } =
            serde_json::from_str(&description).context("invalid graph description in the face network")?;
        for (index, step) in steps.iter_mut().enumerate() {
            let load_tensor = |name| tensors.get(&format!("{index}.{name}")).map(|tensor| compute.to_device(tensor));
            if let Some(weight) = load_tensor("weight") {
                step.weight = if weight.dim() == 4 { to_channels_last(&weight) } else { weight };
            }
            step.bias = load_tensor("bias");
        }
        compute.get_isa().inspect(|&isa| fuse_kernels(&mut steps, isa));
        let mut last_use = vec![usize::MAX; steps.len() + 1];
        steps.iter().enumerate().for_each(|(index, step)| step.iter_inputs().for_each(|value| last_use[value] = index));
        Ok(Self { steps, outputs, last_use, compute, batcher: Batcher::default() })
    }

    /// Returns each output flattened, in channels-last order.
    pub fn infer_image(&self, pixels: &[[f32; 3]]) -> Vec<Vec<f32>> {
        default_to_one_thread();
        let side = INPUT_SIDE as i64;
        let image = Tensor::from_slice(pixels.as_flattened()).view([1, side, side, 3]).to_kind(self.compute.kind);
        match self.compute.uses_batching {
            true => self.batcher.submit(image, |images| self.infer_batch(images)),
            false => self.infer_batch(&[image]).remove(0),
        }
    }

    fn infer_batch(&self, images: &[Tensor]) -> Vec<Vec<Vec<f32>>> {
        // cuDNN planning is slow for each new batch size, so batches are padded to a power of two.
        let padded: Vec<_> = images.iter().cycle().take(images.len().next_power_of_two()).collect();
        let mut values = vec![self.compute.upload_batch(&padded).permute([0, 3, 1, 2])];
        let to_nhwc = |x: &Tensor| x.permute([0, 2, 3, 1]);
        for (index, step) in self.steps.iter().enumerate() {
            // A value is overwritten or freed at its last use, to keep the working set in the CPU cache.
            let is_last_use = self.last_use[step.input] == index;
            let mut x = values[step.input].shallow_clone();
            let y = match step.op {
                Op::Dense { ref dense, axis, residual } => dense
                    .forward(&to_nhwc(&x), [axis; 2], residual.map(|residual| to_nhwc(&values[residual])).as_ref())
                    .permute([0, 3, 1, 2]),
                Op::Depthwise { ref depthwise, axis } => {
                    depthwise.forward(&to_nhwc(&x), [axis; 2]).permute([0, 3, 1, 2])
                }
                Op::Fused => Tensor::new(),
                Op::Conv { stride, same } => apply_convolution(&x, step, compute_axis(step, stride, same)),
                Op::Relu if is_last_use => x.relu_(),
                Op::Relu => x.relu(),
                Op::Prelu => x.prelu(&step.weight),
                Op::Add { other } if is_last_use => x.g_add_(&values[other]),
                Op::Add { other } => x + &values[other],
                Op::Pad { channels } => x.constant_pad_nd([0, 0, 0, 0, 0, channels]),
                Op::ZeroPad => x.constant_pad_nd([1; 4]),
                Op::DepthToSpace => x.unflatten(1, [4, -1]).transpose(1, 2).flatten(1, 2).pixel_shuffle(2),
                Op::MaxPool => max_pool(&x, 2, 2, 0),
                Op::Upsample => x.upsample_bilinear2d([x.size()[2] * 2, x.size()[3] * 2], false, None, None),
            };
            step.iter_inputs()
                .filter(|&value| self.last_use[value] == index)
                .for_each(|value| values[value] = Tensor::new());
            values.push(y);
        }
        let copy_to_cpu = |&output: &usize| to_nhwc(&values[output]).to_kind(Kind::Float).to_device(Device::Cpu);
        let outputs: Vec<_> = self.outputs.iter().map(copy_to_cpu).collect();
        (0..images.len())
            .map(|image| outputs.iter().map(|output| to_floats(&output.get(image as i64))).collect())
            .collect()
    }
}

fn compute_axis(step: &Step, stride: i64, same: bool) -> ConvolutionAxis {
    // TensorFlow's SAME puts an odd pixel of padding on the right and at the bottom.
    let padding = if same { (step.weight.size()[2] - stride).max(0) as usize } else { 0 };
    ConvolutionAxis { padding: [padding / 2, padding.div_ceil(2)], ..ConvolutionAxis::new(stride as usize, 0) }
}

fn apply_convolution(
    x: &Tensor,
    step: &Step,
    ConvolutionAxis { stride, padding: [before, after], .. }: ConvolutionAxis,
) -> Tensor {
    let groups = x.size()[1] / step.weight.size()[1];
    let x = if after > before { &x.constant_pad_nd([0, 1, 0, 1]) } else { x };
    x.conv2d(&step.weight, step.bias.as_ref(), [stride as i64; 2], [before as i64; 2], [1; 2], groups)
}

/// Replaces convolutions with CPU kernels, and fuses the adjacent padding, additions and activations into them.
fn fuse_kernels(steps: &mut [Step], isa: Isa) {
    let mut consumer_counts = vec![0; steps.len() + 1];
    steps.iter().flat_map(Step::iter_inputs).for_each(|value| consumer_counts[value] += 1);
    for index in 0..steps.len() {
        let (earlier, [step, ..]) = steps.split_at_mut(index) else { return };
        // Fuses the step that produces `value`, if that has one consumer and satisfies `predicate`.
        let mut fuse_producer = |value: usize, predicate: fn(&Op) -> bool| {
            let producer = earlier
                .get_mut(value.wrapping_sub(1))
                .filter(|producer| consumer_counts[value] == 1 && predicate(&producer.op))?;
            Some((producer.input, std::mem::replace(&mut producer.op, Op::Fused)))
        };
        let is_unfused = |op: &Op| matches!(op, Op::Dense { dense, residual: None, .. } if !dense.has_prelu());
        match step.op {
            Op::Conv { stride, same } => {
                let mut axis = compute_axis(step, stride, same);
                if let Some((input, _)) = fuse_producer(step.input, |op| matches!(op, Op::ZeroPad)) {
                    (step.input, axis.padding) = (input, axis.padding.map(|padding| padding + 1));
                }
                let weight = std::mem::take(&mut step.weight);
                step.op = match (&weight.size()[1..], &step.bias) {
                    ([1, 3, 3], Some(bias)) => Op::Depthwise { depthwise: Depthwise::new(isa, &weight, bias), axis },
                    (_, bias) => Op::Dense {
                        dense: Box::new(Dense::new(isa, Precision::Float, &weight, bias.as_ref())),
                        axis,
                        residual: None,
                    },
                };
            }
            Op::Add { other } => {
                let mut operand_orders = [(other, step.input), (step.input, other)].into_iter();
                if let Some(((input, Op::Dense { dense, axis, .. }), residual)) =
                    operand_orders.find_map(|(operand, residual)| Some((fuse_producer(operand, is_unfused)?, residual)))
                {
                    let residual = fuse_producer(residual, |op| matches!(op, Op::Pad { .. }))
                        .map_or(residual, |(unpadded, _)| unpadded);
                    (step.input, step.op) = (input, Op::Dense { dense, axis, residual: Some(residual) });
                }
            }
            Op::Relu | Op::Prelu => {
                if let Some((input, Op::Dense { dense, axis, residual })) =
                    fuse_producer(step.input, |op| matches!(op, Op::Dense { dense, .. } if !dense.has_prelu()))
                {
                    let prelu_weights = if step.weight.defined() { &step.weight } else { &Tensor::from(0f32) };
                    (step.input, step.op) =
                        (input, Op::Dense { dense: Box::new(dense.with_prelu(prelu_weights)), axis, residual });
                }
            }
            _ => {}
        }
    }
}
