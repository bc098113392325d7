//! The ethtool `ioctl`. Layouts are those of `linux/ethtool.h`.

use super::interface::Interface;
use super::{Outcome, require};
use crate::card::PortCounters;

const GSET: u32 = 0x01;
const GDRVINFO: u32 = 0x03;
const GLINK: u32 = 0x0a;
const GPAUSEPARAM: u32 = 0x12;
const SPAUSEPARAM: u32 = 0x13;
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GPERMADDR: u32 = 0x20;
const GPFLAGS: u32 = 0x27;
const GSSET_INFO: u32 = 0x37;
const GMODULEINFO: u32 = 0x42;
const GMODULEEEPROM: u32 = 0x43;
const GLINKSETTINGS: u32 = 0x4c;

const SET_STATS: u32 = 1;
const SET_PRIVATE_FLAGS: u32 = 2;
const PRIVATE_FLAGS: [&str; 3] = ["rx_cqe_moder", "tx_cqe_moder", "rx_cqe_compress"];
/// An error number of the kernel's own, which reaches programs.
const ETOOSMALL: i32 = 525;
const MASK_WORDS: u8 = 4;
const PORT_DIRECT_ATTACH: u8 = 5;

type Read = fn(&PortCounters) -> u64;

/// The simulated cable damages nothing and carries no pause frames, so some stay 0.
const STATISTICS: [(&str, Read); 19] = [
    ("rx_out_of_buffer", |it| it.out_of_buffer.into()),
    ("rx_vport_unicast_packets", |it| it.rx_packets),
    ("rx_vport_unicast_bytes", |it| it.rx_bytes),
    ("tx_vport_unicast_packets", |it| it.tx_packets),
    ("tx_vport_unicast_bytes", |it| it.tx_bytes),
    ("rx_wqe_err", |_| 0),
    ("tx_packets_phy", |it| it.tx_packets),
    ("rx_packets_phy", |it| it.rx_packets),
    ("rx_crc_errors_phy", |_| 0),
    ("tx_bytes_phy", |it| it.tx_bytes),
    ("rx_bytes_phy", |it| it.rx_bytes),
    ("rx_in_range_len_errors_phy", |_| 0),
    ("rx_oversize_pkts_phy", |it| it.rx_oversize),
    ("rx_symbol_err_phy", |_| 0),
    ("rx_pause_ctrl_phy", |_| 0),
    ("tx_pause_ctrl_phy", |_| 0),
    ("rx_discards_phy", |it| it.rx_discards),
    ("tx_discards_phy", |_| 0),
    ("tx_errors_phy", |_| 0),
];

/// More such faults, which only the owner of the physical port sees.
#[rustfmt::skip]
const PORT_FAULTS: [&str; 19] = [
    "rx_prio0_buf_discard", "rx_prio1_buf_discard", "rx_prio2_buf_discard", "rx_prio3_buf_discard",
    "rx_prio4_buf_discard", "rx_prio5_buf_discard", "rx_prio6_buf_discard", "rx_prio7_buf_discard",
    "rx_prio0_cong_discard", "rx_prio1_cong_discard", "rx_prio2_cong_discard",
    "rx_prio3_cong_discard", "rx_prio4_cong_discard", "rx_prio5_cong_discard",
    "rx_prio6_cong_discard", "rx_prio7_cong_discard",
    "rx_pci_signal_integrity", "tx_pci_signal_integrity", "outbound_pci_stalled_rd",
];

/// The program's buffer, which is as long as its command implies.
struct Command(*mut u8);

impl Command {
    fn get<T: zerocopy::FromBytes>(&self, offset: usize) -> T {
        // SAFETY: only fields of the command in hand are named, and any bytes are a `T`.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    fn put(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: only the reply to the command in hand is written, and the buffer has room for it.
        unsafe { self.0.add(offset).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    fn put_words(&self, offset: usize, words: &[u32]) {
        self.put(offset, zerocopy::IntoBytes::as_bytes(words));
    }

    fn put_text(&self, offset: usize, text: &str) {
        self.put(offset, &[0; 32]);
        self.put(offset, &text.as_bytes()[..text.len().min(31)]);
    }
}

/// # Safety
/// `command` must be null, or point to an ethtool command with room for its reply.
pub(super) unsafe fn run(interface: &Interface, command: *mut u8) -> Outcome {
    require(!command.is_null(), libc::EFAULT)?;
    let (command, device, state) = (Command(command), interface.device(), interface.state());
    let owns_port = !device.caps.virtual_function && !interface.is_representor();
    // A virtual function cannot see the physical port's counters.
    let statistics = || {
        let faults = PORT_FAULTS.into_iter().filter(|_| owns_port);
        STATISTICS
            .into_iter()
            .filter(|(name, _)| owns_port || !name.ends_with("_phy"))
            .chain(faults.map(|name| (name, (|_| 0) as Read)))
    };
    let strings = |set| match set {
        SET_STATS => Some(statistics().map(|(name, _)| name).collect()),
        SET_PRIVATE_FLAGS => Some(PRIVATE_FLAGS.to_vec()),
        _ => None,
    };
    match command.get::<u32>(0) {
        GDRVINFO => {
            let driver = ["mlx5_core", "mlx5e_rep"][usize::from(interface.is_representor())];
            let firmware = format!("{} (SIMULATED)", device.firmware());
            command.put(4, &[0; 192]);
            command.put_text(4, driver);
            command.put_text(68, &firmware);
            command.put_text(100, &device.name());
            let counts = [PRIVATE_FLAGS.len() as u32, statistics().count() as u32];
            command.put_words(176, &counts);
        }
        GLINK => command.put_words(4, &[state.link_up().into()]),
        GSET => old_link_settings(interface, &command),
        GLINKSETTINGS => link_settings(interface, &command),
        GPAUSEPARAM => command.put_words(4, &[0, state.pause[0].into(), state.pause[1].into()]),
        SPAUSEPARAM => {
            interface.require_admin()?;
            match command.get::<[u32; 3]>(4) {
                _ if !owns_port => return Err(libc::EOPNOTSUPP),
                [0, rx, tx] => interface.netdev().state().pause = [rx != 0, tx != 0],
                // mlx5 does not negotiate pause.
                _ => return Err(libc::EINVAL),
            }
        }
        GSSET_INFO => {
            let wanted = command.get::<u64>(8);
            let known = (0..64).filter(|set| wanted >> set & 1 == 1 && strings(*set).is_some());
            let lengths = known.clone().filter_map(strings).map(|it| it.len() as u32);
            command.put(8, &known.map(|set| 1u64 << set).sum::<u64>().to_ne_bytes());
            command.put_words(16, &lengths.collect::<Vec<_>>());
        }
        GSTRINGS => {
            let names = strings(command.get(4)).ok_or(libc::EOPNOTSUPP)?;
            command.put_words(8, &[names.len() as u32]);
            for (row, name) in names.iter().enumerate() {
                command.put_text(12 + 32 * row, name);
            }
        }
        GSTATS => {
            command.put_words(4, &[statistics().count() as u32]);
            let counters = interface.counters();
            for (row, (_, read)) in statistics().enumerate() {
                command.put(8 + 8 * row, &read(&counters).to_ne_bytes());
            }
        }
        GPFLAGS => command.put_words(4, &[1]),
        GPERMADDR if command.get::<u32>(4) < 6 => return Err(ETOOSMALL),
        GPERMADDR => {
            command.put_words(4, &[6]);
            command.put(8, &interface.netdev().permanent_mac);
        }
        request @ (GMODULEINFO | GMODULEEEPROM) => {
            interface.require_admin()?;
            require(owns_port, libc::EOPNOTSUPP)?;
            const SFF_8472: u32 = 2;
            const SFF_8636: u32 = 3;
            // Linux gives the most that the standard allows, whatever the module has.
            let (standard, length) = match device.caps.lanes() {
                1 => (SFF_8472, 512),
                _ => (SFF_8636, 640),
            };
            let mut eeprom = device.caps.cable_eeprom().to_vec();
            eeprom.resize(length, 0);
            if request == GMODULEINFO {
                command.put_words(4, &[standard, eeprom.len() as u32]);
            } else {
                let [offset, length] = command.get::<[u32; 2]>(8).map(|word| word as usize);
                let part = eeprom.get(offset..offset + length).filter(|_| length > 0);
                command.put(16, part.ok_or(libc::EINVAL)?);
            }
        }
        _ => return Err(libc::EOPNOTSUPP),
    }
    Ok(())
}

/// Speed and duplex, which are both unknown while the link is down.
fn negotiated(interface: &Interface) -> (u32, u8) {
    match interface.state().link_up() {
        true => (interface.device().caps.megabits, 1),
        false => (u32::MAX, 0xff),
    }
}

/// Autonegotiation, pause, and a copper mode for each speed up to the port's.
fn link_modes(interface: &Interface) -> u128 {
    const GIGABITS: [u32; 7] = [1, 10, 25, 40, 50, 100, 200];
    const MODES: [u32; 7] = [17, 19, 31, 24, 34, 38, 66];
    let reached = GIGABITS.partition_point(|it| it * 1000 <= interface.device().caps.megabits);
    MODES[..reached]
        .iter()
        .fold(1 << 6 | 1 << 13, |mask, bit| mask | 1 << bit)
}

fn old_link_settings(interface: &Interface, command: &Command) {
    let (speed, duplex) = negotiated(interface);
    command.put(4, &[0; 40]);
    command.put_words(4, &[link_modes(interface) as u32; 2]);
    command.put(12, &(speed as u16).to_ne_bytes());
    command.put(14, &[duplex, PORT_DIRECT_ATTACH, 0, 0, 1]);
    command.put(28, &((speed >> 16) as u16).to_ne_bytes());
}

fn link_settings(interface: &Interface, command: &Command) {
    let agreed = command.get::<u8>(15) == MASK_WORDS;
    command.put(4, &[0; 44]);
    if !agreed {
        // The handshake: the caller learns the masks' length, negated, and asks again.
        return command.put(15, &[MASK_WORDS.wrapping_neg()]);
    }
    let (speed, duplex) = negotiated(interface);
    command.put_words(4, &[speed]);
    command.put(8, &[duplex, PORT_DIRECT_ATTACH, 0, 1, 0, 0, 0, MASK_WORDS]);
    let modes = [0, 32, 64, 96].map(|shift| (link_modes(interface) >> shift) as u32);
    command.put_words(48, &[modes, modes, [0; 4]].concat());
}
