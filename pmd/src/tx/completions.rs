//! A send queue's completions, from a ring of its own or one that it shares.

use std::sync::{Arc, Mutex};

use pollux_ethdev::{Error, Result};

use crate::cq::{Cursor, Failure, Tail, opcode};
use crate::device::Device;
use crate::hw::{Cq, CqOptions};
use crate::lock;

/// What a queue's completions have said, with the indices of descriptors.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct News {
    /// The last that was sent.
    pub(super) sent: Option<u16>,
    /// The first that was not.
    pub(super) trouble: Option<Trouble>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Trouble {
    Failed(u16, Failure),
    Nonsense,
}

impl News {
    #[inline(always)]
    fn add(&mut self, cursor: &Cursor, tail: Tail) {
        if self.trouble.is_none() {
            match tail.opcode() {
                opcode::SENT => self.sent = Some(tail.counter()),
                opcode::SEND_ERROR => {
                    self.trouble = Some(Trouble::Failed(tail.counter(), cursor.read(0).failure()))
                }
                _ => self.trouble = Some(Trouble::Nonsense),
            }
        }
    }
}

/// Shows `each` the completions that wait, and releases them.
#[inline(always)]
fn read_all(cursor: &mut Cursor, mut each: impl FnMut(&Cursor, Tail)) {
    let start = cursor.index();
    while let Some(tail) = cursor.poll(0) {
        each(cursor, tail);
        cursor.advance(1);
    }
    if cursor.index() != start {
        cursor.publish();
    }
}

pub(super) enum Source {
    Own(Cursor),
    Shared(Membership),
}

impl Source {
    /// The news since the last call. While another thread reads a shared ring, there is none.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> News {
        let mut news = News::default();
        match self {
            Self::Own(cursor) => read_all(cursor, |cursor, tail| news.add(cursor, tail)),
            Self::Shared(member) => news = member.poll(),
        }
        news
    }

    /// Gives up any share of a group's ring.
    pub(super) fn leave(&mut self) {
        if let Self::Shared(member) = self {
            member.leave();
        }
    }

    /// As `poll`, but waits its turn.
    pub(super) fn drain(&mut self) -> News {
        match self {
            Self::Own(_) => self.poll(),
            Self::Shared(member) => lock(&member.group.state).collect(member.qpn),
        }
    }
}

/// A completion ring that several queues share. Whichever polls sorts the news for all.
pub(super) struct Group {
    pub(super) cq: Arc<Cq>,
    state: Mutex<State>,
}

struct State {
    cursor: Cursor,
    /// The entries that no member has reserved.
    spare: u32,
    mailboxes: Vec<(u32, News)>,
}

impl State {
    fn collect(&mut self, qpn: u32) -> News {
        read_all(&mut self.cursor, |cursor, tail| {
            if let Some((_, news)) = self
                .mailboxes
                .iter_mut()
                .find(|(qpn, _)| *qpn == tail.queue_number())
            {
                news.add(cursor, tail);
            }
        });
        let ours = self.mailboxes.iter_mut().find(|(other, _)| *other == qpn);
        ours.map(|(_, news)| std::mem::take(news))
            .unwrap_or_default()
    }
}

impl Group {
    /// The port's group of this name, or its successor if its ring has overrun.
    pub(super) fn find(device: &Device, name: u16, options: &CqOptions) -> Result<Arc<Self>> {
        let mut key = u64::from(name);
        loop {
            let group = device.shared(key, || {
                let cq = Cq::new(&device.context, options)?;
                // SAFETY: the ring is new, and is held beside its cursor.
                let cursor = unsafe { Cursor::new(cq.ring().into()) };
                let state = State {
                    spare: cursor.count(),
                    cursor,
                    mailboxes: Vec::new(),
                };
                Ok(Arc::new(Self {
                    cq,
                    state: state.into(),
                }))
            })?;
            if !group.cq.is_broken() {
                return Ok(group);
            }
            key += 1 << u16::BITS;
        }
    }

    /// The last WQE of a queue that was sent, among the CQEs that other queues have read for it.
    pub(super) fn last_sorted(&self, qpn: u32) -> Option<u16> {
        let state = lock(&self.state);
        let ours = state.mailboxes.iter().find(|(other, _)| *other == qpn);
        ours?.1.sent
    }

    /// Reserves `entries` of the ring for a queue.
    pub(super) fn join(self: Arc<Self>, qpn: u32, entries: u32) -> Result<Membership> {
        let mut state = lock(&self.state);
        state.spare = state.spare.checked_sub(entries).ok_or_else(|| {
            Error::invalid("the group's completion queue is too small for this queue; set up its largest queue first")
        })?;
        state.mailboxes.push((qpn, News::default()));
        drop(state);
        Ok(Membership {
            group: self,
            qpn,
            entries,
        })
    }
}

pub(super) struct Membership {
    group: Arc<Group>,
    qpn: u32,
    entries: u32,
}

impl Membership {
    #[inline(never)]
    fn poll(&self) -> News {
        self.group
            .state
            .try_lock()
            .map(|mut state| state.collect(self.qpn))
            .unwrap_or_default()
    }

    fn leave(&mut self) {
        let mut state = lock(&self.group.state);
        state.mailboxes.retain(|(qpn, _)| *qpn != self.qpn);
        state.spare += std::mem::take(&mut self.entries);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}
