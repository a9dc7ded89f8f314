//! Measures commands' CPU time, memory and latency, and prints Markdown tables.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use support::commands::{create_command, get_build_directory, run_successfully};
use support::words::compute_quantile;

const REPETITION_COUNT: usize = 3;

pub struct ResourceUsage {
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
}

pub fn measure_usage(command: &mut Command) -> ResourceUsage {
    let pid = command.stdout(Stdio::null()).env("RUST_LOG", "warn").spawn().map(|child| child.id()).unwrap();
    let mut status = 0;
    // SAFETY: all-zero bytes are a valid `rusage`, and both pointers are valid for writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(pid as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(status, 0, "{command:?}");
    let seconds = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    ResourceUsage { cpu_seconds: seconds.iter().sum(), peak_megabytes: usage.ru_maxrss as f64 / 1024.0 }
}

/// Returns the median result of each of `runs`. The repetitions are interleaved, since a machine's speed drifts.
pub fn measure_interleaved<const RUN_COUNT: usize>(runs: [&dyn Fn() -> f64; RUN_COUNT]) -> [f64; RUN_COUNT] {
    let repetitions: Vec<_> = (0..REPETITION_COUNT).map(|_| runs.map(|run| run())).collect();
    std::array::from_fn(|index| compute_quantile(repetitions.iter().map(|results| results[index]).collect(), 0.5))
}

/// The wall-clock seconds from spawning `command` until the first byte on its standard output.
pub fn measure_time_to_first_output(command: &mut Command) -> f64 {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let seconds = started.elapsed().as_secs_f64();
    child.wait_with_output().unwrap();
    seconds
}

/// Creates a command for the project's program `name`, with CUDA devices hidden.
pub fn create_program_command(name: &str) -> Command {
    let mut command = create_command(get_build_directory().join(name));
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// Creates a command for the Python `script` in `benches/baseline`.
pub fn create_baseline_command(script: &str) -> Command {
    let mut command = create_command(std::env::var_os("LIPREAD_PYTHON").unwrap_or("python3".into()));
    command.arg(support::get_repository_root().join("benches/baseline").join(script));
    command
}

/// Runs `command`, and parses its standard output as one number.
pub fn parse_output_number(command: &mut Command) -> f64 {
    run_successfully(command).trim().parse().unwrap()
}

/// A table's name, and the function that measures and prints it.
pub type Table<Fixtures> = (&'static str, fn(&Fixtures));

/// Prints each of `tables` that the command line selects, under its name.
pub fn print_tables<Fixtures>(fixtures: &Fixtures, tables: &[Table<Fixtures>]) {
    for (name, print_table) in tables.iter().filter(|(name, _)| support::is_benchmark_selected(name)) {
        println!("\n## {name}\n");
        print_table(fixtures);
    }
}

pub fn print_header(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn print_row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}

/// Prints lipread's rate, then each baseline's rate with lipread's speed-up over it.
pub fn print_comparison_row(name: &str, [our_rate, stock_rate, tuned_rate]: [f64; 3]) {
    let baseline_cells = [stock_rate, tuned_rate].map(|rate| format!("{rate:.0} ({:.1}x)", our_rate / rate));
    print_row(name, [format!("{our_rate:.0}")].into_iter().chain(baseline_cells));
}
