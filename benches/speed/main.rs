//! Speed and memory of every interface, compared with OpenCV, MediaPipe and PyTorch, as Markdown tables. Arguments
//! select tables by name. `LIPREAD_PYTHON` is the interpreter for the baselines.

mod fixtures;
mod measure;
mod recognition;
mod training;
mod utilization;

use fixtures::Fixtures;

const MODELS: [&str; 3] = ["grid", "grid-lfs", "grid-words"];

/// Whether `LIPREAD_BENCH_MODELS` names the model, or is not set.
fn is_model_selected(model: &str) -> bool {
    std::env::var("LIPREAD_BENCH_MODELS").map_or(true, |names| names.split(' ').any(|name| name == model))
}

fn get_selected_models() -> impl Iterator<Item = &'static str> {
    MODELS.into_iter().filter(|model| is_model_selected(model))
}

fn main() {
    measure::print_tables(
        &Fixtures::default(),
        &[
            ("python", recognition::compare_with_python),
            ("training", training::compare_with_pytorch),
            ("arithmetic", utilization::measure_utilization),
            ("elements", recognition::measure_elements),
            ("start", recognition::measure_startup),
            ("interfaces", recognition::measure_interfaces),
            ("tools", training::measure_subcommands),
        ],
    );
}
