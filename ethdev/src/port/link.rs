//! A port's link, its kernel interface and its events.

use std::os::fd::BorrowedFd;

use super::Port;
use super::resolve::check_range;
use crate::driver::PortDriver;
use crate::{Event, Link, Module, Pause, Result};

impl<D: PortDriver + ?Sized> Port<D> {
    /// The state of the link now.
    pub fn link(&self) -> Result<Link> {
        self.present()?.link()
    }

    /// Brings the kernel's interface, and so the link, up or down.
    pub fn set_link_up(&mut self, up: bool) -> Result<()> {
        self.check_present()?;
        self.driver.set_link_up(up)
    }

    /// The MTU of the kernel's interface, which is the port's too.
    pub fn mtu(&self) -> Result<u16> {
        self.present()?.mtu()
    }

    /// Changes the MTU. A queue that exists keeps its buffers, and counts a frame that does not
    /// fit them as oversize.
    pub fn set_mtu(&mut self, mtu: u16) -> Result<()> {
        self.check_present()?;
        let limits = self.capabilities();
        check_range("the MTU", mtu, limits.min_mtu, limits.max_mtu)
            .map_err(|error| error.about(&self.info().name))?;
        self.driver.set_mtu(mtu)?;
        self.config.mtu = Some(mtu);
        Ok(())
    }

    /// The flow-control settings.
    pub fn pause(&self) -> Result<Pause> {
        self.present()?.pause()
    }

    /// Changes the flow-control settings.
    pub fn set_pause(&mut self, pause: Pause) -> Result<()> {
        self.check_present()?;
        self.driver.set_pause(pause)
    }

    /// Describes the plug-in module.
    pub fn module(&self) -> Result<Module> {
        self.present()?.module()
    }

    /// Fills `data` from the module's EEPROM, starting at `offset`.
    pub fn read_module(&self, offset: u32, data: &mut [u8]) -> Result<()> {
        let (wanted, size) = (data.len(), self.module()?.eeprom_len);
        if u64::from(offset) + wanted as u64 > size.into() {
            return Err(self.invalid(format!(
                "cannot read {wanted} bytes at {offset}: the module's EEPROM has {size}"
            )));
        }
        self.driver.read_module(offset, data)
    }

    /// The card's clock, in the ticks of packet timestamps.
    /// See [`Capabilities::clock_khz`](crate::Capabilities::clock_khz).
    pub fn clock(&self) -> Result<u64> {
        self.present()?.clock()
    }

    /// Takes the oldest event, without waiting.
    pub fn next_event(&self) -> Option<Event> {
        self.driver.next_event()
    }

    /// A descriptor that is readable while an event waits.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.driver.event_fd()
    }

    fn present(&self) -> Result<&D> {
        self.check_present().map(|()| &*self.driver)
    }
}
