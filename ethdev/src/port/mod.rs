//! A port's life cycle: configure, set up queues, start, stop, close.

mod link;
mod resolve;
mod rules;
mod shared;
mod statistics;
mod steering;

use std::fmt;

use resolve::check_range;
use shared::Shared;

use crate::driver::{PortDriver, RxCounters, TxCounters};
use crate::flow::RuleBook;
use crate::slots::{Claim, Slots};
use crate::{
    Capabilities, Error, ErrorKind, Filters, Pool, PortConfig, PortInfo, Result, Rss, RxConfig,
    RxQueue, TxConfig, TxQueue,
};

/// One Ethernet port.
///
/// A call that fails changes nothing. Dropping the port closes it: its traffic returns to the
/// kernel, and whatever it changed on the kernel's interface is put back.
///
/// Beside the errors that each call lists, it fails with [`ErrorKind::Removed`] once the card has
/// gone, and passes on any refusal by the kernel or the card.
///
/// The type parameter is for drivers. A program writes plain `Port`.
///
/// This gives each of several threads a pair of queues, with the flows spread over them:
///
/// ```
/// use pollux_ethdev::{Pool, Port, PortConfig, Result, RxConfig, RxQueue, TxConfig, TxQueue};
///
/// fn start(port: &mut Port, pool: &Pool, threads: u16) -> Result<Vec<(RxQueue, TxQueue)>> {
///     port.configure(&PortConfig::new().rx_queues(threads).tx_queues(threads))?;
///     let mut pairs = Vec::new();
///     for index in 0..threads {
///         let rx = port.rx_queue(index, pool, &RxConfig::new().descriptors(1024))?;
///         pairs.push((rx, port.tx_queue(index, &TxConfig::new())?));
///     }
///     port.start()?;
///     Ok(pairs)
/// }
/// ```
pub struct Port<D: PortDriver + ?Sized = dyn PortDriver> {
    driver: Box<D>,
    config: PortConfig,
    configured: bool,
    started: bool,
    filters: Filters,
    rules: RuleBook,
    shared: Shared,
    /// The RSS table that stands in for the default one until the port stops.
    reduced_table: Option<Vec<u16>>,
    rx: Slots<RxCounters>,
    tx: Slots<TxCounters>,
}

impl<D: PortDriver + ?Sized> Port<D> {
    /// What the port is.
    pub fn info(&self) -> &PortInfo {
        self.driver.info()
    }

    /// What the port can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.info().capabilities
    }

    /// The settings in force. Before the first [`configure`](Self::configure) there are no queues.
    pub fn config(&self) -> &PortConfig {
        &self.config
    }

    /// Applies settings. The port must be stopped, with its queues dropped.
    /// Filters and flow rules stay.
    ///
    /// # Errors
    /// `WrongState` if the port is started or has queues. `InvalidInput` for a setting out of
    /// range, or a rule that no longer fits. `Unsupported` for an offload or a hash that the card
    /// lacks. For the MTU, as [`set_mtu`](Self::set_mtu).
    pub fn configure(&mut self, config: &PortConfig) -> Result<()> {
        self.check_present()?;
        if self.started {
            return Err(self.wrong_state("stop the port before configuring it"));
        }
        if self.rx.first(true).or(self.tx.first(true)).is_some() {
            return Err(self.wrong_state("drop the port's queues before configuring it"));
        }
        let (rules, shared) = (
            self.rules.shapes(),
            self.shared.rss.values().map(|it| &it.0),
        );
        let config = resolve::config(config, self.capabilities(), &self.rss().key, rules, shared);
        let config = config.map_err(|error| error.about(&self.info().name))?;
        self.rx
            .reserve(config.rx_queues, || self.driver.rx_counters())?;
        self.tx
            .reserve(config.tx_queues, || self.driver.tx_counters())?;
        self.driver.apply(&config, &self.filters)?;
        if let Some(Err(error)) = config.mtu.map(|mtu| self.driver.set_mtu(mtu)) {
            self.driver.apply(&self.config, &self.filters)?;
            return Err(error);
        }
        self.rx.configure(config.rx_queues);
        self.tx.configure(config.tx_queues);
        self.config = config;
        self.configured = true;
        Ok(())
    }

    /// Sets up a receive queue that fills buffers of `pool`.
    ///
    /// # Errors
    /// `WrongState` before the port is configured, or if the queue exists. `InvalidInput` for an
    /// index or a size out of range, or buffers too small for the MTU. `Exhausted` if the pool
    /// cannot fill the ring, or memory cannot be locked.
    pub fn rx_queue(&mut self, index: u16, pool: &Pool, config: &RxConfig) -> Result<RxQueue> {
        let claim = self.claim_rx(index, config)?;
        let driver = self.driver.rx_queue(&self.config, &claim, pool, config)?;
        Ok(RxQueue::new(driver, claim))
    }

    /// Sets up a transmit queue, which takes packets of any pool.
    ///
    /// # Errors
    /// `WrongState` before the port is configured, or if the queue exists. `InvalidInput` for an
    /// index, a size or a rate out of range. `Unsupported` for a rate limit on a card with none.
    /// `PermissionDenied` without `CAP_NET_RAW`.
    pub fn tx_queue(&mut self, index: u16, config: &TxConfig) -> Result<TxQueue> {
        let claim = self.claim_tx(index, config)?;
        let driver = self.driver.tx_queue(&self.config, &claim, config)?;
        Ok(TxQueue::new(driver, claim))
    }

    /// Lets the queues move packets, and takes the port's traffic from the kernel.
    /// Every receive queue must be set up. Starting a started port does nothing.
    ///
    /// # Errors
    /// `WrongState` before the port is configured. `InvalidInput` if a receive queue is missing.
    /// `PermissionDenied` without `CAP_NET_RAW`, or if a virtual function's filters need
    /// `CAP_NET_ADMIN`. `Exhausted` if the card has no room for the filters and rules.
    pub fn start(&mut self) -> Result<()> {
        self.check_configured()?;
        if self.started {
            return Ok(());
        }
        if let Some(index) = self.rx.first(false) {
            return Err(self.invalid(format!(
                "receive queue {index} is not set up, or was dropped; set it up, or configure fewer queues"
            )));
        }
        self.start_driver()?;
        self.started = true;
        Ok(())
    }

    /// Gives the traffic back to the kernel. The queues stay, and move nothing until a start.
    ///
    /// # Errors
    /// `Removed` once the card has gone. The port is stopped all the same.
    pub fn stop(&mut self) -> Result<()> {
        if std::mem::take(&mut self.started) {
            self.driver.stop();
        }
        self.restore_default_table()?;
        self.check_present()
    }

    /// Whether the port is started.
    pub fn is_started(&self) -> bool {
        self.started
    }

    /// Whether the card has gone.
    pub fn is_removed(&self) -> bool {
        self.driver.is_removed()
    }

    fn restore_default_table(&mut self) -> Result<()> {
        match self.reduced_table.take() {
            Some(table) if table == self.rss().table => self.set_rss(&self.rss().clone().table([])),
            _ => Ok(()),
        }
    }

    fn check_present(&self) -> Result<()> {
        if self.is_removed() {
            Err(Error::removed(&self.info().name))
        } else {
            Ok(())
        }
    }

    fn check_configured(&self) -> Result<()> {
        self.check_present()?;
        if self.configured {
            Ok(())
        } else {
            Err(self.wrong_state("configure the port first"))
        }
    }

    fn wrong_state(&self, remedy: &str) -> Error {
        Error::new(ErrorKind::WrongState, remedy).about(&self.info().name)
    }

    fn invalid(&self, message: String) -> Error {
        Error::invalid(message).about(&self.info().name)
    }
}

/// For drivers, and for adapters that set up queues over buffers of their own.
#[doc(hidden)]
impl<D: PortDriver + ?Sized> Port<D> {
    pub fn new(driver: Box<D>) -> Self {
        let info = driver.info();
        let rss = Rss::new().key(info.capabilities.default_rss_key.clone());
        Self {
            config: PortConfig::new().rx_queues(0).tx_queues(0).rss(rss),
            configured: false,
            started: false,
            filters: Filters {
                address: info.mac_address,
                ..Filters::default()
            },
            rules: RuleBook::default(),
            shared: Shared::default(),
            reduced_table: None,
            rx: Slots::new("receive"),
            tx: Slots::new("transmit"),
            driver,
        }
    }

    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Starts though some receive queues are not set up. Until the port stops, the default RSS
    /// table has only the others. A chosen table or a rule that leads to one is refused.
    pub fn start_with_missing_queues(&mut self) -> Result<()> {
        let present: Vec<_> = self.rx.claimed().collect();
        if self.started || present.is_empty() || self.rx.first(false).is_none() {
            return self.start();
        }
        let default = self.rss().clone().table([]);
        let queues = self.config.rx_queues;
        if *self.rss() == resolve::rss(&default, self.capabilities(), &default.key, queues)? {
            self.set_rss(&default.table(present))?;
            self.reduced_table = Some(self.rss().table.clone());
        }
        self.check_present()
            .and_then(|()| self.start_driver())
            .inspect_err(|_| _ = self.restore_default_table())?;
        self.started = true;
        Ok(())
    }

    /// Checks the settings and reserves the index, for as long as the claim is kept.
    pub fn claim_rx(&mut self, index: u16, config: &RxConfig) -> Result<Claim<RxCounters>> {
        self.check_configured()?;
        let most = self.capabilities().max_rx_descriptors;
        check_range(
            "the number of receive descriptors",
            config.descriptors,
            1,
            most,
        )
        .and_then(|()| self.rx.claim(index))
        .map_err(|error| error.about(&self.info().name))
    }

    /// Checks the settings and reserves the index, for as long as the claim is kept.
    pub fn claim_tx(&mut self, index: u16, config: &TxConfig) -> Result<Claim<TxCounters>> {
        self.check_configured()?;
        let limits = self.capabilities();
        let most = limits.max_tx_descriptors;
        match (config.rate_limit_kbps, limits.rate_limit_kbps) {
            (None, _) => Ok(()),
            (Some(rate), Some((least, most))) => {
                check_range("the rate limit in kb/s", rate, least, most)
            }
            (Some(_), None) => Err(Error::unsupported(
                "the card cannot pace a queue; leave the rate limit out",
            )),
        }
        .and_then(|()| {
            check_range(
                "the number of transmit descriptors",
                config.descriptors,
                1,
                most,
            )
        })
        .and_then(|()| match config.completion_group {
            Some(_) if config.low_latency => Err(Error::invalid(
                "a low-latency queue needs its own completions; leave the completion group out",
            )),
            _ => self.tx.claim(index),
        })
        .map_err(|error| error.about(&self.info().name))
    }
}

impl<D: PortDriver + ?Sized> fmt::Debug for Port<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port")
            .field("name", &self.info().name)
            .field("started", &self.started)
            .finish_non_exhaustive()
    }
}
