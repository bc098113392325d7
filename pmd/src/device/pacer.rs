//! What a port's scheduled sends go by: the card's time, and on ConnectX-6 Dx its clock queue.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pollux_ethdev::{Error, Result};
use pollux_mempool::driver::SharedRef;

use crate::caps::Caps;
use crate::datapath::tx::{
    ClockQueue, ClockStopped, Moment, REARM_WQES, Schedule, Timeline, Waiting,
};
use crate::devargs::Devargs;
use crate::hw::{Backend, Cq, CqOptions, SqOptions, SqRole, Wq};
use crate::lock;
use crate::memory::Rings;
use crate::prm::SECOND;

/// A real-time clock that is being slewed by 100 ppm moves a microsecond against the clock queue in this.
const CLOCK_QUEUE_PERIOD: Duration = Duration::from_millis(8);
/// Without one, the timeline only judges what is late or too far ahead.
const PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Pacer {
    timeline: SharedRef<Timeline>,
    waiting: Waiting,
    skew: i32,
    /// Its lock orders those who write the timeline. The SQs hold the rings; the rearm SQ goes first.
    clock_queue: Mutex<Option<(ClockQueue, [Arc<Wq>; 2])>>,
    backend: Arc<Backend>,
}

impl Pacer {
    pub fn new(backend: &Arc<Backend>, caps: &Caps, devargs: &Devargs) -> Result<Self> {
        let (timeline, real_time) = (
            backend.context.arena().share(Timeline::default())?,
            caps.real_time,
        );
        let (mut waiting, mut clock_queue) = (Waiting::ForTime { real_time }, None);
        if let Some(tick) = devargs.tx_pp {
            let rate = (SECOND / u64::from(tick)) as u32;
            let sq = |role, entries: u32| {
                let collapsed = role != SqRole::Rearm;
                let cq = Cq::for_sqs(
                    backend,
                    &CqOptions {
                        entries,
                        collapsed,
                        ..CqOptions::default()
                    },
                )?;
                Wq::sq(
                    cq,
                    &SqOptions {
                        entries,
                        role,
                        ..SqOptions::default()
                    },
                )
            };
            let (clock, rearm) = (
                sq(SqRole::Clock { rate }, 1)?,
                sq(SqRole::Rearm, REARM_WQES)?,
            );
            // SAFETY: the views are kept beside the SQs, and go first.
            let rings = [&clock, &rearm].map(|it| unsafe { Rings::new(it.layouts()) });
            let cqn = clock.layouts()[0].number;
            let queue = ClockQueue::new(rings[0], cqn, rings[1], real_time);
            clock.ready()?;
            rearm.ready()?;
            (waiting, clock_queue) = (Waiting::ForCqe { cqn, rate }, Some((queue, [rearm, clock])));
        }
        // The first CQE comes after this, so until it is read no packet leaves early.
        timeline.note(Moment {
            time: backend.clock()?,
            index: 0,
        });
        clock_queue.as_ref().inspect(|it| it.0.ring_doorbell());
        let (clock_queue, backend) = (Mutex::new(clock_queue), backend.clone());
        Ok(Self {
            timeline,
            waiting,
            skew: devargs.tx_skew,
            clock_queue,
            backend,
        })
    }

    /// # Safety
    /// This outlives every burst with the schedule.
    pub unsafe fn schedule(&self) -> Schedule {
        // SAFETY: this holds the timeline.
        unsafe { Schedule::new(self.timeline.as_ptr(), self.waiting, self.skew) }
    }

    /// Brings the timeline up to date, and says when that is next due.
    pub fn tend(&self) -> Result<Duration> {
        let mut clock_queue = lock(&self.clock_queue);
        let Some((queue, _)) = &mut *clock_queue else {
            self.timeline.note(Moment {
                time: self.backend.clock()?,
                index: 0,
            });
            return Ok(PERIOD);
        };
        let stopped = |ClockStopped| {
            // Every packet is late from now on, so that none waits for a CQE that will not come.
            self.timeline.note(Moment {
                time: 1 << 62,
                index: 0,
            });
            let error = Error::system(
                "the clock queue has stopped",
                &std::io::Error::from_raw_os_error(libc::EIO),
            );
            error.with_remedy("configure the port again")
        };
        queue
            .tend()
            .map_err(stopped)?
            .inspect(|&now| self.timeline.note(now));
        Ok(CLOCK_QUEUE_PERIOD)
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.waiting.fmt(f)
    }
}
