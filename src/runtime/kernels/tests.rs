//! Compares the kernels with libtorch.

use rand::RngExt;
use rand_pcg::Pcg64;
use tch::Tensor;

use super::tensor_access::get_shape;
use super::*;

fn create_random_tensor(rng: &mut Pcg64, shape: &[usize]) -> Tensor {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.5)).collect();
    Tensor::from_slice(&values).reshape(shape.iter().map(|&length| length as i64).collect::<Vec<_>>())
}

fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(actual.size(), expected.size(), "{case:?}");
    // libtorch's `max` propagates NaN, which fails the comparison.
    let error = ((actual - expected).abs().max() / (expected.abs().max() + 1.0)).double_value(&[]);
    assert!(error <= tolerance, "{error}: {case:?}");
}

fn pad_input(x: &Tensor, [y_axis, x_axis]: [ConvolutionAxis; 2]) -> Tensor {
    x.constant_pad_nd([[0; 2], x_axis.padding, y_axis.padding].concat().iter().map(|&n| n as i64).collect::<Vec<_>>())
}

#[test]
fn relative_attention_and_packed_weights_agree_with_libtorch() {
    for (seed, isa) in (0..30).flat_map(|seed| Isa::list_supported().map(move |isa| (seed, isa))) {
        let rng = &mut Pcg64::new(seed, 0);
        let [heads, frames, width, radius] = [3, 50, 40, 60].map(|max| rng.random_range(1..=max));
        let inputs =
            [frames, frames, frames, frames, 2 * frames].map(|rows| create_random_tensor(rng, &[heads, rows, width]));
        let [content_queries, position_queries, keys, values, positions] = &inputs;
        let indices = Tensor::arange(frames as i64, tch::kind::INT64_CPU);
        let offsets = (&indices - indices.unsqueeze(1)).expand([heads as i64, -1, -1], false);
        let position_scores =
            position_queries.matmul(&positions.mt()).gather(2, &(&offsets + (frames as i64 - 1)), false);
        let scores = (content_queries.matmul(&keys.mt()) + position_scores) / (width as f64).sqrt();
        let weights = scores.masked_fill(&offsets.abs().gt(radius as i64), f64::NEG_INFINITY).softmax(2, None);
        let expected = weights.matmul(values).transpose(0, 1).flatten(1, 2);
        assert_close(&compute_relative_attention(isa, inputs, radius), &expected, 1e-5, (seed, isa));

        let (weight, bias, x) = (
            create_random_tensor(rng, &[3 * frames, width]),
            create_random_tensor(rng, &[3 * frames]),
            create_random_tensor(rng, &[9, 1, 1, width]),
        );
        let original = Dense::new(isa, Precision::Int8, &weight, Some(&bias));
        let restored = Dense::from_packed(isa, [3 * frames, width], original.export_packed(), Some(bias)).unwrap();
        let [restored, original] =
            [restored, original].map(|dense| dense.forward(&x, [ConvolutionAxis::POINTWISE; 2], None));
        assert_close(&restored, &original, 0.0, (seed, isa));
    }
}

#[test]
fn every_kernel_agrees_with_libtorch_on_random_shapes() {
    for (seed, isa) in (0..150).flat_map(|seed| Isa::list_supported().map(move |isa| (seed, isa))) {
        let rng = &mut Pcg64::new(seed, 0);
        let [streams, frames, input_channels, output_channels] = [3, 3, 21, 110].map(|max| rng.random_range(1..=max));
        let kernel = [(); 2].map(|()| rng.random_range(1..=5));
        let axes = kernel.map(|kernel| {
            let (stride, dilation) = (rng.random_range(1..=2), rng.random_range(1..=2));
            ConvolutionAxis { stride, dilation, padding: [(); 2].map(|()| rng.random_range(0..=kernel * dilation / 2)) }
        });
        let [height, width] = [0, 1].map(|axis| (kernel[axis] - 1) * axes[axis].dilation + rng.random_range(1..9));
        let x = create_random_tensor(rng, &[streams, frames + 1, height, width, input_channels]);
        let (weight, bias) = (
            create_random_tensor(rng, &[output_channels, input_channels, frames, kernel[0], kernel[1]]),
            create_random_tensor(rng, &[output_channels]),
        );
        let [stride, dilation] =
            [axes.map(|axis| axis.stride), axes.map(|axis| axis.dilation)].map(|[y, x]| [1, y as i64, x as i64]);
        let expected = pad_input(&x, axes).movedim(4, 1).conv3d(&weight, Some(&bias), stride, [0; 3], dilation, 1);
        let expected = expected.movedim(1, 4).flatten(0, 1);
        let create_dense = |weight: &Tensor, precision| Dense::new(isa, precision, weight, Some(&bias));
        assert_close(&create_dense(&weight, Precision::Int8).forward(&x, axes, None), &expected, 0.02, (seed, isa));

        let (x, weight, prelu_weights) =
            (x.select(1, 0), weight.select(2, 0), create_random_tensor(rng, &[output_channels]));
        let convolve = |weight: &Tensor, bias, axes: [ConvolutionAxis; 2], dilation: &[i64], groups| {
            pad_input(&x, axes).movedim(3, 1).conv2d(weight, Some(bias), &stride[1..], [0; 2], dilation, groups)
        };
        let expected = convolve(&weight, &bias, axes, &dilation[1..], 1);
        let [map_count, _, output_height, output_width] = get_shape(&expected);
        let residual =
            create_random_tensor(rng, &[map_count, output_height, output_width, output_channels.div_ceil(2)]);
        let expected =
            (expected + residual.constant_pad_nd([0, output_channels as i64 / 2]).movedim(3, 1)).prelu(&prelu_weights);
        let actual =
            create_dense(&weight, Precision::Float).with_prelu(&prelu_weights).forward(&x, axes, Some(&residual));
        assert_close(&actual, &expected.movedim(1, 3), 1e-5, (seed, isa));

        if height.min(width) >= 3 {
            let axes =
                axes.map(|axis| ConvolutionAxis { dilation: 1, padding: axis.padding.map(|n| n.min(1)), ..axis });
            let (weight, bias) =
                (create_random_tensor(rng, &[input_channels, 1, 3, 3]), create_random_tensor(rng, &[input_channels]));
            let expected = convolve(&weight, &bias, axes, &[1; 2], input_channels as i64).movedim(1, 3);
            assert_close(&Depthwise::new(isa, &weight, &bias).forward(&x, axes), &expected, 1e-5, (seed, isa));
            let expected = x.movedim(3, 1).max_pool2d([3; 2], [2; 2], [1; 2], [1; 2], false);
            assert_close(&max_pool(&x.movedim(3, 1), 3, 2, 1), &expected, 0.0, seed);
        }
    }
}
