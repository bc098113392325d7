//! `rte_security` on a port. A session enters the card with its first flow, and keeps its numbers there
//! until it is destroyed.

mod capabilities;
mod ipsec;
mod macsec;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::LazyLock;

use dpdk_sys::*;
use pollux_ethdev::crypto::{AssociationId, Key};
use pollux_ethdev::driver::{Association, AssociationDriver, IdLease, Transform, verdict};
use pollux_ethdev::flow::{Header, Masked, Metadata, Rule};
use pollux_ethdev::{Capabilities, Error, Port, Result};
use pollux_pmd::adapter::Mlx5;

use super::Adapter;
use crate::boundary::status;

pub struct Security {
    /// By the address of DPDK's own part of each.
    sessions: BTreeMap<usize, Session>,
    macsec: macsec::Channels,
    /// DPDK counts in it, so it is reached only by its pointer.
    context: Option<Box<std::cell::UnsafeCell<rte_security_ctx>>>,
}

pub struct Session {
    lease: IdLease,
    pub egress: bool,
    pub is_macsec: bool,
    /// A MACsec channel may receive by several.
    keys: Vec<(Transform, Key)>,
    /// Those of the keys that a flow has put in the card. They have no frames.
    in_card: Vec<Box<dyn AssociationDriver>>,
}

impl Session {
    /// What it is for the frames that a rule matches.
    pub fn associations<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = Association<'a>> {
        self.keys
            .iter()
            .map(move |&(transform, ref key)| Association {
                id: match transform {
                    // An mbuf asks for MACsec by a flag alone.
                    Transform::Macsec(_) if self.egress => AssociationId::BY_PATTERN,
                    _ => self.lease.id(),
                },
                egress: self.egress,
                transform,
                pattern: &rule.pattern,
                priority: rule.priority,
                key,
            })
    }

    /// Makes the pattern of its encrypted frames into that of the same frames once it has decrypted them.
    pub fn narrow_to_decrypted(&self, pattern: &mut Vec<Header>) {
        for header in pattern.iter_mut() {
            match (header, self.keys.first()) {
                (Header::Esp(esp), Some(&(Transform::Esp { spi, .. }, _))) => esp.spi = spi.into(),
                // The type was the SecTAG's.
                (Header::Ethernet(it), _) if self.is_macsec => it.ethertype = Masked::any(),
                _ => {}
            }
        }
        let verdict = Metadata::new().value(verdict::PRESENT | self.lease.id().to_bits());
        pattern.extend(self.is_macsec.then_some(Header::from(verdict)));
    }

    /// Gives it those frames, for as long as the result is kept.
    pub fn attach(
        &mut self,
        port: &Port<Mlx5>,
        rule: &Rule,
    ) -> Result<Vec<Box<dyn AssociationDriver>>> {
        let mut in_card = std::mem::take(&mut self.in_card);
        let attach = |(index, association)| match in_card.get::<usize>(index) {
            Some(known) => known.share(Some(&association)),
            None => {
                let new = port.add_association(&association)?;
                in_card.push(new.share(None)?);
                Ok(new)
            }
        };
        let attached = self.associations(rule).enumerate().map(attach).collect();
        self.in_card = in_card;
        attached
    }
}

impl Security {
    /// Gives a port its context, if it has an engine.
    ///
    /// # Safety
    ///
    /// The port is allocated, and the result is kept until it is closed.
    pub unsafe fn offer(dev: *mut rte_eth_dev, limits: &Capabilities) -> Self {
        let context = limits.tx_offloads.encrypts().then(|| rte_security_ctx {
            device: dev.cast(),
            ops: &*OPERATIONS,
            flags: RTE_SEC_CTX_F_FAST_SET_MDATA,
            ..Default::default()
        });
        let context = context.map(|it| Box::new(std::cell::UnsafeCell::new(it)));
        // SAFETY: the port is ours to fill in.
        unsafe {
            (*dev).security_ctx = context
                .as_ref()
                .map_or(std::ptr::null_mut(), |it| it.get().cast())
        };
        Self {
            sessions: BTreeMap::new(),
            macsec: Default::default(),
            context,
        }
    }

    pub fn session(&self, address: usize) -> Result<&Session> {
        self.sessions.get(&address).ok_or_else(no_such_session)
    }

    pub fn session_mut(&mut self, address: usize) -> Result<&mut Session> {
        self.sessions.get_mut(&address).ok_or_else(no_such_session)
    }
}

fn no_such_session() -> Error {
    Error::invalid("this port has no such security session")
}

impl Drop for Security {
    fn drop(&mut self) {
        if let Some(context) = &mut self.context {
            // SAFETY: DPDK's table of ports is static.
            unsafe {
                (*context.get_mut().device.cast::<rte_eth_dev>()).security_ctx =
                    std::ptr::null_mut()
            };
        }
    }
}

static OPERATIONS: LazyLock<rte_security_ops> = LazyLock::new(|| rte_security_ops {
    session_create: Some(create),
    session_destroy: Some(destroy),
    session_get_size: Some(private_size),
    capabilities_get: Some(capabilities::of_port),
    macsec_sa_create: Some(macsec::add_key),
    macsec_sa_destroy: Some(macsec::remove_key),
    macsec_sc_create: Some(macsec::add_channel),
    macsec_sc_destroy: Some(macsec::remove_channel),
    ..Default::default()
});

fn on_port<T: crate::boundary::Success>(
    device: *mut c_void,
    call: impl FnOnce(&mut Adapter) -> Result<T>,
) -> c_int {
    status(|| super::with(device.cast(), call))
}

/// No key goes into the application's pool.
extern "C" fn private_size(_: *mut c_void) -> c_uint {
    0
}

unsafe extern "C" fn create(
    device: *mut c_void,
    conf: *mut rte_security_session_conf,
    out: *mut rte_security_session,
) -> c_int {
    // SAFETY: DPDK refuses null settings, whose protocol says which member they have, and has just
    // taken the session from its pool.
    on_port(device, |adapter| unsafe {
        let (conf, offered) = (&*conf, adapter.port.capabilities().tx_offloads);
        let (egress, keys) = match (conf.protocol, conf.action_type) {
            (RTE_SECURITY_PROTOCOL_IPSEC, RTE_SECURITY_ACTION_TYPE_INLINE_CRYPTO)
                if offered.contains(ipsec::OFFLOAD) =>
            {
                ipsec::read(&conf.__bindgen_anon_1.ipsec, conf.crypto_xform)?
            }
            (RTE_SECURITY_PROTOCOL_MACSEC, RTE_SECURITY_ACTION_TYPE_INLINE_PROTOCOL)
                if offered.contains(macsec::OFFLOAD) =>
            {
                adapter
                    .security
                    .macsec
                    .read(&conf.__bindgen_anon_1.macsec)?
            }
            _ => {
                return Err(Error::unsupported(
                    "the port has no such protocol and action; see its security capabilities",
                ));
            }
        };
        let lease = IdLease::new()?;
        (*out).fast_mdata = lease.id().to_bits().into();
        adapter.security.sessions.insert(
            out.addr(),
            Session {
                lease,
                egress,
                is_macsec: conf.protocol == RTE_SECURITY_PROTOCOL_MACSEC,
                keys,
                in_card: Vec::new(),
            },
        );
        Ok(())
    })
}

extern "C" fn destroy(device: *mut c_void, session: *mut rte_security_session) -> c_int {
    on_port(device, |adapter| {
        adapter.security.session(session.addr())?;
        adapter.flows.secured.end_session(session.addr());
        adapter.security.sessions.remove(&session.addr());
        Ok(())
    })
}
