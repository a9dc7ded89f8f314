//! Training and evaluation, with the same crops, networks and reader as the elements.
//!
//! ```text
//! data ─▶ augment ─▶ optimize ─▶ model ─▶ evaluate, explain
//! ```
//!
//! Each module imports only from earlier ones: `config`, `recipe`, `plot`, `data`, `augment`, `evaluate`,
//! `explain`, `optimize`.

mod augment;
pub mod config;
pub mod data;
pub mod evaluate;
pub mod explain;
pub mod optimize;
pub mod plot;
pub mod recipe;
