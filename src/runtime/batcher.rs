//! Batches requests from many streams, for a device on which that is faster.
//!
//! A caller that finds the device idle becomes the leader, and executes the queued requests in FIFO order.
//! It waits at most [`BATCH_TIMEOUT`] for a batch to fill, so a stalled or stopped stream blocks no other.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const BATCH_TIMEOUT: Duration = Duration::from_micros(500);
const MAX_BATCH_SIZE: usize = 64;

enum Message<Request, Response> {
    Completed(Response),
    /// Sent to the caller of the oldest queued request, which executes the next batch.
    BecomeLeader,
    /// The batch failed. Each request is retried separately, so that only the faulty one fails.
    RetryUnbatched(Request),
}

struct Queue<Request, Response> {
    requests: VecDeque<(Request, SyncSender<Message<Request, Response>>)>,
    has_leader: bool,
    /// The number of executed and queued requests when the last batch ended.
    expected_batch_size: usize,
}

pub struct Batcher<Request, Response> {
    queue: Mutex<Queue<Request, Response>>,
    batch_ready: Condvar,
}

impl<Request, Response> Default for Batcher<Request, Response> {
    fn default() -> Self {
        Self {
            queue: Mutex::new(Queue { requests: VecDeque::new(), has_leader: false, expected_batch_size: 0 }),
            batch_ready: Condvar::new(),
        }
    }
}

impl<Request, Response> Batcher<Request, Response> {
    /// Blocks until `request` is executed. All callers must pass the same `execute`, which returns
    /// one response per request, in order.
    pub fn submit(&self, request: Request, execute: impl Fn(&[Request]) -> Vec<Response>) -> Response {
        let (sender, receiver) = sync_channel(2);
        let mut queue = self.queue.lock();
        queue.requests.push_back((request, sender));
        if queue.requests.len() >= queue.expected_batch_size {
            self.batch_ready.notify_one();
        }
        let is_leader = !std::mem::replace(&mut queue.has_leader, true);
        drop(queue);
        if is_leader {
            self.execute_batch(&execute);
        }
        loop {
            match receiver.recv().expect("the leader sends a message for every request") {
                Message::Completed(response) => return response,
                Message::BecomeLeader => self.execute_batch(&execute),
                Message::RetryUnbatched(request) => return execute(&[request]).remove(0),
            }
        }
    }

    fn execute_batch(&self, execute: impl Fn(&[Request]) -> Vec<Response>) {
        let mut queue = self.queue.lock();
        self.batch_ready.wait_while_until(
            &mut queue,
            |queue| queue.requests.len() < queue.expected_batch_size,
            Instant::now() + BATCH_TIMEOUT,
        );
        let batch_size = queue.requests.len().min(MAX_BATCH_SIZE);
        let (requests, senders): (Vec<_>, Vec<_>) = queue.requests.drain(..batch_size).unzip();
        drop(queue);
        let mut responses = std::panic::catch_unwind(AssertUnwindSafe(|| execute(&requests))).into_iter().flatten();

        let mut queue = self.queue.lock();
        queue.expected_batch_size = (batch_size + queue.requests.len()).min(MAX_BATCH_SIZE);
        queue.has_leader = queue.requests.front().is_some_and(|(_, next)| next.send(Message::BecomeLeader).is_ok());
        drop(queue);
        for (request, sender) in requests.into_iter().zip(senders) {
            let _ = sender.send(responses.next().map_or(Message::RetryUnbatched(request), Message::Completed));
        }
    }
}

impl<Request, Response> Batcher<Vec<Request>, Vec<Response>> {
    /// Like [`submit`](Self::submit), for a caller that has several `requests`.
    pub fn submit_many(&self, requests: Vec<Request>, execute: impl Fn(&[&Request]) -> Vec<Response>) -> Vec<Response> {
        self.submit(requests, |groups| {
            let mut responses = execute(&groups.iter().flatten().collect::<Vec<_>>()).into_iter();
            groups.iter().map(|group| responses.by_ref().take(group.len()).collect()).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn responses_reach_their_streams_while_other_streams_stop_or_panic() {
        const FAILING_REQUEST: (usize, usize) = (3, 20);
        let (batcher, max_batch_size) = (Batcher::default(), AtomicUsize::new(0));
        let execute = |requests: &[(usize, usize)]| {
            max_batch_size.fetch_max(requests.len(), Ordering::Relaxed);
            std::thread::sleep(BATCH_TIMEOUT);
            assert!(!requests.contains(&FAILING_REQUEST));
            requests.to_vec()
        };
        // There are more than MAX_BATCH_SIZE streams, and each stops after a different number of requests.
        let run_stream = |id: usize| (0..30 + id).all(|step| batcher.submit((id, step), execute) == (id, step));
        let results: Vec<_> = std::thread::scope(|scope| {
            let streams: Vec<_> = (0..MAX_BATCH_SIZE + 9).map(|id| scope.spawn(move || run_stream(id))).collect();
            streams.into_iter().map(|stream| stream.join().ok()).collect()
        });
        assert!(results.iter().enumerate().all(|(id, &result)| result == (id != FAILING_REQUEST.0).then_some(true)));
        assert!((2..=MAX_BATCH_SIZE).contains(&max_batch_size.into_inner()));
    }
}
