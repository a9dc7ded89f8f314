//! libtorch's intra-op thread count.

use std::cell::Cell;

thread_local! {
    static THREAD_COUNT: Cell<usize> = const { Cell::new(0) };
}

/// Sets libtorch's intra-op thread count for the calling thread.
pub fn set_thread_count(count: usize) {
    if THREAD_COUNT.replace(count) != count {
        // The first query triggers libtorch's lazy initialisation, which would overwrite an earlier setting.
        tch::get_num_threads();
        tch::set_num_threads(count as i32);
    }
}

/// Sets the thread count to 1 unless [`set_thread_count`] was called, because idle OpenMP workers busy-wait.
pub(crate) fn default_to_one_thread() {
    if THREAD_COUNT.get() == 0 {
        set_thread_count(1);
    }
}
