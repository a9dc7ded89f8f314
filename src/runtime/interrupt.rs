//! Cooperative cancellation of inference.

use std::cell::RefCell;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local! {
    static CURRENT: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// The unwind payload that [`catch_torch_panic`](super::catch_torch_panic) turns into
/// [`Error::Interrupted`](crate::Error::Interrupted).
pub(super) struct Interrupted;

/// A flag with which one thread aborts inference on other threads. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

struct ScopeGuard(Option<Interrupt>);

impl Drop for ScopeGuard {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Interrupt {
    /// Sets the flag. It stays set.
    pub fn trigger(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`trigger`](Self::trigger) has been called.
    pub fn is_triggered(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Runs `operation`. Once the flag is set, inference inside it stops before the next layer and
    /// returns [`Error::Interrupted`](crate::Error::Interrupted).
    pub fn run_scoped<T>(&self, operation: impl FnOnce() -> T) -> T {
        let _guard = ScopeGuard(CURRENT.replace(Some(self.clone())));
        operation()
    }
}

/// Unwinds to the enclosing `catch_torch_panic` if this thread's [`Interrupt`] is triggered.
pub(crate) fn check_interrupt() {
    if CURRENT.with_borrow(|current| current.as_ref().is_some_and(Interrupt::is_triggered)) {
        resume_unwind(Box::new(Interrupted));
    }
}
