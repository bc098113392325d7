//! What the kernel tells the card of its interface: addresses, filters, loopback and tunnels.

use crate::card::Vport;
use crate::firmware::Status::{BadParameter, LimitExceeded};
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::vport::MTU_OVERHEAD;
use crate::firmware::{Command, Host, Verdict, caps};
use crate::frame::{MTU_RANGE, VXLAN_PORT};

commands! {
    pub(super) fn find;
    MODIFY_NIC_VPORT_CONTEXT = 0x755, modify_nic_vport_context, LIST;
    ADD_VXLAN_UDP_DPORT = 0x827, change_vxlan_ports, 16;
    DELETE_VXLAN_UDP_DPORT = 0x828, change_vxlan_ports, 16;
}

/// Where the list of addresses or VLANs begins.
const LIST: usize = 512;
fields! {
    at 0x60;
    SETS_UNKNOWN = 0x0:20, SETS_UNICAST_LOOPBACK = 0x14:1, SETS_MULTICAST_LOOPBACK = 0x15:1,
    SETS_IDENTITY = 0x16:3, SETS_MTU = 0x19:1, SETS_EVENTS = 0x1a:1, SETS_PROMISCUITY = 0x1b:1,
    SETS_PERMANENT_MAC = 0x1c:1, SETS_LIST = 0x1d:1, SETS_ROCE = 0x1e:1,
}
fields! {
    at 0x800;
    NO_MULTICAST_LOOPBACK = 0x1d:1, NO_UNICAST_LOOPBACK = 0x1e:1, MTU = 0x130:16,
    ALL_MULTICAST = 0x781:1, PROMISCUOUS = 0x782:1, LIST_TYPE = 0x785:3, LIST_SIZE = 0x794:12,
}
fields! { UDP_PORT = 0x70:16 }

/// What registers set and only give back. The simulated cable carries no pause frames.
#[derive(Default)]
pub(in crate::firmware) struct PortSettings {
    /// Whether pause frames are sent, and whether they are honoured.
    pub(super) pause: [bool; 2],
    /// The link modes that are advertised, if not all; and whether they are forced.
    pub(super) link_modes: Option<(u32, bool)>,
    pub(super) description: Option<Vec<u8>>,
}

/// The interface's MTU, from the card's.
pub(super) fn interface_mtu(card_mtu: u32) -> Verdict<u16> {
    let mtu =
        Some(card_mtu.saturating_sub(MTU_OVERHEAD) as u16).filter(|it| MTU_RANGE.contains(it));
    mtu.ok_or(BadParameter.because("the port cannot have that MTU"))
}

impl<H: Host> Command<'_, H> {
    fn modify_nic_vport_context(&mut self) -> Verdict {
        self.kernel_only()?;
        self.own_vport()?;
        let fixed = [
            SETS_UNKNOWN,
            SETS_IDENTITY,
            SETS_EVENTS,
            SETS_PERMANENT_MAC,
            SETS_ROCE,
        ];
        self.forbid(&fixed, "the function cannot change that of its own vport")?;
        let mut vport = self.card.ports[self.function].vport.clone();
        if self.is_set(SETS_MTU) {
            vport.mtu = interface_mtu(self.get(MTU))?;
        }
        if self.is_set(SETS_PROMISCUITY) {
            vport.all_multicast = self.is_set(ALL_MULTICAST);
            vport.promiscuous = self.is_set(PROMISCUOUS);
        }
        if self.is_set(SETS_LIST) {
            self.set_list(&mut vport)?;
        }
        if self.is_set(SETS_UNICAST_LOOPBACK) || self.is_set(SETS_MULTICAST_LOOPBACK) {
            let is_off = self.is_set(NO_UNICAST_LOOPBACK) && self.is_set(NO_MULTICAST_LOOPBACK);
            self.card.functions[self.function].local_loopback = !is_off;
        }
        self.card.configure_port(self.function, vport);
        Ok(())
    }

    fn set_list(&self, vport: &mut Vport) -> Verdict {
        const UNICAST: u32 = 0;
        const MULTICAST: u32 = 1;
        let (kind, size) = (self.get(LIST_TYPE), self.get(LIST_SIZE));
        let log_most = caps::LOG_VPORT_LISTS.get(kind as usize);
        let log_most = log_most.ok_or(BadParameter.because("a vport has no such list"))?;
        LimitExceeded.unless(size <= 1 << log_most, "the vport's list is too long")?;
        let entries = self.list(LIST, u64::from(size) * 8)?.as_chunks::<8>().0;
        let mut macs = entries.iter().map(|&[_, _, mac @ ..]| mac);
        match kind {
            // Linux lists the interface's own address first.
            UNICAST => {
                vport.mac = macs
                    .next()
                    .unwrap_or(self.card.functions[self.function].permanent_mac);
                vport.extra_macs = macs.collect();
            }
            MULTICAST => vport.group_macs = macs.collect(),
            // The card's switch does not filter by VLAN. The kernel's own flow table does.
            _ => {}
        }
        Ok(())
    }

    fn change_vxlan_ports(&mut self) -> Verdict {
        self.kernel_only()?;
        let is_known = self.get(UDP_PORT) == VXLAN_PORT.into();
        LimitExceeded.unless(
            is_known,
            "this card finds VXLAN only on its registered port",
        )
    }
}
