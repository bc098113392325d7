//! Receive queues that ports share. They have one slot, whose queue the first to start makes and the last
//! to stop destroys.

use pollux_ethdev::driver::{Claim, QueueDriver, RxCounters};
use pollux_ethdev::{Error, Result};

use super::{Adapter, Direction, Receive};
use crate::burst::{QueueSlot, RxQueue};

impl Receive {
    pub(super) fn is_shared(&self) -> bool {
        self.conf.share_group > 0
    }

    pub(super) fn shared_slot(
        &self,
        adapter: &Adapter,
        index: u16,
    ) -> Result<&'static QueueSlot<RxQueue>> {
        let name = [
            adapter.switch_domain.0,
            self.conf.share_group,
            self.conf.share_qid,
        ];
        QueueSlot::named(name, (adapter.data().port_id, index))
    }
}

impl Adapter {
    pub(super) fn join_shared(&mut self, index: u16, running: bool) -> Result<()> {
        let (entry, port) = (
            self.entry::<Receive>(index)
                .map(|it| (it.settings, it.slot)),
            self.data().port_id,
        );
        let (settings, slot) = entry?;
        let join = |held: &mut Option<RxQueue>| -> Result<(_, Claim<RxCounters>)> {
            let (setup, claim) = settings.setup(self, index)?;
            let queue = match held {
                Some(queue) if queue.buffers().pool() != settings.pools.first() => {
                    return Err(Error::invalid(
                        "the ports of a shared queue need one pool; give each the same",
                    ));
                }
                Some(queue) => queue.join(&setup).map(|()| queue)?,
                None => held.insert(settings.fill(self, setup)?),
            };
            let info = queue.info();
            queue
                .set_member_running((port, index), running)
                .inspect_err(|_| settings.take_down(held, (port, index)))?;
            Ok((info, claim))
        };
        let made = slot.control(join)??;
        self.entry::<Receive>(index)?.made = Some(made);
        Ok(())
    }
}
