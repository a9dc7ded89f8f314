//! A source pad with its own task, fed through a queue that never blocks its writer.

use std::collections::VecDeque;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::{Condvar, Mutex};

/// There is at most about one item a frame, so this exceeds any encoder's delay.
const CAPACITY: usize = 1000;

pub enum Item {
    Buffer(gst::Buffer),
    Event(gst::Event),
}

struct QueueState {
    items: VecDeque<Item>,
    is_open: bool,
    flow: Result<gst::FlowSuccess, gst::FlowError>,
}

pub struct SrcPadQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

impl Default for SrcPadQueue {
    fn default() -> Self {
        Self {
            state: Mutex::new(QueueState { items: VecDeque::new(), is_open: false, flow: Ok(gst::FlowSuccess::Ok) }),
            changed: Condvar::new(),
        }
    }
}

impl SrcPadQueue {
    pub fn push(&self, item: Item) {
        let mut state = self.state.lock();
        if state.is_open {
            state.items.push_back(item);
            self.changed.notify_all();
        }
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().items.len() >= CAPACITY
    }

    /// Waits until the queue has capacity, and returns the latest flow from downstream.
    pub fn wait_for_capacity(&self) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.items.len() >= CAPACITY);
        state.flow
    }

    pub fn start(self: &Arc<Self>, pad: &gst::Pad) -> Result<(), glib::BoolError> {
        *self.state.lock() = QueueState { items: VecDeque::new(), is_open: true, flow: Ok(gst::FlowSuccess::Ok) };
        let (queue, weak_pad) = (self.clone(), pad.downgrade());
        pad.start_task(move || {
            if let Some(pad) = weak_pad.upgrade() {
                queue.push_next(&pad);
            }
        })
    }

    /// Drops what is queued, and makes the task pause.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_open = false;
        state.items.clear();
        self.changed.notify_all();
    }

    fn push_next(&self, pad: &gst::Pad) {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.is_open && state.items.is_empty());
        let item = state.items.pop_front();
        self.changed.notify_all();
        drop(state);
        match item {
            Some(Item::Buffer(buffer)) => {
                let flow = pad.push(buffer);
                self.state.lock().flow = flow;
            }
            Some(Item::Event(event)) => drop(pad.push_event(event)),
            None => drop(pad.pause_task()),
        }
    }
}
