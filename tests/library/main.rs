//! The library and `lipread-train`. One program, since each takes seconds to link.

mod adaptation;
mod auto_avsr;
mod auto_label;
mod biasing;
mod captions;
mod corpus;
mod decoding;
mod explain;
mod hub;
mod landmarks;
mod layering;
mod lfs;
mod lrw;
mod model_file;
mod negatives;
mod parakeet;
mod reference_layers;
mod released_formats;
mod speech;
mod streaming;
mod text;
mod torch_file;
mod trainer;
mod words;

use rand::SeedableRng;
use rand_pcg::Pcg64;

/// One generator for each case of a property test.
fn create_seeded_generators(count: u64) -> impl Iterator<Item = Pcg64> {
    (0..count).map(Pcg64::seed_from_u64)
}

#[track_caller]
fn assert_contains(error: impl std::fmt::Display, cause: &str) {
    let error = format!("{error:#}");
    assert!(error.contains(cause), "\"{error}\" does not name \"{cause}\"");
}
