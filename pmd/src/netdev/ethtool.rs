//! The ethtool `ioctl`. Each command is an array of words, laid out as in `linux/ethtool.h`.

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use pollux_ethdev::{Link, Module, Pause};
use zerocopy::{FromBytes, IntoBytes};

const GPAUSEPARAM: u32 = 0x12;
const SPAUSEPARAM: u32 = 0x13;
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GSSET_INFO: u32 = 0x37;
const GMODULEINFO: u32 = 0x42;
const GMODULEEEPROM: u32 = 0x43;
const GLINKSETTINGS: u32 = 0x4c;

const STATISTICS_SET: u32 = 1;
const NAME_SIZE: usize = 32;
/// The kernel writes as many counters as there are, and `ethtool -L` can add some between two
/// calls. This is more than a card with every channel has.
const SPARE_COUNTERS: usize = 1 << 15;
const LINK_SETTINGS_WORDS: usize = 12;

/// The bits of `ETHTOOL_LINK_MODE_*` that stand for each speed, in megabits a second.
#[rustfmt::skip]
const LINK_MODES: &[(u32, &[std::ops::RangeInclusive<usize>])] = &[
    (100, &[2..=3]),
    (1_000, &[4..=5, 17..=17, 41..=41]),
    (10_000, &[12..=12, 18..=20, 42..=46]),
    (20_000, &[21..=22]),
    (25_000, &[31..=33]),
    (40_000, &[23..=26]),
    (50_000, &[34..=35, 40..=40, 52..=56]),
    (56_000, &[27..=30]),
    (100_000, &[36..=39, 57..=61, 75..=79]),
    (200_000, &[62..=66, 80..=84]),
    (400_000, &[69..=73, 85..=89]),
    (800_000, &[93..=98]),
];

/// Runs the command that starts with `request`, and returns its `words` words.
///
/// # Safety
/// The kernel's reply to this request has at most that many.
unsafe fn run(interface: &str, request: &[u32], words: usize) -> io::Result<Vec<u32>> {
    let mut command = vec![0; words];
    command[..request.len()].copy_from_slice(request);
    let mut ifreq = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_data: command.as_mut_ptr().cast(),
        },
    };
    let name = interface.bytes().take(libc::IFNAMSIZ - 1);
    std::iter::zip(ifreq.ifr_name.as_mut_bytes(), name).for_each(|(to, from)| *to = from);
    let (family, kind) = (AddressFamily::Inet, SockType::Datagram);
    let socket = socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: `command` has `words` words, which is all that the reply takes.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut ifreq) })?;
    Ok(command)
}

pub(crate) fn pause(interface: &str) -> io::Result<Pause> {
    // SAFETY: `ethtool_pauseparam` has four words.
    let reply = unsafe { run(interface, &[GPAUSEPARAM], 4) }?;
    Ok(Pause {
        autonegotiate: reply[1] != 0,
        rx: reply[2] != 0,
        tx: reply[3] != 0,
    })
}

pub(super) fn set_pause(interface: &str, pause: Pause) -> io::Result<()> {
    let request = [
        SPAUSEPARAM,
        pause.autonegotiate.into(),
        pause.rx.into(),
        pause.tx.into(),
    ];
    // SAFETY: the kernel writes nothing back.
    unsafe { run(interface, &request, 4) }.map(drop)
}

/// The fixed fields, then the mask of supported modes.
fn link_settings(interface: &str) -> io::Result<Vec<u32>> {
    // SAFETY: asked with no masks, the kernel gives only the fixed fields, with the masks' length.
    let first = unsafe { run(interface, &[GLINKSETTINGS], LINK_SETTINGS_WORDS) }?;
    let length = first[3].to_ne_bytes()[3].wrapping_neg();
    let request = [GLINKSETTINGS, 0, 0, u32::from_ne_bytes([0, 0, 0, length])];
    let length = usize::from(length);
    // SAFETY: three masks of the length given follow the fixed fields.
    let mut reply = unsafe { run(interface, &request, LINK_SETTINGS_WORDS + 3 * length) }?;
    reply.truncate(LINK_SETTINGS_WORDS + length);
    Ok(reply)
}

pub(super) fn link(interface: &str, up: bool) -> io::Result<Link> {
    let reply = link_settings(interface)?;
    let [duplex, _, _, autonegotiation] = reply[2].to_ne_bytes();
    let mut link = Link::default();
    link.up = up;
    link.speed_mbps = Some(reply[1]).filter(|speed| up && (1..u32::MAX).contains(speed));
    link.full_duplex = up && duplex == 1;
    link.autonegotiated = autonegotiation == 1;
    Ok(link)
}

pub(super) fn speeds(interface: &str) -> io::Result<Vec<u32>> {
    let mask = link_settings(interface)?.split_off(LINK_SETTINGS_WORDS);
    let has = |bit: usize| {
        mask.get(bit / 32)
            .is_some_and(|word| word >> (bit % 32) & 1 == 1)
    };
    let supported = LINK_MODES
        .iter()
        .filter(|(_, bits)| bits.iter().cloned().flatten().any(has));
    Ok(supported.map(|&(speed, _)| speed).collect())
}

pub(super) fn module(interface: &str) -> io::Result<Module> {
    // SAFETY: `ethtool_modinfo` has eleven words.
    let reply = unsafe { run(interface, &[GMODULEINFO], 11) }?;
    let mut module = Module::default();
    (module.standard, module.eeprom_len) = (reply[1], reply[2]);
    Ok(module)
}

pub(super) fn read_module(interface: &str, offset: u32, data: &mut [u8]) -> io::Result<()> {
    if data.is_empty() {
        return Ok(());
    }
    let request = [GMODULEEEPROM, 0, offset, data.len() as u32];
    // SAFETY: at most the bytes asked for follow the request.
    let reply = unsafe { run(interface, &request, 4 + data.len().div_ceil(4)) }?;
    data.copy_from_slice(&reply[4..].as_bytes()[..data.len()]);
    Ok(())
}

/// The values of those of the `wanted` counters that the interface has.
pub(super) fn counters<'a>(interface: &str, wanted: &[&'a str]) -> io::Result<Vec<(&'a str, u64)>> {
    let set = 1u64 << STATISTICS_SET;
    let [first, second]: [u32; 2] = zerocopy::transmute!(set);
    // SAFETY: one length follows the four fixed words for each set asked for.
    let count = unsafe { run(interface, &[GSSET_INFO, 0, first, second], 5) }?[4];
    let room = count as usize + SPARE_COUNTERS;
    // SAFETY: a name, or a value, follows the fixed words for each counter.
    let (names, values) = unsafe {
        let names = run(
            interface,
            &[GSTRINGS, STATISTICS_SET, count],
            3 + room * NAME_SIZE / 4,
        )?;
        (names, run(interface, &[GSTATS, count], 2 + room * 2)?)
    };
    if (names[2], values[1]) != (count, count) {
        return Err(Errno::EAGAIN.into());
    }
    let names = names[3..].as_bytes().chunks(NAME_SIZE).take(count as usize);
    let found = names
        .zip(values[2..].as_bytes().chunks(8))
        .filter_map(|(name, value)| {
            let name = name.split(|&byte| byte == 0).next()?;
            let name = wanted.iter().find(|wanted| wanted.as_bytes() == name)?;
            Some((*name, u64::read_from_bytes(value).ok()?))
        });
    Ok(found.collect())
}
