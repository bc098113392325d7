//! MACsec (IEEE 802.1AE) with GCM-AES. The card does all of it, the packet numbers included.

use std::fmt;

use pollux_mempool::{Packet, RxInfo, TxFlags};

use super::association::{Association, AssociationDriver, IdLease, Transform, condemn};
use super::{AssociationId, Key, MacsecConfig, Refusal};
use crate::Result;

const ICV_LEN: usize = 16;

impl MacsecConfig {
    pub(crate) fn association<'a>(
        &self,
        lease: &IdLease,
        egress: bool,
        key: &'a Key,
    ) -> Association<'a> {
        Association {
            id: lease.id(),
            egress,
            transform: Transform::Macsec(*self),
            pattern: &[],
            priority: 0,
            key,
        }
    }
}

/// An outbound association. The card drops its packets once it is dropped, and after packet
/// number 2^32 - 1, so change to a new one before that.
pub struct MacsecSender {
    pub(crate) tag_len: usize,
    pub(crate) driver: Box<dyn AssociationDriver>,
    pub(crate) lease: IdLease,
}

impl MacsecSender {
    /// Has the card protect a frame as it leaves by this port, after its other offloads. Leave its
    /// [`TxOffload`](crate::TxOffload) alone from here on.
    ///
    /// # Errors
    /// `TooLong`, or `Offload` if it is protected already. A refused packet can no longer be sent.
    #[inline]
    pub fn protect(&self, packet: &mut Packet) -> Result<(), Refusal> {
        let (asked, mut length) = (packet.tx_offload(), packet.len());
        if asked.flags.contains(TxFlags::SEGMENT) {
            let parts = [
                asked.outer_l2_len,
                asked.outer_l3_len,
                asked.l2_len,
                asked.l3_len,
                asked.l4_len,
                asked.segment_size,
            ];
            length = length.min(parts.into_iter().map(usize::from).sum());
        }
        length += 4 * usize::from(asked.flags.contains(TxFlags::VLAN));
        let refusal = if asked.flags.contains(TxFlags::PROTECT) {
            Refusal::Offload
        } else if length + self.tag_len + ICV_LEN > self.driver.longest_frame() {
            Refusal::TooLong
        } else {
            packet.set_tx_offload(
                asked
                    .with(TxFlags::PROTECT)
                    .metadata(self.lease.id().to_bits()),
            );
            return Ok(());
        };
        condemn(packet);
        Err(refusal)
    }
}

/// An inbound association. While a port has any, it takes all MACsec frames, and the card drops those
/// that are forged, replayed or of no association. The others arrive without their tags.
pub struct MacsecReceiver {
    pub(crate) _driver: Box<dyn AssociationDriver>,
    pub(crate) lease: IdLease,
}

impl MacsecReceiver {
    /// What [`AssociationId::of`] gives for its frames.
    pub fn id(&self) -> AssociationId {
        self.lease.id()
    }

    /// Whether a frame came by this association. Frames with no protection still arrive too.
    #[inline]
    pub fn has_verified(&self, info: RxInfo) -> bool {
        AssociationId::of(info) == Some(self.id())
    }
}

impl fmt::Debug for MacsecSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MacsecSender")
            .field(&self.lease.id())
            .finish()
    }
}

impl fmt::Debug for MacsecReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MacsecReceiver").field(&self.id()).finish()
    }
}
