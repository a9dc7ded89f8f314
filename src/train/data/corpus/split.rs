//! Dataset splits.

/// A split of LRW, LRS2, LRS3 or CN-CVS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Split {
    Train,
    Val,
    Test,
}
