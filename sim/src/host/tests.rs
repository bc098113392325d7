//! The host as a program meets it, through the C library, around a card that only counts.

use std::ffi::{CString, c_ulong, c_void};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use zerocopy::IntoBytes;

use super::*;

#[derive(Default)]
struct Counting(AtomicU64);

struct Echo {
    _card: Arc<Counting>,
}

impl Hardware for Arc<Counting> {
    fn open(&self, _: File) -> Result<Arc<dyn UverbsFile>, Errno> {
        Ok(Arc::new(Echo {
            _card: Arc::clone(self),
        }))
    }

    fn counter(&self, _: usize, _: Counter) -> u64 {
        self.0.load(SeqCst)
    }
}

impl UverbsFile for Echo {
    unsafe fn ioctl(&self, _: c_ulong, _: *mut c_void) -> Result<(), Errno> {
        panic!("a bug in the card")
    }

    unsafe fn write(&self, command: &[u8]) -> Result<usize, Errno> {
        Err(command[0].into())
    }
}

fn card(problems: &[Problem]) -> (Plugged, Arc<Netdev>, Arc<Counting>) {
    let slot = Slot::reserve();
    let netdev = Arc::new(Netdev::new(
        slot.interface_name(0),
        [2, 0, 0, 0, 0, 1],
        1500,
        100_000,
    ));
    let device = Device {
        slot,
        pci_id: 0x1017,
        firmware: "16.0.0".into(),
        node_guid: 1,
        ports: vec![Arc::clone(&netdev)],
        switchdev: false,
        privilege: Privilege::default(),
        problems: problems.to_vec(),
    };
    let counting = Arc::<Counting>::default();
    (
        plug(device, Arc::new(Arc::clone(&counting))).unwrap(),
        netdev,
        counting,
    )
}

/// Runs an interface `ioctl` whose data is one word, and returns that word.
fn interface_ioctl(name: &str, request: c_ulong, data: u64) -> Result<u64, Errno> {
    let mut ifreq = [0, 0, data, 0, 0];
    ifreq.as_mut_bytes()[..name.len()].copy_from_slice(name.as_bytes());
    let socket = UnixDatagram::unbound().unwrap();
    // SAFETY: the array is as large as an `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, ifreq.as_mut_ptr()) } {
        0 => Ok(ifreq[2]),
        _ => Err(process::errno(io::Error::last_os_error())),
    }
}

fn routing_socket(groups: i32) -> File {
    let mut address = netlink::kernel_address();
    address.nl_groups = groups as u32;
    // SAFETY: the descriptor is new, and the length is that of the address.
    unsafe {
        let fd = libc::socket(libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_NONBLOCK, 0);
        assert_eq!(
            libc::bind(fd, (&raw const address).cast(), netlink::ADDRESS_LENGTH),
            0
        );
        File::from_raw_fd(fd)
    }
}

/// The type, index and flags of each link message that is waiting.
fn links(mut socket: &File) -> Vec<(u16, u32, u32)> {
    let mut words = [0u32; 2048];
    std::iter::from_fn(|| {
        socket
            .read(words.as_mut_bytes())
            .ok()
            .map(|_| (words[1] as u16, words[5], words[6]))
    })
    .collect()
}

#[test]
fn sysfs_shows_a_device_until_it_is_removed() {
    let (plugged, _, counting) = card(&[]);
    let slot = &plugged.device().slot;
    let verbs = Path::new("/sys/class/infiniband").join(slot.verbs_name());
    let function = Path::new("/sys/devices/pci0000:7f").join(slot.pci_address());
    assert_eq!(verbs.join("device").canonicalize().unwrap(), function);
    assert!(
        function
            .join("driver")
            .read_link()
            .unwrap()
            .ends_with("mlx5_core")
    );
    for found in fs::read_dir("/sys/bus/pci/devices").unwrap() {
        assert!(
            found
                .unwrap()
                .file_name()
                .to_string_lossy()
                .starts_with("0000:7f:")
        );
    }
    counting.0.store(1 << 32 | 7, SeqCst);
    let counter = verbs.join("ports/1/hw_counters/out_of_buffer");
    assert_eq!(fs::read_to_string(counter).unwrap(), "7\n");
    plugged.remove();
    assert!(!verbs.exists() && !function.exists());
}

#[test]
fn the_device_file_lives_until_its_last_descriptor_closes() {
    let (plugged, _, counting) = card(&[]);
    let path = format!("/dev/infiniband/{}", node::name(plugged.device()));
    let closed = Arc::strong_count(&counting);
    let mut copy = File::open(&path).unwrap().try_clone().unwrap();
    let status = copy.metadata().unwrap();
    assert!(status.file_type().is_char_device());
    assert_eq!(status.rdev(), fs::metadata(&path).unwrap().rdev());
    assert_eq!(copy.write(&[42]).unwrap_err().raw_os_error(), Some(42));
    // SAFETY: this card reads no argument.
    assert_eq!(unsafe { libc::ioctl(copy.as_raw_fd(), 0, 0) }, -1);
    assert_eq!(
        io::Error::last_os_error().raw_os_error(),
        Some(libc::EIO),
        "a panic is an error"
    );
    drop(copy);
    assert_eq!(Arc::strong_count(&counting), closed);
}

#[test]
fn interface_changes_are_checked_as_the_kernel_does() {
    let (_plugged, netdev, _) = card(&[]);
    assert_eq!(
        interface_ioctl(netdev.name(), libc::SIOCSIFMTU, 9979),
        Err(libc::EINVAL)
    );
    interface_ioctl(netdev.name(), libc::SIOCSIFMTU, 9000).unwrap();
    assert_eq!(
        interface_ioctl(netdev.name(), libc::SIOCGIFMTU, 0),
        Ok(9000)
    );
    let mtu = fs::read_to_string(format!("/sys/class/net/{}/mtu", netdev.name()));
    assert_eq!(mtu.unwrap(), "9000\n");
    let name = CString::new(netdev.name()).unwrap();
    // SAFETY: the name is a C string.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    assert_eq!(index, netdev.index());
    assert_eq!(interface_ioctl("lo", libc::SIOCGIFINDEX, 0), Ok(1));

    let (_plugged, netdev, _) = card(&[Problem::NoNetAdmin]);
    assert_eq!(
        interface_ioctl(netdev.name(), libc::SIOCSIFMTU, 9000),
        Err(libc::EPERM)
    );
}

#[test]
fn real_and_simulated_netlink_replies_keep_their_order() {
    let (_plugged, netdev, _) = card(&[]);
    let mut socket = routing_socket(0);
    let asked = [netdev.index(), 1, netdev.index()];
    for index in asked {
        let get_link = u32::from(libc::RTM_GETLINK) | (libc::NLM_F_REQUEST as u32) << 16;
        socket
            .write_all([32, get_link, 0, 0, 0, index, 0, 0].as_bytes())
            .unwrap();
    }
    assert_eq!(
        links(&socket).iter().map(|link| link.1).collect::<Vec<_>>(),
        asked
    );
}

#[test]
fn listeners_hear_of_carrier_loss_and_removal() {
    let (plugged, netdev, _) = card(&[]);
    let (listener, deaf) = (routing_socket(libc::RTMGRP_LINK), routing_socket(0));
    netdev.set_carrier(false);
    netdev.set_carrier(true);
    plugged.remove();
    let ours = links(&listener)
        .into_iter()
        .filter(|link| link.1 == netdev.index());
    let heard: Vec<_> = ours
        .map(|(kind, _, flags)| (kind, flags & libc::IFF_RUNNING as u32 != 0))
        .collect();
    assert_eq!(
        heard,
        [
            (libc::RTM_NEWLINK, false),
            (libc::RTM_NEWLINK, true),
            (libc::RTM_DELLINK, true)
        ]
    );
    assert_eq!(links(&deaf), []);
}

#[test]
fn a_stale_tree_is_removed_and_a_live_one_kept() {
    let temporary = tempfile::tempdir().unwrap();
    let create = || sysfs::Root::create_in(temporary.path()).unwrap();
    let (live, stale) = (create(), create().path().to_owned());
    assert!(stale.exists());
    create();
    assert!(live.path().exists() && !stale.exists());
}
