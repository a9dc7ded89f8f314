//! The fraction of a core's peak int8 throughput that each network reaches, from crops to probabilities.

use std::arch::x86_64::*;
use std::hint::black_box;
use std::time::Instant;

use crate::fixtures::{Fixtures, get_recipe_path};
use crate::measure::{
    create_baseline_command, create_program_command, measure_interleaved, parse_output_number, print_header, print_row,
};

/// Independent accumulators, enough to saturate every execution unit of a core.
const ACCUMULATOR_COUNT: usize = 12;
const ITERATION_COUNT: usize = 20_000_000;

pub fn measure_utilization(fixtures: &Fixtures) {
    print_header(&["Network", "Million MAC a frame", "Frames a second", "Share of the core's int8 peak"]);
    for name in crate::MODELS.into_iter().chain(["lrw"]).filter(|name| crate::is_model_selected(name)) {
        let (macs_per_frame, model) = (
            parse_output_number(create_baseline_command("arithmetic.py").arg(get_recipe_path(name))),
            fixtures.get_model(name),
        );
        let measure_frame_rate = || {
            parse_output_number(create_program_command("device-check").args([
                "time",
                "cpu",
                &model,
                "--streams=1",
                "--seconds=1",
            ]))
        };
        let [frame_rate, peak_mac_rate] = measure_interleaved([&measure_frame_rate, &measure_peak_mac_rate]);
        let utilization = format!(
            "{:.0}% of {:.0} billion",
            100.0 * macs_per_frame * frame_rate / peak_mac_rate,
            peak_mac_rate / 1e9
        );
        print_row(
            &format!("`{name}`"),
            [format!("{:.1}", macs_per_frame / 1e6), format!("{frame_rate:.0}"), utilization],
        );
    }
}

/// Measures int8 multiply-accumulates per second in a loop without memory accesses.
fn measure_peak_mac_rate() -> f64 {
    let started = Instant::now();
    assert!(is_x86_feature_detected!("avx2"));
    // SAFETY: each function runs only after its target feature was detected.
    let vector_bytes =
        unsafe { if is_x86_feature_detected!("avx512vnni") { run_vnni_loop() } else { run_avx2_loop() } };
    (ITERATION_COUNT * ACCUMULATOR_COUNT * vector_bytes) as f64 / started.elapsed().as_secs_f64()
}

#[target_feature(enable = "avx512vnni")]
fn run_vnni_loop() -> usize {
    let (mut accumulators, x) = black_box(([_mm512_set1_epi8(1); ACCUMULATOR_COUNT], _mm512_set1_epi8(1)));
    for _ in 0..ITERATION_COUNT {
        accumulators.iter_mut().for_each(|sum| *sum = _mm512_dpbusd_epi32(*sum, x, x));
    }
    size_of_val(&black_box(accumulators)[0])
}

#[target_feature(enable = "avx2")]
fn run_avx2_loop() -> usize {
    let (mut accumulators, x) = black_box(([_mm256_set1_epi8(1); ACCUMULATOR_COUNT], _mm256_set1_epi8(1)));
    for _ in 0..ITERATION_COUNT {
        accumulators.iter_mut().for_each(|sum| *sum = _mm256_madd_epi16(_mm256_maddubs_epi16(*sum, x), x));
    }
    size_of_val(&black_box(accumulators)[0])
}
