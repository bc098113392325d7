//! Queries of the function's own vport.

use super::commands::commands;
use super::field::{Field, fields};
use super::{Command, Host, Verdict, header};

commands! {
    pub(super) fn find;
    QUERY_VPORT_STATE = 0x750, query_vport_state, 16;
    QUERY_NIC_VPORT_CONTEXT = 0x754, query_nic_vport_context, 16;
    QUERY_VPORT_COUNTER = 0x770, query_vport_counter, 32;
}

fields! { OTHER_VPORT = 0x40:1, VPORT = 0x50:16, LIST_TYPE = 0x65:3, CLEAR = 0xc0:1 }
fields! { ADMIN_STATE = 0x78:4, STATE = 0x7c:4 }
fields! {
    at 0x80;
    INLINE_MODE = 0x5:3, NO_MULTICAST_LOOPBACK = 0x1d:1, NO_UNICAST_LOOPBACK = 0x1e:1,
    MTU = 0x130:16, IMAGE_GUID = 0x140:64, PORT_GUID = 0x180:64, NODE_GUID = 0x1c0:64,
    ALL_MULTICAST = 0x781:1, PROMISCUOUS = 0x782:1, PERMANENT_MAC = 0x7b0:48,
}
// The packets and then the bytes. The card does not count broadcast and multicast apart.
fields! { RECEIVED = 0x480:64, SENT = 0x500:64 }

/// What the card's MTU counts beside the interface's: the header, a tag and the FCS.
pub(super) const MTU_OVERHEAD: u32 = 22;

impl<H: Host> Command<'_, H> {
    pub(super) fn own_vport(&self) -> Verdict {
        match self.is_set(OTHER_VPORT) {
            true => self.forbid(&[VPORT], "the function manages no other vport"),
            false => Ok(()),
        }
    }

    fn query_vport_state(&mut self) -> Verdict {
        const FOLLOWS_THE_PORT: u32 = 2;
        self.own_vport()?;
        self.reply(ADMIN_STATE, FOLLOWS_THE_PORT);
        self.reply(STATE, self.card.ports[self.function].link_up);
        Ok(())
    }

    fn query_nic_vport_context(&mut self) -> Verdict {
        self.own_vport()?;
        self.forbid(
            &[LIST_TYPE],
            "this card does not give its lists of addresses",
        )?;
        let function = &self.card.functions[self.function];
        let (mac, loopback) = (function.permanent_mac, function.local_loopback);
        let vport = self.card.ports[self.function].vport.clone();
        self.reply(INLINE_MODE, self.caps().inline_l2);
        self.reply(NO_UNICAST_LOOPBACK, !loopback);
        self.reply(NO_MULTICAST_LOOPBACK, !loopback);
        self.reply(MTU, u32::from(vport.mtu) + MTU_OVERHEAD);
        self.reply(ALL_MULTICAST, vport.all_multicast);
        self.reply(PROMISCUOUS, vport.promiscuous);
        for field in [IMAGE_GUID, PORT_GUID, NODE_GUID] {
            self.reply(field, crate::card::guid_of(mac));
        }
        PERMANENT_MAC.set_bytes(self.output, &mac);
        Ok(())
    }

    fn query_vport_counter(&mut self) -> Verdict {
        self.own_vport()?;
        self.forbid(
            &[CLEAR, header::OP_MOD],
            "this card cannot clear a vport's counters",
        )?;
        let all = self.card.ports[self.function].hardware_counters(0);
        let mut give = |field: Field, packets: u64, bytes: u64| {
            self.reply(field, packets);
            self.reply(field.plus(64), bytes);
        };
        give(RECEIVED, all.rx_packets, all.rx_bytes);
        give(SENT, all.tx_packets, all.tx_bytes);
        Ok(())
    }
}
