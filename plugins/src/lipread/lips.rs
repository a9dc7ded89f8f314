//! Runs lip inference. It holds only the `lip_reader` lock, which no property, query or flush-start
//! takes, and which the timer never waits for.

use std::sync::Arc;
use std::time::Duration;

use gst::FlowError;
use gst::subclass::prelude::*;
use lipread::face::FrameFaces;
use lipread::reader::{Engine, Reader, ReaderSettings};

use super::element::LipRead;
use crate::logging::CAT;

impl LipRead {
    /// Recognises the frame at `time` with `engine`, and passes any words to the captioner.
    pub(super) fn recognise_lips(
        &self,
        engine: Arc<Engine>,
        time: Duration,
        faces: &FrameFaces,
    ) -> Result<(), FlowError> {
        let mut slot = self.lip_reader.lock();
        self.finish_lips(slot.take_if(|reader| !Arc::ptr_eq(reader.get_engine(), &engine)).as_mut())?;
        let reader = slot.get_or_insert_with(|| {
            gst::info!(CAT, imp = self, "Recognising lips with the model {} from {time:.2?}", engine.metadata.name);
            Reader::new(engine, ReaderSettings::default())
        });
        self.with_state(|state| state.captioner.configure_reader(reader));
        reader.accept(time, faces);
        self.decode_lips(reader)
    }

    /// Passes the remaining words of `reader` to the captioner.
    pub(super) fn finish_lips(&self, reader: Option<&mut Reader>) -> Result<(), FlowError> {
        reader.map_or(Ok(()), |reader| {
            reader.end_input();
            self.decode_lips(reader)
        })
    }

    /// The only path into lip inference. It posts any error on the bus.
    fn decode_lips(&self, reader: &mut Reader) -> Result<(), FlowError> {
        let (interrupt, thread_count) =
            self.with_state(|state| (state.video.interrupt.clone(), state.settings.thread_count));
        lipread::compute::set_thread_count(thread_count as usize);
        match interrupt.run_scoped(|| Reader::decode_streams(&mut [reader])).inspect_err(|_| reader.reset()) {
            Ok(()) => {
                self.with_state(|state| state.captioner.collect_lip_words(reader));
                Ok(())
            }
            Err(lipread::Error::Interrupted) => {
                gst::info!(CAT, imp = self, "A flush interrupted lip inference");
                Err(FlowError::Flushing)
            }
            Err(error) => Err(self.post_stream_error(error)),
        }
    }
}
