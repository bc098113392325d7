//! A port's life cycle: configure, set up queues, start, stop, close.

mod crypto;
mod hairpin;
mod link;
mod resolve;
mod rules;
mod shared;
mod statistics;
mod steering;

use std::collections::BTreeSet;
use std::fmt;

pub use hairpin::{HairpinLink, HairpinQueue};
use shared::Shared;

use crate::driver::{PortDriver, RxCounters, TxCounters};
use crate::error::check_range;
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
    /// The receive queues that were last set up as hairpins.
    hairpins: BTreeSet<u16>,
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
        let driver = self
            .driver
            .rx_queue(&self.config, &claim, pool, &[], config)?;
        Ok(RxQueue::new(driver, claim))
    }

    /// Sets up a receive queue that splits each frame into a chain. Each part is a pool, and how many
    /// bytes go to a buffer of it. What is left fills whole buffers of the last pool.
    ///
    /// ```
    /// use pollux_ethdev::{Pool, Port, Result, RxConfig, RxQueue};
    ///
    /// fn headers_apart(port: &mut Port, small: &Pool, large: &Pool) -> Result<RxQueue> {
    ///     port.split_rx_queue(0, &[(small, 64), (large, large.data_room())], &RxConfig::new())
    /// }
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` for too many parts or none, or a length that is 0 or over its pool's data room.
    /// Otherwise as [`rx_queue`](Self::rx_queue).
    pub fn split_rx_queue(
        &mut self,
        index: u16,
        parts: &[(&Pool, usize)],
        config: &RxConfig,
    ) -> Result<RxQueue> {
        let fits = |&(pool, len): &(&Pool, usize)| {
            check_range("a part's length", len, 1, pool.data_room())
        };
        check_range(
            "the number of parts",
            parts.len(),
            1,
            self.capabilities().max_split_parts,
        )
        .and_then(|()| parts.iter().try_for_each(fits))
        .map_err(|error| error.about(&self.info().name))?;
        let claim = self.claim_rx(index, config)?;
        let driver = self
            .driver
            .rx_queue(&self.config, &claim, parts[0].0, parts, config)?;
        Ok(RxQueue::new(driver, claim))
    }

    /// Has a [shared](RxConfig::shared) queue serve as this port's receive queue `index` too, until it is
    /// dropped. So one poll and one ring's buffers serve many ports, each with its own statistics.
    ///
    /// Returns what [`RxInfo::member`](crate::RxInfo::member) says of this port's packets. For the port
    /// that made the queue, that is 0.
    ///
    /// ```
    /// use pollux_ethdev::{Pool, Port, Result, RxConfig, RxQueue};
    ///
    /// /// The ports are from one call of `Registry::open_all`, and are configured alike.
    /// fn one_queue(ports: &mut [Port], pool: &Pool) -> Result<RxQueue> {
    ///     let mut queue = ports[0].rx_queue(0, pool, &RxConfig::new().shared(true))?;
    ///     for port in &mut ports[1..] {
    ///         port.join_rx_queue(0, &mut queue)?;
    ///     }
    ///     Ok(queue)
    /// }
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` if the queue is not shared or has 256 members, if its port was not opened with this
    /// one or has other offloads, or if its buffers are too small for this one's MTU. Otherwise as
    /// [`rx_queue`](Self::rx_queue).
    pub fn join_rx_queue(&mut self, index: u16, queue: &mut RxQueue) -> Result<u8> {
        let member = u8::try_from(queue.joined.len() + 1)
            .map_err(|_| self.invalid("a queue has at most 256 members; make another".into()))?;
        let claim = self.claim_rx(index, &RxConfig::new().shared(true))?;
        self.driver
            .join_rx_queue(&self.config, &claim, &mut *queue.driver, member)?;
        queue.joined.push(claim);
        Ok(member)
    }

    /// Asks for one [`Event::RxThreshold`](crate::Event::RxThreshold) when the card has under `percent`
    /// of a receive queue's ring left to fill, as polling has fallen behind. Call it again for another.
    /// 0 asks for none.
    ///
    /// # Errors
    /// `Unsupported` without DevX. `InvalidInput` for a percentage over 99, or a queue that is not set up.
    pub fn set_rx_threshold(&mut self, queue: u16, percent: u8) -> Result<()> {
        self.check_present()?;
        if !self.capabilities().rx_threshold {
            return Err(Error::unsupported("a threshold needs DevX").about(&self.info().name));
        }
        if !self.rx.claimed().any(|it| it == queue) || self.hairpins.contains(&queue) {
            return Err(self.invalid(format!(
                "receive queue {queue} has no ring; set it up first"
            )));
        }
        check_range("the threshold in percent", percent, 0, 99)
            .map_err(|error| error.about(&self.info().name))?;
        self.driver.set_rx_threshold(queue, percent)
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
        self.start_with_missing_queues()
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
            hairpins: BTreeSet::new(),
            rx: Slots::new("receive"),
            tx: Slots::new("transmit"),
            driver,
        }
    }

    pub fn driver(&self) -> &D {
        &self.driver
    }

    /// Starts though some receive queues are not set up. Until the port stops, the default RSS
    /// table has only those with a ring. A chosen table or a rule that leads to one is refused.
    pub fn start_with_missing_queues(&mut self) -> Result<()> {
        let (hairpins, rings): (Vec<_>, _) =
            self.rx.claimed().partition(|it| self.hairpins.contains(it));
        let present = if rings.is_empty() { hairpins } else { rings };
        self.check_configured()?;
        if self.started || present.is_empty() && self.config.rx_queues > 0 {
            return self.start();
        }
        let default = self.rss().clone().table([]);
        let queues = self.config.rx_queues;
        if present.len() < queues.into()
            && *self.rss() == resolve::rss(&default, self.capabilities(), &default.key, queues)?
        {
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
        if config.shared && !self.capabilities().shared_rx {
            let words = "a shared receive queue needs DevX, and ConnectX-5 or later; give each port its own";
            return Err(Error::unsupported(words).about(&self.info().name));
        }
        let most = self.capabilities().max_rx_descriptors;
        check_range(
            "the number of receive descriptors",
            config.descriptors,
            1,
            most,
        )
        .and_then(|()| self.rx.claim(index))
        .inspect(|_| _ = self.hairpins.remove(&index))
        .map_err(|error| error.about(&self.info().name))
    }

    /// Checks the settings and reserves the index, for as long as the claim is kept.
    pub fn claim_tx(&mut self, index: u16, config: &TxConfig) -> Result<Claim<TxCounters>> {
        self.check_configured()?;
        let limits = self.capabilities();
        let most = limits.max_tx_descriptors;
        limits
            .check_rate_limit(config.rate_limit_kbps)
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
