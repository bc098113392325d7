//! A port's link, its kernel interface and its events.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use super::Port;
use crate::driver::PortDriver;
use crate::error::check_range;
use crate::{Event, Link, Module, Pause, Result, WallClock};

impl<D: PortDriver + ?Sized> Port<D> {
    /// The state of the link now.
    ///
    /// # Errors
    /// `NotFound` if the interface has left this network namespace.
    pub fn link(&self) -> Result<Link> {
        self.present()?.link()
    }

    /// Brings the kernel's interface, and so the link, up or down.
    ///
    /// # Errors
    /// `PermissionDenied` for a change without `CAP_NET_ADMIN`.
    pub fn set_link_up(&mut self, up: bool) -> Result<()> {
        self.check_present()?;
        self.driver.set_link_up(up)
    }

    /// The MTU of the kernel's interface, which is the port's too.
    ///
    /// # Errors
    /// As [`link`](Self::link).
    pub fn mtu(&self) -> Result<u16> {
        self.present()?.mtu()
    }

    /// Changes the MTU. A queue that exists keeps its buffers.
    ///
    /// # Errors
    /// `InvalidInput` outside the port's limits. `WrongState` if a receive queue cannot hold such
    /// frames. `PermissionDenied` for a change without `CAP_NET_ADMIN`.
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
    ///
    /// # Errors
    /// `Unsupported` if the interface has no such settings.
    pub fn pause(&self) -> Result<Pause> {
        self.present()?.pause()
    }

    /// Changes the flow-control settings.
    ///
    /// # Errors
    /// As [`pause`](Self::pause), and `PermissionDenied` for a change without `CAP_NET_ADMIN`.
    pub fn set_pause(&mut self, pause: Pause) -> Result<()> {
        self.check_present()?;
        self.driver.set_pause(pause)
    }

    /// Describes the plug-in module.
    ///
    /// # Errors
    /// `PermissionDenied` without `CAP_NET_ADMIN`. The kernel's refusal, if the port has no module.
    pub fn module(&self) -> Result<Module> {
        self.present()?.module()
    }

    /// Fills `data` from the module's EEPROM, starting at `offset`.
    ///
    /// # Errors
    /// As [`module`](Self::module), and `InvalidInput` beyond the end of the EEPROM.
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
    ///
    /// # Errors
    /// `Unsupported` if the card's clock cannot be read.
    pub fn clock(&self) -> Result<u64> {
        self.present()?.clock()
    }

    /// A handle that turns the card's ticks into the time of day, for pollers to share. After the
    /// port closes it runs on at its last rate.
    ///
    /// # Errors
    /// `Unsupported` if the card's clock cannot be read, or its frequency is unknown.
    pub fn wall_clock(&self) -> Result<WallClock> {
        self.present()?.wall_clock()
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

/// The [`event_fd`](Port::event_fd).
impl<D: PortDriver + ?Sized> AsFd for Port<D> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event_fd()
    }
}

impl<D: PortDriver + ?Sized> AsRawFd for Port<D> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
