//! Shares loaded weights between streams.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// One key's value. The mutex is held while the value is loaded.
type Slot<V> = Arc<Mutex<Weak<V>>>;

/// Shares one value per key for as long as any caller holds a reference to it.
pub(crate) struct WeakCache<K, V>(Mutex<Vec<(K, Slot<V>)>>);

impl<K: PartialEq, V> WeakCache<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Returns the value of `key`, and calls `load` if there is none. Only callers with the same `key`
    /// wait for `load`. Errors are not cached: after a failure, the next caller runs its own `load`.
    pub fn get_or_load<E>(&self, key: K, load: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let slot = self.get_or_insert_slot(key);
        let mut cached = slot.lock();
        if let Some(value) = cached.upgrade() {
            return Ok(value);
        }
        let value = Arc::new(load()?);
        *cached = Arc::downgrade(&value);
        Ok(value)
    }

    fn get_or_insert_slot(&self, key: K) -> Slot<V> {
        let mut entries = self.0.lock();
        // `get_mut` fails for a slot that a caller is using, so eviction never waits for a load.
        entries.retain_mut(|(_, slot)| Arc::get_mut(slot).is_none_or(|slot| slot.get_mut().strong_count() > 0));
        if let Some((_, slot)) = entries.iter().find(|(entry_key, _)| *entry_key == key) {
            return slot.clone();
        }
        let slot = Slot::default();
        entries.push((key, slot.clone()));
        slot
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// Turns a deadlock into a test failure. A passing run never waits for it.
    const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_pending_load_blocks_only_its_own_key_and_runs_once() {
        let cache = &WeakCache::new();
        let ((started_sender, started), (release_sender, release)) = (channel(), channel());
        thread::scope(|scope| {
            let load_blocking = move || {
                started_sender.send(()).unwrap();
                release.recv_timeout(DEADLOCK_TIMEOUT)
            };
            let first = scope.spawn(move || cache.get_or_load("slow", load_blocking));
            started.recv().unwrap();
            let second = scope.spawn(move || cache.get_or_load("slow", || Err("loaded twice")));
            // Wait until the cache and both callers refer to the slot.
            while Arc::strong_count(&cache.0.lock()[0].1) < 3 && !second.is_finished() {
                thread::yield_now();
            }

            assert_eq!(cache.get_or_load("other", || Ok::<_, ()>(2)), Ok(Arc::new(2)));
            release_sender.send(1).expect("the first load must still be pending");
            // The first caller's reference keeps the value alive for the second.
            let first_value = first.join().unwrap().unwrap();
            assert!(Arc::ptr_eq(&first_value, &second.join().unwrap().unwrap()));
        });
    }

    #[test]
    fn errors_and_dropped_values_are_not_cached() {
        let cache = WeakCache::new();
        assert_eq!(cache.get_or_load("model", || Err("truncated")), Err("truncated"));
        for value in [1, 2] {
            assert_eq!(cache.get_or_load("model", || Ok::<_, ()>(value)), Ok(Arc::new(value)));
        }
        cache.get_or_load("other", || Ok::<_, ()>(3)).unwrap();
        assert_eq!(cache.0.lock().len(), 1);
    }
}
