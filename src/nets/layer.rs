//! A linear or convolutional layer that runs in libtorch or in the int8 kernels.

use tch::Tensor;

use crate::runtime::kernels::{ConvolutionAxis, Dense};
use crate::runtime::{check_interrupt, to_channels_last};

pub(super) const BATCH_NORM_EPSILON: f64 = 1e-5;
const BATCH_NORM_MOMENTUM: f64 = 0.03;

/// BatchNorm of `[N, C, ...]`.
pub struct BatchNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub running_mean: Tensor,
    pub running_variance: Tensor,
    pub is_training: bool,
}

impl BatchNorm {
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.batch_norm(
            Some(&self.weight),
            Some(&self.bias),
            Some(&self.running_mean),
            Some(&self.running_variance),
            self.is_training,
            BATCH_NORM_MOMENTUM,
            BATCH_NORM_EPSILON,
            true,
        )
    }
}

pub enum Layer {
    /// Computes in the input's dtype. `norm` is set only in training; inference folds it into the weight.
    Float { weight: Tensor, bias: Option<Tensor>, norm: Option<BatchNorm> },
    /// `kernel_size` is the length of the weight's last axis.
    Int8 { dense: Dense, kernel_size: usize },
}

impl Layer {
    /// `[..., inputs]` to `[..., outputs]`.
    pub fn apply_linear(&self, x: &Tensor) -> Tensor {
        let rows = x.flatten(0, -2);
        let forward_int8 = |dense: &Dense, _| {
            dense.forward(&rows.unsqueeze(1).unsqueeze(1), [ConvolutionAxis::POINTWISE; 2], None).flatten(1, -1)
        };
        self.dispatch_by_precision(x, forward_int8, |weight, bias| rows.linear(weight, bias))
            .unflatten(0, &x.size()[..x.dim() - 1])
    }

    /// Uses the weight as an embedding table: `[...]` indices to `[..., width]`.
    pub fn look_up_embeddings(&self, indices: &Tensor) -> Tensor {
        let Self::Float { weight, .. } = self else { unreachable!("a conformer is never quantised") };
        Tensor::embedding(weight, &indices.to_device(weight.device()), -1, false, false)
    }

    /// 3D convolution from `[streams, frames, H, W, C]` to `[streams * output frames, C, H, W]`.
    /// `stride` and `padding` are spatial; `x` must already include the temporal context.
    pub fn convolve_3d(&self, x: &Tensor, stride: i64, padding: i64) -> Tensor {
        let axes = [ConvolutionAxis::new(stride as usize, padding as usize); 2];
        self.dispatch_by_precision(
            x,
            |dense, _| dense.forward(x, axes, None).permute([0, 3, 1, 2]),
            |weight, bias| {
                let (weight, padding) = trim_kernel(weight, x.size()[2], stride, padding);
                if let [_, ..=3, frames, ..] = weight.size()[..] {
                    // At most 3 channels underuse the SIMD lanes, so frames are stacked as 2D input channels.
                    let stacked = x.unfold(1, frames, 1).flatten(0, 1).flatten(3, 4).contiguous().permute([0, 3, 1, 2]);
                    return stacked.conv2d(
                        &to_channels_last(&weight.flatten(1, 2)),
                        bias,
                        [stride; 2],
                        [padding; 2],
                        [1; 2],
                        1,
                    );
                }
                let maps = x.permute([0, 4, 1, 2, 3]).conv3d(
                    &weight,
                    bias,
                    [1, stride, stride],
                    [0, padding, padding],
                    [1; 3],
                    1,
                );
                maps.permute([0, 2, 3, 4, 1]).flatten(0, 1).permute([0, 3, 1, 2])
            },
        )
    }

    /// 2D convolution of square `[N, C, H, W]` maps, padded by half the kernel size.
    pub fn convolve_2d(&self, x: &Tensor, stride: i64) -> Tensor {
        let forward_int8 = |dense: &Dense, kernel_size: usize| {
            dense
                .forward(&x.permute([0, 2, 3, 1]), [ConvolutionAxis::new(stride as usize, kernel_size / 2); 2], None)
                .permute([0, 3, 1, 2])
        };
        self.dispatch_by_precision(x, forward_int8, |weight, bias| {
            let (weight, padding) = trim_kernel(weight, x.size()[2], stride, weight.size()[2] / 2);
            x.conv2d(&weight, bias, [stride; 2], [padding; 2], [1; 2], 1)
        })
    }

    /// Temporal convolution of `[N, frames, C]`, padded to preserve the frame count. A weight with
    /// one input channel makes it depthwise.
    pub fn convolve_1d(&self, x: &Tensor, dilation: i64) -> Tensor {
        let forward_int8 = |dense: &Dense, kernel_size: usize| {
            let time_axis = ConvolutionAxis {
                dilation: dilation as usize,
                ..ConvolutionAxis::new(1, kernel_size / 2 * dilation as usize)
            };
            dense.forward(&x.unsqueeze(1), [ConvolutionAxis::POINTWISE, time_axis], None).permute([0, 3, 1, 2])
        };
        let y = self.dispatch_by_precision(x, forward_int8, |weight, bias| {
            let (groups, padding) = (x.size()[2] / weight.size()[1], [0, weight.size()[3] / 2 * dilation]);
            x.unsqueeze(1).permute([0, 3, 1, 2]).conv2d(
                &to_channels_last(weight),
                bias,
                [1; 2],
                padding,
                [1, dilation],
                groups,
            )
        });
        y.permute([0, 2, 3, 1]).squeeze_dim(1)
    }

    fn dispatch_by_precision(
        &self,
        x: &Tensor,
        forward_int8: impl Fn(&Dense, usize) -> Tensor,
        forward_float: impl Fn(&Tensor, Option<Tensor>) -> Tensor,
    ) -> Tensor {
        check_interrupt();
        match self {
            Self::Int8 { dense, kernel_size } => forward_int8(dense, *kernel_size),
            Self::Float { weight, bias, norm } => {
                let y = forward_float(&weight.to_kind(x.kind()), bias.as_ref().map(|bias| bias.to_kind(x.kind())));
                norm.as_ref().map_or_else(|| y.shallow_clone(), |norm| norm.forward(&y))
            }
        }
    }
}

/// Returns the kernel and padding without the outer taps that overlap only padding on a map of `map_size`.
/// Those taps waste time, and oneDNN's bf16 gradient writes out of bounds for them.
fn trim_kernel(weight: &Tensor, map_size: i64, stride: i64, padding: i64) -> (Tensor, i64) {
    let kernel_size = weight.size()[weight.dim() - 1];
    let last_start = (map_size + 2 * padding - kernel_size) / stride * stride;
    let trimmed_count = (padding - last_start).min(kernel_size - padding - map_size).max(0);
    let trim_axis = |weight: &Tensor, axis| weight.narrow(axis, trimmed_count, kernel_size - 2 * trimmed_count);
    (to_channels_last(&trim_axis(&trim_axis(weight, -1), -2)), padding - trimmed_count)
}
