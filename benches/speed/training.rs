//! `lipread-train`, on one thread.

use support::TempDirectory;
use support::clips::list_clips;

use crate::fixtures::{FRAME_RATE, Fixtures, Resolution, get_list_path, get_recipe_path};
use crate::measure::{
    ResourceUsage, create_baseline_command, create_program_command, measure_interleaved, measure_usage,
    parse_output_number, print_comparison_row, print_header, print_row,
};
use crate::{get_selected_models, is_model_selected};

pub fn compare_with_pytorch(fixtures: &Fixtures) {
    print_header(&["Frames a second", "Ours", "PyTorch, stock", "PyTorch, tuned"]);
    for (name, clip_count, step_count) in [("grid", 97, "15"), ("grid-lfs", 8, "2"), ("grid-words", 25, "4")]
        .into_iter()
        .filter(|case| is_model_selected(case.0))
    {
        // The first epoch is a warm-up, like the baseline's first steps.
        let measure_lipread = || {
            let log = fixtures
                .create_fit_command(name, clip_count, 2, &fixtures.0.join("timed.safetensors"))
                .output()
                .unwrap()
                .stderr;
            let log = String::from_utf8(log).unwrap();
            let (before, _) = log.rsplit_once(" frames a second").unwrap_or_else(|| panic!("{log}"));
            before.rsplit(' ').next().unwrap().parse().unwrap()
        };
        let measure_baseline = |options: &[&str]| {
            parse_output_number(
                create_baseline_command("training.py")
                    .arg(get_recipe_path(name))
                    .args(["--steps", step_count])
                    .args(options),
            )
        };
        print_comparison_row(
            &format!("`{name}`"),
            measure_interleaved([&measure_lipread, &|| measure_baseline(&[]), &|| measure_baseline(&["--tuned"])]),
        );
    }
}

/// Measures each subcommand on one 3 s clip and on 10 minutes of video. `eval` loads its crops from the cache.
pub fn measure_subcommands(fixtures: &Fixtures) {
    print_header(&[
        "Frames per CPU second (MB)",
        "`prepare`, 3 s",
        "`prepare`, 10 min",
        "`eval`, 3 s",
        "`eval`, 10 min",
        "`explain`, 3 s",
    ]);
    let format_cell = |seconds: u32, ResourceUsage { cpu_seconds, peak_megabytes }| {
        let rate = f64::from(seconds) * FRAME_RATE / cpu_seconds;
        format!("{rate:.*} ({peak_megabytes:.0})", usize::from(rate < 10.0))
    };
    for model in get_selected_models() {
        let directory = TempDirectory::default();
        let create_train_command = |arguments: &[&str]| {
            let mut command = create_program_command("lipread-train");
            command.args(arguments).args(["--threads", "1", "--cache"]).arg(directory.join("cache"));
            command
        };
        let measure_subcommand = |subcommand, seconds| {
            let rows = format!("video\ttext\n{}\t\n", fixtures.get_video(Resolution::Small, seconds).display());
            format_cell(
                seconds,
                measure_usage(create_train_command(&[subcommand, model]).arg(directory.write("list.tsv", rows))),
            )
        };
        let cells = [
            measure_subcommand("prepare", 3),
            measure_subcommand("prepare", 600),
            measure_subcommand("eval", 3),
            measure_subcommand("eval", 600),
        ];
        let mut explain =
            create_train_command(&["explain", if model == "grid-words" { "attention" } else { "occlusion" }, model]);
        let explain_cell = format_cell(
            3,
            measure_usage(
                explain.arg(&list_clips(&get_list_path("val"))[0]).arg("--out").arg(directory.join("out.png")),
            ),
        );
        print_row(&format!("`{model}`"), cells.into_iter().chain([explain_cell]));
    }
}
