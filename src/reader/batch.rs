//! Runs the forward passes of several streams as batches.

use indexmap::IndexMap;
use tch::{Device, Tensor};

use crate::nets::{ForwardContext, Frames, Network, NetworkOutput, StreamingState};
use crate::runtime::Compute;

/// One stream's input to a forward pass.
pub struct Request {
    /// One entry per crop, in host memory.
    pub inputs: Vec<Frames>,
    pub state: StreamingState,
    pub is_final: bool,
}

/// The output for the frames that a [`Request`] completed, and the stream's next state.
pub type Response = (Option<NetworkOutput>, StreamingState);

/// Batches the `requests` that have equal shapes, and returns their responses in order. Each
/// batch's output is copied from the device once.
pub fn run_batches(network: &Network, compute: Compute, requests: &[&Request]) -> Vec<Response> {
    let mut batches = IndexMap::<_, Vec<usize>>::new();
    for (index, Request { inputs, state, is_final }) in requests.iter().enumerate() {
        let key = (inputs[0].as_ref().map(Tensor::size), state.get_cache_lengths(), is_final);
        batches.entry(key).or_default().push(index);
    }
    let launch_batch = |indices: &Vec<usize>| {
        let batch: Vec<_> = indices.iter().map(|&index| requests[index]).collect();
        let upload_input = |crop_index: usize| {
            let frames: Option<Vec<_>> = batch.iter().map(|request| request.inputs[crop_index].as_ref()).collect();
            frames.map(|frames| compute.upload_batch(&frames))
        };
        let state = StreamingState::stack(&batch.iter().map(|request| &request.state).collect::<Vec<_>>());
        let mut context = ForwardContext::from_state(state, batch[0].is_final);
        (network.forward((0..batch[0].inputs.len()).map(upload_input).collect(), &mut context), context.into_state())
    };
    let launched: Vec<_> = batches.values().map(launch_batch).collect();
    let mut responses: Vec<_> = requests.iter().map(|_| Response::default()).collect();
    for (indices, (output, state)) in batches.values().zip(launched) {
        let output = output.map(|output| output.map(|tensor| tensor.to_device(Device::Cpu)));
        for ((&index, state), row) in indices.iter().zip(state.unstack(indices.len())).zip(0..) {
            responses[index] = (output.as_ref().map(|output| output.map(|tensor| tensor.narrow(0, row, 1))), state);
        }
    }
    responses
}
