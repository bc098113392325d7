//! What a secondary process asks of the primary, over DPDK's channel between them.
//!
//! Both run one build, so a message is a value's bytes. What does not fit is in DPDK's heap.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::{io, thread};

use dpdk_sys::*;
use pollux_ethdev::{Error, Result};

use crate::boundary::{contain, copy_text};
use crate::memory::Region;

const CHANNEL: &CStr = c"net_pollux";
/// Longer than the primary waits for a burst, with the port locked.
const PATIENCE_SECONDS: i64 = 15;

/// A device's or a port's name, with its NUL.
pub type Name = [c_char; 64];

#[derive(Clone, Copy)]
pub enum Question {
    /// It comes with a pipe that closes when the secondary ends, and is answered by its number.
    Join,
    /// The name of a device's port, by its place among them.
    Port(Name, usize),
    PoolGone(usize),
    /// About the port with this id.
    Of(u16, Call),
}

/// Each pointer is into DPDK's heap.
#[derive(Clone, Copy)]
pub enum Call {
    /// The card's descriptor, by which to map a doorbell.
    Device,
    /// The key for so many bytes at an address, of a pool.
    Region(usize, usize, *mut rte_mempool),
    /// A queue, by whether it sends, needs recovery.
    Mend(bool, u16),
    Gauge(bool, u16),
    Info(*mut rte_eth_dev_info),
    Firmware(*mut [c_char]),
    IsRemoved,
    Link,
    Clock(*mut u64),
    Pause(*mut rte_eth_fc_conf),
    Module(*mut rte_eth_dev_module_info),
    Eeprom(u32, *mut [u8]),
    RxQueue(u16, *mut rte_eth_rxq_info),
    TxQueue(u16, *mut rte_eth_txq_info),
    BurstMode(bool, u16, *mut rte_eth_burst_mode),
    Hashing(*mut rte_eth_rss_conf),
    Table(*mut [rte_eth_rss_reta_entry64], u16),
    Promiscuous(bool),
    AllMulticast(bool),
    Stats(*mut rte_eth_stats),
    Xstats(*mut [rte_eth_xstat]),
    XstatNames(*mut [rte_eth_xstat_name]),
    ResetStats,
}

#[derive(Clone, Copy)]
pub enum Answer {
    Number(usize),
    Name(Option<Name>),
    Region(Option<Region>),
    /// A ring's size, and how much of it is in use.
    Gauge(Option<[usize; 2]>),
    /// Its errno, and as much of its text as fits.
    Failure(c_int, [c_char; 200]),
}

/// A message, with any descriptor that goes with it.
pub type Letter<T> = (T, Option<OwnedFd>);

fn seal<T: Copy>(value: T, descriptor: Option<BorrowedFd>) -> rte_mp_msg {
    let mut message = rte_mp_msg::default();
    assert!(size_of::<T>() <= message.param.len());
    copy_text(&CHANNEL.to_string_lossy(), &mut message.name);
    message.len_param = size_of::<T>() as c_int;
    // SAFETY: there is room for a `T`, and its bytes are read again only as one.
    unsafe {
        message
            .param
            .as_mut_ptr()
            .cast::<T>()
            .write_unaligned(value)
    };
    (message.num_fds, message.fds[0]) = descriptor.map_or((0, 0), |it| (1, it.as_raw_fd()));
    message
}

/// # Safety
///
/// The message has just arrived, and this build sealed a `T` in it.
unsafe fn open<T: Copy>(message: *const rte_mp_msg) -> Letter<T> {
    // SAFETY: it holds a `T`, and a descriptor that has arrived is nobody's yet.
    unsafe {
        let descriptor = ((*message).num_fds > 0).then(|| OwnedFd::from_raw_fd((*message).fds[0]));
        (
            (&raw const (*message).param).cast::<T>().read_unaligned(),
            descriptor,
        )
    }
}

/// In a secondary. The outer error is for a primary that did not answer, and may yet act.
pub fn try_ask(question: Question, with: Option<BorrowedFd>) -> Result<Result<Letter<Answer>>> {
    let (mut request, mut reply) = (seal(question, with), rte_mp_reply::default());
    let patience = timespec {
        tv_sec: PATIENCE_SECONDS,
        tv_nsec: 0,
    };
    // SAFETY: the replies are ours to free, and the primary seals an `Answer` in each.
    let answer = unsafe {
        let is_answered =
            rte_mp_request_sync(&mut request, &mut reply, &patience) == 0 && reply.nb_received > 0;
        let answer = is_answered.then(|| open::<Answer>(reply.msgs));
        libc::free(reply.msgs.cast());
        answer
    };
    let silence = || {
        Error::system(
            "the primary process does not answer",
            &io::Error::from_raw_os_error(libc::EIO),
        )
    };
    Ok(match answer.ok_or_else(silence)? {
        (Answer::Failure(errno, text), _) => {
            // SAFETY: `copy_text` has ended it with a NUL.
            let text = unsafe { CStr::from_ptr(text.as_ptr()) }.to_string_lossy();
            Err(Error::system(text, &io::Error::from_raw_os_error(errno)))
        }
        letter => Ok(letter),
    })
}

pub fn ask(question: Question) -> Result<Answer> {
    Ok(try_ask(question, None)??.0)
}

type Service = fn(Letter<Question>) -> Result<Letter<Answer>>;

static SERVICE: OnceLock<Service> = OnceLock::new();

/// In the primary. Returns false if DPDK has no channel.
pub fn serve(service: Service) -> bool {
    _ = SERVICE.set(service);
    // SAFETY: the driver is never unloaded before DPDK ends.
    unsafe { rte_mp_action_register(CHANNEL.as_ptr(), Some(on_message)) == 0 }
}

/// Each question has a thread of its own. One may wait for a lock whose holder waits for this channel.
unsafe extern "C" fn on_message(message: *const rte_mp_msg, peer: *const c_void) -> c_int {
    struct Arrival(Question, Option<OwnedFd>);
    // SAFETY: its pointers are for memory that its sender leaves alone until it is answered.
    unsafe impl Send for Arrival {}

    // SAFETY: only our secondaries use this channel, and a peer is the path of a socket.
    let ((question, descriptor), peer) =
        unsafe { (open(message), CStr::from_ptr(peer.cast()).to_owned()) };
    let arrival = Arrival(question, descriptor);
    let answer = move || {
        let (Arrival(question, descriptor), service) = ({ arrival }, SERVICE.wait());
        let outcome = contain(|| service((question, descriptor)));
        let (answer, descriptor) = outcome.unwrap_or_else(|error| {
            let mut text = [0; _];
            copy_text(&error.to_string(), &mut text);
            (Answer::Failure(error.errno(), text), None)
        });
        let mut reply = seal(answer, descriptor.as_ref().map(std::os::fd::AsFd::as_fd));
        // SAFETY: DPDK only reads both.
        unsafe { rte_mp_reply(&mut reply, peer.as_ptr()) };
    };
    thread::Builder::new()
        .name("pollux-answer".into())
        .spawn(answer)
        .map_or(-1, |_| 0)
}
