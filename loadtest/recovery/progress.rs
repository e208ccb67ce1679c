//! The moments by which the relay, the workers and the one who upsets the broker keep in step.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use parking_lot::{Condvar, Mutex};

const PATIENCE: Duration = Duration::from_secs(120);

/// Of one round.
#[derive(Default)]
pub struct Progress {
    pub operations: Vec<Steps>,
    /// Every operation stands at the step where the broker is to be upset.
    pub gathered: Moment,
    pub upset: Moment,
    /// Retries may begin.
    pub reachable: Moment,
    pub mended: Moment,
}

/// Of one operation.
#[derive(Default)]
pub struct Steps {
    /// The relay has picked the request that is to suffer.
    pub picked: Moment,
    /// The fault has happened or, if it is an upset, the operation stands ready for it.
    pub struck: Moment,
    /// A retry has ended, or none was needed.
    pub retried: Moment,
    /// A worker has learnt that the operation is done.
    pub settled: Moment,
    /// A request that is still to reach Gitea, though its sender has lost it.
    pub straggler: Mutex<Option<Request<Bytes>>>,
}

/// Something that happens once.
#[derive(Default)]
pub struct Moment {
    time: Mutex<Option<Instant>>,
    news: Condvar,
}

impl Moment {
    /// False if it had happened already.
    pub fn mark(&self) -> bool {
        let mut time = self.time.lock();
        let is_first = time.is_none();
        time.get_or_insert_with(Instant::now);
        self.news.notify_all();
        is_first
    }

    pub fn time(&self) -> Option<Instant> {
        *self.time.lock()
    }

    #[track_caller]
    pub fn wait(&self) -> Instant {
        let mut time = self.time.lock();
        (self.news).wait_while_for(&mut time, |time| time.is_none(), PATIENCE);
        time.expect("the round never came to this step")
    }
}
