//! ACCESS_REG: the registers of the port, its cable and the firmware's image.

use super::port::interface_mtu;
use crate::firmware::Status::BadParameter;
use crate::firmware::commands::commands;
use crate::firmware::field::{Field, fields};
use crate::firmware::vport::MTU_OVERHEAD;
use crate::firmware::{Command, Host, Verdict, header};
use crate::frame::MTU_RANGE;

commands! {
    pub(super) fn find;
    ACCESS_REG = 0x805, access_reg, 16;
}

/// A register's fields lie here, in the command and in the reply.
const DATA: usize = 0x80;
fields! { REGISTER = 0x50:16 }
fields! { at DATA; LOCAL_PORT = 0x8:8 }

const PMLP: u32 = 0x5002;
const PMTU: u32 = 0x5003;
const PTYS: u32 = 0x5004;
const PAOS: u32 = 0x5006;
const PFCC: u32 = 0x5007;
const PPCNT: u32 = 0x5008;
const PCAM: u32 = 0x507f;
const NODE_DESCRIPTION: u32 = 0x6001;
const HOST_ENDIANNESS: u32 = 0x7004;
const MCIA: u32 = 0x9014;
const MCQS: u32 = 0x9060;
const MCQI: u32 = 0x9061;
const MCAM: u32 = 0x907f;

/// A copper link mode for each speed: its megabits, and its bit in PTYS.
const LINK_MODES: [(u32, u32); 6] = [
    (1000, 1),
    (10_000, 12),
    (25_000, 27),
    (40_000, 6),
    (50_000, 30),
    (100_000, 20),
];

impl<H: Host> Command<'_, H> {
    /// A write is answered as a read is.
    fn access_reg(&mut self) -> Verdict {
        self.kernel_only()?;
        let (register, writes) = (self.get(REGISTER), !self.is_set(header::OP_MOD));
        self.note(format!(
            "{register:#x}{}",
            if writes { " write" } else { "" }
        ));
        if (PMLP..=PPCNT).contains(&register) {
            // 0 means the function's own.
            BadParameter.unless(self.get(LOCAL_PORT) <= 1, "the function has one port")?;
            self.reply(LOCAL_PORT, 1_u32);
        }
        let owns_port = !self.caps().virtual_function;
        match (register, writes) {
            (PMTU, _) => self.mtu(writes),
            (PTYS, _) => self.link_modes(writes),
            (PAOS, _) => self.port_state(writes),
            (PFCC, _) => self.pause(writes),
            (PPCNT, false) => self.port_counters(),
            (PMLP, false) => self.lanes(),
            (MCIA, false) if owns_port => self.module(),
            (PCAM, false) => self.list_registers(0x5000, if owns_port { &[PPCNT] } else { &[] }),
            (MCAM, false) => self.list_registers(0x9000, &[MCQS, MCQI]),
            (MCQS, false) => self.image_status(),
            (MCQI, false) => self.image_version(),
            (NODE_DESCRIPTION, _) => self.node_description(writes),
            (HOST_ENDIANNESS, true) => Ok(()),
            _ => {
                Err(BadParameter.because("this card has no such register, or it cannot be written"))
            }
        }
    }

    /// Sets a bit for each of the optional registers that follow `first`.
    fn list_registers(&mut self, first: u32, registers: &[u32]) -> Verdict {
        fields! { at DATA; GROUP = 0x18:8, LAST_BIT = 0xbf:1 }
        for register in registers.iter().filter(|_| !GROUP.is_set(self.input)) {
            let bit = Field::new(LAST_BIT.offset - (register - first) as usize, 1);
            bit.set(self.output, true);
        }
        Ok(())
    }

    fn mtu(&mut self, writes: bool) -> Verdict {
        fields! { at DATA; GREATEST = 0x20:16, ADMIN = 0x40:16, OPERATING = 0x60:16 }
        if writes {
            self.card.ports[self.function].vport.mtu = interface_mtu(self.get(ADMIN))?;
        }
        let mtu = self.card.ports[self.function].vport.mtu;
        for (field, mtu) in [(GREATEST, *MTU_RANGE.end()), (ADMIN, mtu), (OPERATING, mtu)] {
            self.reply(field, u32::from(mtu) + MTU_OVERHEAD);
        }
        Ok(())
    }

    /// The link takes the fastest mode that is advertised. Frames are no slower for that.
    fn link_modes(&mut self, writes: bool) -> Verdict {
        fields! {
            at DATA;
            IS_FORCED = 0x1:1, CAN_FORCE = 0x2:1, PROTOCOL = 0x1d:3, NEGOTIATION = 0x20:4,
            SUPPORTED = 0x60:32, ADVERTISED = 0xc0:32, OPERATING = 0x120:32,
        }
        const ETHERNET: u32 = 4;
        BadParameter.unless(self.get(PROTOCOL) == ETHERNET, "the port has only Ethernet")?;
        let megabits = self.caps().megabits;
        let modes = LINK_MODES
            .iter()
            .filter(|it| it.0 <= megabits)
            .map(|it| 1 << it.1);
        let supported: u32 = modes.clone().sum();
        if writes {
            let asked = (self.get(ADVERTISED), self.is_set(IS_FORCED));
            BadParameter.unless(
                asked.0 != 0 && asked.0 & !supported == 0,
                "the port lacks a link mode",
            )?;
            self.firmware().port.link_modes = Some(asked);
        }
        let (advertised, is_forced) = self
            .firmware()
            .port
            .link_modes
            .unwrap_or((supported, false));
        let is_up = self.card.ports[self.function].link_up;
        let operating = modes.rev().find(|it| is_up && advertised & it != 0);
        self.reply(PROTOCOL, ETHERNET);
        self.reply(CAN_FORCE, true);
        self.reply(IS_FORCED, is_forced);
        self.reply(NEGOTIATION, is_up && !is_forced);
        self.reply(SUPPORTED, supported);
        self.reply(ADVERTISED, advertised);
        self.reply(OPERATING, operating.unwrap_or(0));
        Ok(())
    }

    fn port_state(&mut self, writes: bool) -> Verdict {
        fields! { at DATA; ADMIN = 0x14:4, OPERATING = 0x1c:4, SETS_ADMIN = 0x20:1 }
        const UP: u32 = 1;
        const DOWN: u32 = 2;
        if writes && self.is_set(SETS_ADMIN) {
            BadParameter.unless(matches!(self.get(ADMIN), UP | DOWN), "a port is up or down")?;
            let mut vport = self.card.ports[self.function].vport.clone();
            vport.enabled = self.get(ADMIN) == UP;
            self.card.configure_port(self.function, vport);
        }
        let port = &self.card.ports[self.function];
        for (field, is_up) in [(ADMIN, port.vport.enabled), (OPERATING, port.link_up)] {
            self.reply(field, if is_up { UP } else { DOWN });
        }
        Ok(())
    }

    fn pause(&mut self, writes: bool) -> Verdict {
        fields! { at DATA; SENDS = 0x40:1, SENDS_BY_PRIORITY = 0x48:8, HONOURS = 0x60:1, HONOURS_BY_PRIORITY = 0x68:8 }
        if writes {
            self.forbid(
                &[SENDS_BY_PRIORITY, HONOURS_BY_PRIORITY],
                "this card has no pause by priority",
            )?;
            self.firmware().port.pause = [self.is_set(SENDS), self.is_set(HONOURS)];
        }
        let [sends, honours] = self.firmware().port.pause;
        self.reply(SENDS, sends);
        self.reply(HONOURS, honours);
        Ok(())
    }

    /// The cable damages nothing, and the card counts neither by size nor by kind of address.
    fn port_counters(&mut self) -> Verdict {
        fields! { at DATA; GROUP = 0x1a:6, CLEAR = 0x20:1, PRIORITY = 0x3d:3, FIRST = 0x40:64 }
        const IEEE_802_3: u32 = 0x00;
        const RFC_2863: u32 = 0x01;
        const RFC_2819: u32 = 0x02;
        const BY_PRIORITY: u32 = 0x10;
        const PHYSICAL_LAYER: u32 = 0x12;
        self.forbid(&[CLEAR], "this card cannot clear a port's counters")?;
        let all = self.card.ports[self.function].hardware_counters(0);
        let (rx_frames, rx_bytes) = (all.rx_packets, all.rx_bytes);
        let (tx_frames, tx_bytes) = (all.tx_packets, all.tx_bytes);
        // Each counter's place in its group, and its value.
        let counters: &[(usize, u64)] = match (self.get(GROUP), self.get(PRIORITY)) {
            (IEEE_802_3, _) => &[
                (0, tx_frames),
                (1, rx_frames),
                (4, tx_bytes),
                (5, rx_bytes),
                (12, all.rx_oversize),
            ],
            (RFC_2863, _) => &[
                (0, rx_bytes),
                (1, rx_frames),
                (2, all.rx_discards),
                (5, tx_bytes),
                (6, tx_frames),
            ],
            (RFC_2819, _) => &[
                (0, all.rx_discards),
                (1, rx_bytes),
                (2, rx_frames),
                (7, all.rx_oversize),
            ],
            (BY_PRIORITY, 0) => &[(0, rx_bytes), (4, rx_frames), (5, tx_bytes), (9, tx_frames)],
            (BY_PRIORITY | PHYSICAL_LAYER, _) => &[],
            _ => return Err(BadParameter.because("this card lacks that group of counters")),
        };
        for &(place, value) in counters {
            self.reply(FIRST.plus(place * 64), value);
        }
        Ok(())
    }

    /// The lanes are those of module 0, in order.
    fn lanes(&mut self) -> Verdict {
        fields! { at DATA; WIDTH = 0x18:8, FIRST_LANE = 0x24:4 }
        let width = self.caps().lanes();
        self.reply(WIDTH, width);
        (0..width).for_each(|lane| self.reply(FIRST_LANE.plus(lane as usize * 32), lane));
        Ok(())
    }

    fn module(&mut self) -> Verdict {
        fields! {
            at DATA;
            MODULE = 0x8:8, STATUS = 0x18:8, I2C_ADDRESS = 0x20:8, PAGE = 0x28:8, OFFSET = 0x30:16,
            SIZE = 0x50:16, BYTES = 0x80:384,
        }
        const I2C_ERROR: u32 = 9;
        self.forbid(&[MODULE], "the card has one module")?;
        let (offset, size) = (self.get(OFFSET) as usize, self.get(SIZE) as usize);
        BadParameter.unless(
            size * 8 <= BYTES.width,
            "it reads too much of the module at once",
        )?;
        let eeprom = self.caps().cable_eeprom();
        let is_there = (self.get(I2C_ADDRESS), self.get(PAGE)) == (0x50, 0);
        match eeprom.get(offset..offset + size).filter(|_| is_there) {
            Some(bytes) => BYTES.set_bytes(self.output, bytes),
            None => self.reply(STATUS, I2C_ERROR),
        }
        Ok(())
    }

    fn node_description(&mut self, writes: bool) -> Verdict {
        fields! { at DATA; TEXT = 0x0:512 }
        if writes {
            self.firmware().port.description = Some(TEXT.bytes(self.input).to_vec());
        }
        let text = self.firmware().port.description.clone();
        TEXT.set_bytes(
            self.output,
            text.as_deref().unwrap_or(b"Pollux simulated card"),
        );
        Ok(())
    }

    /// The flash has one component, the boot image, and no update is under way.
    fn image_status(&mut self) -> Verdict {
        fields! { at DATA; IS_LAST = 0x0:1, COMPONENT = 0x10:16, KIND = 0x30:16, IS_PRESENT = 0x57:5 }
        self.forbid(&[COMPONENT], "the flash has one component")?;
        [IS_LAST, KIND, IS_PRESENT]
            .into_iter()
            .for_each(|it| self.reply(it, true));
        Ok(())
    }

    fn image_version(&mut self) -> Verdict {
        fields! { at DATA; COMPONENT = 0x10:16, QUESTION = 0x5b:5, VERSION = 0xe0:32 }
        self.forbid(&[COMPONENT], "the flash has one component")?;
        BadParameter.unless(self.get(QUESTION) == 1, "the image tells only its version")?;
        let [major, minor, patch] = self.caps().firmware.map(u32::from);
        self.reply(VERSION, major << 24 | minor << 16 | patch);
        Ok(())
    }
}
