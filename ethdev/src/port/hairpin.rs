//! Queues whose frames go out again without reaching the host.

use std::fmt;

use super::Port;
use crate::driver::{Claim, Opaque, PortDriver, RxCounters};
use crate::{Error, Result, RxConfig};

/// Takes the place of a receive queue. Its frames stay in the card, and leave by the port that
/// [links](Port::link_hairpin) it. Until then they are dropped.
///
/// ```
/// use pollux_ethdev::flow::Rule;
/// use pollux_ethdev::{HairpinLink, HairpinQueue, Port, Result};
///
/// /// The input has been configured with two receive queues, and the first is an ordinary one.
/// fn bypass(input: &mut Port, output: &Port, rule: &Rule) -> Result<(HairpinQueue, HairpinLink)> {
///     let queue = input.hairpin_queue(1)?;
///     let link = output.link_hairpin(&queue)?;
///     input.add_flow(rule)?;
///     Ok((queue, link))
/// }
/// ```
pub struct HairpinQueue {
    driver: Opaque,
    claim: Claim<RxCounters>,
}

/// A [`HairpinQueue`]'s frames leave for as long as this is kept.
#[must_use]
pub struct HairpinLink {
    _driver: Opaque,
}

impl<D: PortDriver + ?Sized> Port<D> {
    /// Sets up a hairpin queue at the index of a receive queue. Flow rules can lead to it. The
    /// default RSS table leaves it out, unless the port has no other queue.
    ///
    /// # Errors
    /// `Unsupported` if the port has no hairpins. Otherwise as [`rx_queue`](Self::rx_queue).
    pub fn hairpin_queue(&mut self, index: u16) -> Result<HairpinQueue> {
        self.check_hairpins()?;
        let claim = self.claim_rx(index, &RxConfig::new())?;
        let driver = self.driver.hairpin_queue(index)?;
        self.hairpins.insert(index);
        Ok(HairpinQueue { driver, claim })
    }

    /// Sends a hairpin queue's frames out of this port, which is the queue's own or another of
    /// its card. They meet this port's egress rules, and count in no queue's statistics.
    ///
    /// # Errors
    /// `Unsupported` if the port has no hairpins. `WrongState` if the queue has a link.
    pub fn link_hairpin(&self, queue: &HairpinQueue) -> Result<HairpinLink> {
        self.check_hairpins()?;
        let _driver = self.driver.link_hairpin(&queue.driver)?;
        Ok(HairpinLink { _driver })
    }

    fn check_hairpins(&self) -> Result<()> {
        self.check_present()?;
        if self.capabilities().hairpin {
            return Ok(());
        }
        let words = "hairpin queues need DevX, and ConnectX-5 or later; forward in software";
        Err(Error::unsupported(words).about(&self.info().name))
    }
}

impl HairpinQueue {
    /// The queue's index on its port.
    pub fn index(&self) -> u16 {
        self.claim.index()
    }
}

impl fmt::Debug for HairpinQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HairpinQueue").field(&self.index()).finish()
    }
}

impl fmt::Debug for HairpinLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HairpinLink").finish_non_exhaustive()
    }
}
