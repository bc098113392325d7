//! A port's associations, and its keys and queues for AES-XTS.

use super::Port;
use crate::crypto::{
    EspConfig, EspReceiver, EspSender, Key, MacsecConfig, MacsecReceiver, MacsecSender, XtsKey,
    XtsQueue,
};
use crate::driver::{Association, AssociationDriver, IdLease, PortDriver, Transform};
use crate::error::check_range;
use crate::{Error, Result, RxOffloads, TxOffloads};

const MOST_XTS_UNITS: u32 = 4096;

impl<D: PortDriver + ?Sized> Port<D> {
    /// Adds an outbound ESP association. Like rules, associations work while the port is started,
    /// and survive a stop.
    ///
    /// # Errors
    /// `WrongState` unless the port is configured with the `IPSEC` offload for this direction.
    /// `InvalidInput` for the settings or the key's length, or if this process has sent with the same
    /// key and salt before. `Exhausted` if the card has no room.
    pub fn esp_sender(&self, config: &EspConfig, key: &Key) -> Result<EspSender> {
        EspSender::new(config, key, &|it| self.add_association(it))
    }

    /// Adds an inbound ESP association.
    ///
    /// # Errors
    /// As [`esp_sender`](Self::esp_sender), but a key may come again. `InvalidInput` if another
    /// association takes the same frames.
    pub fn esp_receiver(&self, config: &EspConfig, key: &Key) -> Result<EspReceiver> {
        EspReceiver::new(config, key, &|it| self.add_association(it))
    }

    /// Adds an outbound MACsec association.
    ///
    /// # Errors
    /// As [`esp_sender`](Self::esp_sender), with the `MACSEC` offload, and the SCI for the salt.
    pub fn macsec_sender(&self, config: &MacsecConfig, key: &Key) -> Result<MacsecSender> {
        let (lease, tag_len) = (IdLease::new()?, config.tag_len());
        let driver = self.add_association(&config.association(&lease, true, key))?;
        Ok(MacsecSender {
            tag_len,
            driver,
            lease,
        })
    }

    /// Adds an inbound MACsec association.
    ///
    /// # Errors
    /// As [`esp_receiver`](Self::esp_receiver), with the `MACSEC` offload.
    pub fn macsec_receiver(&self, config: &MacsecConfig, key: &Key) -> Result<MacsecReceiver> {
        let lease = IdLease::new()?;
        let _driver = self.add_association(&config.association(&lease, false, key))?;
        Ok(MacsecReceiver { _driver, lease })
    }

    /// Gives the card a key for AES-XTS. The port need not be configured.
    ///
    /// # Errors
    /// `Unsupported` without [`Capabilities::xts`](crate::Capabilities::xts). `InvalidInput` for the
    /// key's length.
    pub fn xts_key(&self, key: &Key) -> Result<XtsKey> {
        self.check_xts()?;
        key.check_length("AES-XTS", [32, 64])?;
        self.driver.xts_key(key)
    }

    /// Makes a queue that holds at least so many data units of up to six buffers each.
    ///
    /// # Errors
    /// `Unsupported` as for [`xts_key`](Self::xts_key). `InvalidInput` unless `units` is from 1 to 4096.
    pub fn xts_queue(&self, units: u32) -> Result<XtsQueue> {
        self.check_xts()?;
        check_range("the units in a queue", units, 1, MOST_XTS_UNITS)?;
        self.driver.xts_queue(units).map(XtsQueue)
    }

    /// For adapters, which number ESP's packets themselves.
    #[doc(hidden)]
    pub fn add_association(&self, association: &Association) -> Result<Box<dyn AssociationDriver>> {
        self.validate_association(association)?;
        let add = || self.driver.add_association(association);
        match association.transform {
            Transform::Macsec(it) if association.egress => {
                association.key.spend(&it.sci.to_be_bytes(), add)
            }
            _ => add(),
        }
    }

    /// Says whether it could be added, given room and a new key.
    #[doc(hidden)]
    pub fn validate_association(&self, association: &Association) -> Result<()> {
        self.check_configured()?;
        association.key.check_length("AES-GCM", [16, 32])?;
        let (name, rx, tx) = match association.transform {
            Transform::Esp { .. } => ("IPSEC", RxOffloads::IPSEC, TxOffloads::IPSEC),
            Transform::Macsec(it) => it
                .check()
                .map(|()| ("MACSEC", RxOffloads::MACSEC, TxOffloads::MACSEC))?,
        };
        let (side, is_on) = match association.egress {
            true => ("transmit", self.config.tx_offloads.contains(tx)),
            false => ("receive", self.config.rx_offloads.contains(rx)),
        };
        match is_on {
            true => self.driver.validate_association(association),
            false => Err(self.wrong_state(&format!(
                "configure the port with the {side} offload {name} first"
            ))),
        }
    }

    /// Fails unless the port has the engine.
    #[doc(hidden)]
    pub fn check_xts(&self) -> Result<()> {
        self.check_present()?;
        let words = "AES-XTS needs DevX, and a card with crypto that takes keys in plain text; encrypt in software";
        match self.capabilities().xts {
            true => Ok(()),
            false => Err(Error::unsupported(words).about(&self.info().name)),
        }
    }
}
