//! Recognition from video. lipread's times include start-up and video decoding, unless a table says otherwise.

use std::path::Path;
use std::process::Command;

use support::TempDirectory;
use support::commands::create_launch_command;

use crate::fixtures::{FRAME_RATE, Fixtures, Resolution, get_recipe_path};
use crate::measure::{
    ResourceUsage, create_baseline_command, create_program_command, measure_interleaved, measure_time_to_first_output,
    measure_usage, parse_output_number, print_comparison_row, print_header, print_row,
};
use crate::{get_selected_models, is_model_selected};

const DECODE_ONLY_BRANCH: &str = "videoconvert ! fakesink";

fn describe_srt_branch(model: &str) -> String {
    format!("videoconvert ! lipcrop device=cpu ! lipread device=cpu model={model} ! srtenc ! fakesink")
}

/// Creates one pipeline with `stream_count` branches, each of which decodes `video` into `downstream`.
fn create_multi_stream_command(video: &Path, downstream: &str, stream_count: usize) -> Command {
    let extra_branch = format!(" filesrc location={} ! decodebin ! {downstream}", video.display());
    create_launch_command(video, &(downstream.to_owned() + &extra_branch.repeat(stream_count - 1)))
}

pub fn compare_with_python(fixtures: &Fixtures) {
    print_header(&["Frames per CPU second", "Ours", "Python, stock", "Python, tuned"]);
    // The baselines exclude their start-up time, so a shorter video does not bias their rate.
    for (name, seconds, baseline_seconds) in
        [("grid", 300, 60), ("grid-lfs", 120, 30), ("grid-words", 120, 9), ("lrw", 60, 3)]
            .into_iter()
            .filter(|case| is_model_selected(case.0))
    {
        let (video, model) = (fixtures.get_video(Resolution::Small, seconds), fixtures.get_model(name));
        let measure_lipread = || {
            f64::from(seconds) * FRAME_RATE
                / measure_usage(&mut create_multi_stream_command(&video, &describe_srt_branch(&model), 1)).cpu_seconds
        };
        let measure_baseline = |options: &[&str]| {
            let mut python = create_baseline_command("reading.py");
            parse_output_number(python.arg(fixtures.get_video(Resolution::Small, baseline_seconds)).args(options))
        };
        let recipe = get_recipe_path(name).display().to_string();
        if name == "grid" {
            let [rate, tracking_rate] = measure_interleaved([&measure_lipread, &|| measure_baseline(&[])]);
            print_comparison_row("`grid`, beside MediaPipe's tracking alone", [rate, tracking_rate, tracking_rate]);
        } else {
            print_comparison_row(
                &format!("`{name}`"),
                measure_interleaved([&measure_lipread, &|| measure_baseline(&[&recipe]), &|| {
                    measure_baseline(&[&recipe, "--tuned"])
                }]),
            );
        }
    }
}

/// The CPU time per frame that the elements add to video decoding, excluding start-up.
pub fn measure_elements(fixtures: &Fixtures) {
    print_header(&["Milliseconds a frame", "Decoding", "`lipcrop ! lipread`", "With `subtitleburn`"]);
    for (name, resolution, seconds) in [("288p", Resolution::Small, 120), ("1080p", Resolution::Hd, 60)] {
        let measure_frame_time = |downstream: &str| {
            let [long, short] = [seconds, 3].map(|seconds| {
                measure_usage(&mut create_launch_command(&fixtures.get_video(resolution, seconds), downstream))
            });
            1000.0 * (long.cpu_seconds - short.cpu_seconds) / (f64::from(seconds - 3) * FRAME_RATE)
        };
        let measure_recognition = |downstream| {
            measure_frame_time(&format!("videoconvert ! lipcrop device=cpu ! lipread device=cpu ! {downstream}"))
        };
        let [decoding, recognition, burn_in] = measure_interleaved([
            &|| measure_frame_time(DECODE_ONLY_BRANCH),
            &|| measure_recognition("srtenc ! fakesink"),
            &|| measure_recognition("subtitleburn ! fakesink"),
        ]);
        print_row(name, [decoding, recognition - decoding, burn_in - decoding].map(|time| format!("{time:.2}")));
    }
}

pub fn measure_startup(fixtures: &Fixtures) {
    print_header(&["Model", "Seconds to the first word", "Memory, MB", "Each further stream, beside its decoder"]);
    let video = fixtures.get_video(Resolution::Small, 15);
    let measure_memory = |downstream: &str| {
        [1, 16].map(|stream_count| {
            measure_usage(&mut create_multi_stream_command(&video, downstream, stream_count)).peak_megabytes
        })
    };
    let decoder_megabytes = measure_memory(DECODE_ONLY_BRANCH);
    for model in get_selected_models() {
        let downstream = format!("videoconvert ! lipcrop ! lipread model={model} name=r r.json ! fdsink sync=false");
        let [seconds] =
            measure_interleaved([&|| measure_time_to_first_output(&mut create_launch_command(&video, &downstream))]);
        let [single_stream, all_streams] = measure_memory(&describe_srt_branch(model));
        let per_stream = (all_streams - single_stream - (decoder_megabytes[1] - decoder_megabytes[0])) / 15.0;
        print_row(
            &format!("`{model}`"),
            [format!("{seconds:.2}"), format!("{single_stream:.0}"), format!("{per_stream:.0}")],
        );
    }
}

/// `LIPREAD_BENCH_SECONDS` is the duration of the 1080p and 4K videos, and of each stream in the multi-stream
/// cases.
pub fn measure_interfaces(fixtures: &Fixtures) {
    let seconds = std::env::var("LIPREAD_BENCH_SECONDS").map_or(30, |text| text.parse().unwrap());
    let cases = [
        ("3 s", Resolution::Small, 3, 1),
        ("10 min", Resolution::Small, 600, 1),
        ("1080p", Resolution::Hd, seconds, 1),
        ("4K", Resolution::Uhd, seconds, 1),
        ("4 streams", Resolution::Small, seconds, 4),
        ("16 streams", Resolution::Small, seconds, 16),
    ];
    print_header(&[&["Frames per CPU second (MB)"][..], &cases.map(|case| case.0)].concat());
    let measure_row = |name: &str, run: &dyn Fn(&Path, usize) -> ResourceUsage| {
        let measure_cell = |(_, resolution, seconds, stream_count): (_, _, u32, usize)| {
            let ResourceUsage { cpu_seconds, peak_megabytes } =
                run(&fixtures.get_video(resolution, seconds), stream_count);
            format!("{:.0} ({peak_megabytes:.0})", f64::from(seconds) * FRAME_RATE * stream_count as f64 / cpu_seconds)
        };
        print_row(name, cases.map(measure_cell));
    };
    measure_row("Decoding alone", &|video, stream_count| {
        measure_usage(&mut create_multi_stream_command(video, DECODE_ONLY_BRANCH, stream_count))
    });
    for model in get_selected_models() {
        measure_row(&format!("`{model}`, `gst-launch-1.0`"), &|video, stream_count| {
            measure_usage(&mut create_multi_stream_command(video, &describe_srt_branch(model), stream_count))
        });
        measure_row(&format!("`{model}`, `lipread-subtitle`"), &|video, stream_count| {
            let directory = TempDirectory::default();
            (0..stream_count)
                .for_each(|index| std::fs::hard_link(video, directory.join(&format!("{index}.mp4"))).unwrap());
            measure_usage(create_program_command("lipread-subtitle").arg(directory.join("")).args([
                "--model",
                model,
                "--jobs",
                &stream_count.to_string(),
            ]))
        });
        measure_row(&format!("`{model}`, library"), &|video, stream_count| {
            measure_usage(create_program_command("examples/read-files").arg(model).args(vec![video; stream_count]))
        });
    }
}
