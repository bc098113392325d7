//! The secure associations and channels of which an application makes a MACsec session.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use dpdk_sys::*;
use pollux_ethdev::crypto::{Key, MacsecConfig};
use pollux_ethdev::driver::Transform;
use pollux_ethdev::{Error, ErrorKind, Result, TxOffloads};

use super::on_port;
use crate::boundary::array;

pub const OFFLOAD: TxOffloads = TxOffloads::MACSEC;
pub const WIDEST_WINDOW: u32 = 256;

#[derive(Clone)]
struct SecureAssociation {
    egress: bool,
    number: u8,
    first_packet: u32,
    key: Key,
}

#[derive(Default)]
pub struct Channels {
    keys: BTreeMap<u16, SecureAssociation>,
    /// The ids of each one's keys.
    channels: BTreeMap<u16, Vec<u16>>,
}

fn insert<T>(table: &mut BTreeMap<u16, T>, value: T) -> Result<usize> {
    let full = || {
        Error::new(
            ErrorKind::Exhausted,
            "the port has all the MACsec ids there are; destroy some",
        )
    };
    let id = (0..u16::MAX)
        .find(|it| !table.contains_key(it))
        .ok_or_else(full)?;
    table.insert(id, value);
    Ok(id.into())
}

fn missing(what: &str) -> Error {
    Error::invalid(format!("this port has no such MACsec {what}"))
}

impl Channels {
    /// Whether a session sends, and its keys.
    pub fn read(
        &self,
        settings: &rte_security_macsec_xform,
    ) -> Result<(bool, Vec<(Transform, Key)>)> {
        let (egress, mut config) = (
            settings.dir == RTE_SECURITY_MACSEC_DIR_TX,
            MacsecConfig::new(settings.sci, 0),
        );
        // SAFETY: both members are plain numbers, of which the direction chooses one.
        let (tx, rx) = unsafe {
            (
                &settings.__bindgen_anon_1.tx_secy,
                &settings.__bindgen_anon_1.rx_secy,
            )
        };
        let is_usual = if egress {
            config = config
                .encrypt(tx.encrypt() != 0)
                .send_sci(tx.send_sci() != 0);
            [0, 12].contains(&tx.sectag_off)
                && tx.scb() | tx.sectag_version() == 0
                && tx.end_station() != tx.send_sci()
        } else {
            let window = rx
                .replay_win_sz
                .clamp(32, WIDEST_WINDOW)
                .next_power_of_two() as u16;
            config = config.replay_window((rx.replay_protect() != 0).then_some(window));
            rx.preserve_sectag() | rx.preserve_icv() == 0
                && rx.replay_win_sz <= WIDEST_WINDOW
                && u32::from(rx.validate_frames()) == RTE_SECURITY_MACSEC_VALIDATE_STRICT
        };
        let key_len = match settings.alg {
            RTE_SECURITY_MACSEC_ALG_GCM_128 if is_usual && settings.cipher_off == 0 => 16,
            RTE_SECURITY_MACSEC_ALG_GCM_256 if is_usual && settings.cipher_off == 0 => 32,
            _ => {
                return Err(Error::unsupported(
                    "the card has GCM-AES with 32-bit numbers and no offset, a SecTAG after the addresses with either \
                     the SCI or the end station's bit, and strict validation that takes the tag off; choose those",
                ));
            }
        };
        let keyed = |id| {
            let fits =
                |it: &&SecureAssociation| it.egress == egress && it.key.expose().len() == key_len;
            let it = self
                .keys
                .get(id)
                .filter(fits)
                .ok_or_else(|| missing("key, of this direction and length"))?;
            let mut config = config.first_packet(it.first_packet);
            config.number = it.number;
            Ok((Transform::Macsec(config), it.key.clone()))
        };
        let ids = self
            .channels
            .get(&settings.sc_id)
            .ok_or_else(|| missing("channel"))?;
        Ok((egress, ids.iter().map(keyed).collect::<Result<_>>()?))
    }
}

pub unsafe extern "C" fn add_key(device: *mut c_void, conf: *mut rte_security_macsec_sa) -> c_int {
    // SAFETY: DPDK refuses null settings, and the application owes it a key as long as they say.
    let (conf, key) = unsafe { (&*conf, array((*conf).key.data, (*conf).key.length.into())) };
    on_port(device, |adapter| {
        let association = SecureAssociation {
            egress: conf.dir == RTE_SECURITY_MACSEC_DIR_TX,
            number: conf.an(),
            first_packet: conf.next_pn,
            key: Key::new(key),
        };
        insert(&mut adapter.security.macsec.keys, association)
    })
}

pub unsafe extern "C" fn add_channel(
    device: *mut c_void,
    conf: *mut rte_security_macsec_sc,
) -> c_int {
    // SAFETY: DPDK refuses null settings. Both members are plain numbers, of which the direction chooses one.
    let (direction, tx, rx) = unsafe {
        (
            (*conf).dir,
            &(*conf).__bindgen_anon_1.sc_tx,
            &(*conf).__bindgen_anon_1.sc_rx,
        )
    };
    on_port(device, |adapter| {
        let ids = match direction {
            RTE_SECURITY_MACSEC_DIR_TX if tx.re_key_en() != 0 => {
                return Err(Error::unsupported(
                    "the card does not change keys by itself; make a session for the next key",
                ));
            }
            RTE_SECURITY_MACSEC_DIR_TX => Vec::from_iter((tx.active() != 0).then_some(tx.sa_id)),
            _ => {
                let all = rx.sa_id.into_iter().zip(rx.sa_in_use);
                all.filter(|it| it.1 != 0 && rx.active() != 0)
                    .map(|it| it.0)
                    .collect()
            }
        };
        insert(&mut adapter.security.macsec.channels, ids)
    })
}

// From 23.07 these two are told the direction, which our ids do not need.

pub extern "C" fn remove_key(
    device: *mut c_void,
    id: u16,
    #[cfg(since_dpdk_23_07)] _: rte_security_macsec_direction,
) -> c_int {
    on_port(device, |it| {
        it.security
            .macsec
            .keys
            .remove(&id)
            .map(drop)
            .ok_or_else(|| missing("key"))
    })
}

pub extern "C" fn remove_channel(
    device: *mut c_void,
    id: u16,
    #[cfg(since_dpdk_23_07)] _: rte_security_macsec_direction,
) -> c_int {
    on_port(device, |it| {
        it.security
            .macsec
            .channels
            .remove(&id)
            .map(drop)
            .ok_or_else(|| missing("channel"))
    })
}
