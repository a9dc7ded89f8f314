//! Builds layers from named tensors.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tch::{Device, Kind, Tensor};

use super::layer::{BATCH_NORM_EPSILON, BatchNorm, Layer};
use crate::runtime::kernels::{Dense, Isa, Precision};
use crate::runtime::{Compute, to_channels_last};

/// Tensors by name, like a PyTorch state dict.
pub type TensorMap = BTreeMap<String, Tensor>;

/// The name prefix of tensors that only training uses. They are not saved in model files.
pub const TRAINING_ONLY_PREFIX: &str = "training.";

/// Whether the tensor `name` belongs to `layer` or to one of its sublayers.
pub fn is_in_layer(name: &str, layer: &str) -> bool {
    name.strip_prefix(layer).is_some_and(|rest| rest.starts_with('.'))
}

/// The suffixes of the tensors that replace a weight which is stored in int8.
const PACKED_SUFFIXES: [&str; 3] = ["packed", "scales", "sums"];

/// Quantises the `[outputs, inputs]` tensor `name`, into tensors that [`Parameters`] loads without copying.
pub(crate) fn pack_linear(name: &str, weight: &Tensor, isa: Isa) -> impl Iterator<Item = (String, Tensor)> {
    let parts = Dense::new(isa, Precision::Int8, weight, None).export_packed();
    PACKED_SUFFIXES.into_iter().map(move |suffix| format!("{name}.{suffix}")).zip(parts)
}

/// The tensors that layers are loaded from. Each is validated against the shape that its layer expects.
pub struct Parameters {
    pub tensors: TensorMap,
    pub compute: Compute,
    is_training: bool,
    should_create_missing: bool,
    /// Names or name prefixes of the layers that training does not update.
    pub frozen_layers: Vec<String>,
    /// Whether the running statistics of every BatchNorm are frozen.
    pub has_frozen_statistics: bool,
}

impl Parameters {
    /// For inference: BatchNorm is folded into the weights, which are converted to `compute`'s precision.
    pub fn for_inference(tensors: &TensorMap, compute: Compute) -> Self {
        let tensors = tensors.iter().map(|(name, tensor)| (name.clone(), tensor.detach())).collect();
        Self {
            tensors,
            compute,
            is_training: false,
            should_create_missing: false,
            frozen_layers: Vec::new(),
            has_frozen_statistics: false,
        }
    }

    /// For training: fp32 copies of `tensors` or, if it is `None`, tensors initialised by libtorch's generator.
    pub fn for_training(tensors: Option<TensorMap>, compute: Compute) -> Self {
        Self {
            should_create_missing: tensors.is_none(),
            tensors: tensors.unwrap_or_default(),
            compute,
            is_training: true,
            frozen_layers: Vec::new(),
            has_frozen_statistics: false,
        }
    }

    fn load_tensor(
        &mut self,
        name: String,
        shape: &[i64],
        requires_grad: bool,
        initialise: impl Fn(Tensor) -> Tensor,
    ) -> Result<Tensor> {
        if (self.should_create_missing || name.starts_with(TRAINING_ONLY_PREFIX)) && !self.tensors.contains_key(&name) {
            self.tensors.insert(name.clone(), initialise(Tensor::zeros(shape, (Kind::Float, Device::Cpu))));
        }
        let requires_grad = requires_grad && self.is_trainable(&name);
        // Inference removes the tensor from the map, so that a large model is never held in two precisions.
        let stored = self.tensors.remove(&name).with_context(|| format!("tensor {name} is missing"))?;
        ensure!(stored.size() == shape, "tensor {name} has shape {:?}, expected {shape:?}", stored.size());
        let tensor = stored.detach().to_kind(Kind::Float).to_device(self.compute.device);
        if !self.is_training {
            return Ok(tensor);
        }
        Ok(self.tensors.entry(name).or_insert(tensor.copy().set_requires_grad(requires_grad)).shallow_clone())
    }

    fn is_trainable(&self, name: &str) -> bool {
        self.is_training && !self.frozen_layers.iter().any(|layer| is_in_layer(name, layer))
    }

    /// Loads a tensor that stays in fp32. A newly created one is filled with `initial_value`.
    pub(super) fn load_fp32_tensor(&mut self, name: &str, shape: &[i64], initial_value: f64) -> Result<Tensor> {
        self.load_tensor(name.to_owned(), shape, true, |zeros| zeros + initial_value)
    }

    fn load_weight(&mut self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let fan_in: i64 = shape[1..].iter().product();
        self.load_tensor(format!("{name}.weight"), shape, true, |zeros| zeros.randn_like() / (fan_in as f64).sqrt())
    }

    /// Returns the int8 layer `name`, if [`pack_linear`] has replaced its weight.
    fn take_packed_layer(&mut self, name: &str, shape: &[i64]) -> Result<Option<Layer>> {
        let parts = PACKED_SUFFIXES.map(|suffix| self.tensors.remove(&format!("{name}.weight.{suffix}")));
        let ([Some(packed), Some(scales), Some(sums)], Some(isa)) = (parts, Isa::list_supported().next()) else {
            return Ok(None);
        };
        let bias = self.tensors.remove(&format!("{name}.bias"));
        let dense =
            Dense::from_packed(isa, [shape[0], shape[1]].map(|length| length as usize), [packed, scales, sums], bias);
        Ok(Some(Layer::Int8 {
            dense: dense.with_context(|| format!("packed tensor {name} does not match the shape {shape:?}"))?,
            kernel_size: 1,
        }))
    }

    /// Loads a linear or convolutional layer with a weight of `shape` and a bias.
    pub(super) fn load_layer(&mut self, name: &str, shape: &[i64]) -> Result<Layer> {
        if let Some(layer) = self.take_packed_layer(name, shape)? {
            return Ok(layer);
        }
        let weight = self.load_weight(name, shape)?;
        let bias = self.load_tensor(format!("{name}.bias"), &shape[..1], true, |zeros| zeros)?;
        Ok(self.create_layer(weight, Some(bias)))
    }

    /// Loads an auxiliary linear layer, or returns `None` for inference.
    pub(crate) fn load_training_layer(&mut self, name: &str, shape: &[i64]) -> Result<Option<Layer>> {
        self.is_training.then(|| self.load_layer(&format!("{TRAINING_ONLY_PREFIX}{name}"), shape)).transpose()
    }

    pub(super) fn load_layer_without_bias(&mut self, name: &str, shape: &[i64]) -> Result<Layer> {
        if let Some(layer) = self.take_packed_layer(name, shape)? {
            return Ok(layer);
        }
        let weight = self.load_weight(name, shape)?;
        Ok(self.create_layer(weight, None))
    }

    /// Loads a linear or convolutional layer with a weight of `shape`, followed by BatchNorm.
    pub(super) fn load_layer_with_batch_norm(&mut self, name: &str, shape: &[i64]) -> Result<Layer> {
        let (weight, norm) = (self.load_weight(name, shape)?, self.load_batch_norm(name, shape[0])?);
        if self.is_training {
            return Ok(Layer::Float { weight, bias: None, norm: Some(norm) });
        }
        let gain = norm.weight / (norm.running_variance + BATCH_NORM_EPSILON).sqrt();
        let folded = (weight.flatten(1, -1) * gain.unsqueeze(1)).reshape(shape);
        Ok(self.create_layer(folded, Some(norm.bias - norm.running_mean * gain)))
    }

    pub(super) fn load_batch_norm(&mut self, name: &str, channels: i64) -> Result<BatchNorm> {
        let is_training = self.is_trainable(&format!("{name}.norm")) && !self.has_frozen_statistics;
        let mut load_part = |suffix, requires_grad, initial_value: f64| {
            self.load_tensor(format!("{name}.norm.{suffix}"), &[channels], requires_grad, |zeros| zeros + initial_value)
        };
        Ok(BatchNorm {
            weight: load_part("weight", true, 1.0)?,
            bias: load_part("bias", true, 0.0)?,
            running_mean: load_part("running_mean", false, 0.0)?,
            running_variance: load_part("running_var", false, 1.0)?,
            is_training,
        })
    }

    fn create_layer(&self, weight: Tensor, bias: Option<Tensor>) -> Layer {
        if self.is_training {
            return Layer::Float { weight, bias, norm: None };
        }
        if let Some(isa) = self.compute.get_isa() {
            return Layer::Int8 {
                kernel_size: weight.size()[weight.dim() - 1] as usize,
                dense: Dense::new(isa, Precision::Int8, &weight, bias.as_ref()),
            };
        }
        let weight = if weight.dim() >= 4 { to_channels_last(&weight) } else { weight };
        Layer::Float {
            weight: self.compute.to_device(&weight),
            bias: bias.map(|bias| self.compute.to_device(&bias)),
            norm: None,
        }
    }
}
