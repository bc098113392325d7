//! The host as a program meets it, through the C library, around a card that only counts.

use std::ffi::{c_ulong, c_void};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use nix::sys::socket::{self, AddressFamily, NetlinkAddr, SockFlag, SockType};
use zerocopy::IntoBytes;

use super::host::root::Root;
use super::host::*;
use crate::card::{PortCounters, PortState};
use crate::{Problem, Spec};

#[derive(Default)]
struct Counting(AtomicU32);

impl Hardware for Counting {
    fn open(self: Arc<Self>, _: usize, _: &File) -> io::Result<Box<dyn DeviceFile>> {
        Ok(Box::new(self))
    }

    fn counters(&self, _: usize) -> PortCounters {
        PortCounters {
            out_of_buffer: self.0.load(SeqCst),
            ..PortCounters::default()
        }
    }
}

impl DeviceFile for Arc<Counting> {
    unsafe fn ioctl(&self, _: u32, _: *mut c_void) -> Outcome {
        panic!("a bug in the card")
    }
}

fn card(problems: &[Problem]) -> (Plugged, Arc<Netdev>, Arc<Counting>) {
    let spec = Spec::new().problems(problems);
    let port = PortState::new(0, [2, 0, 0, 0, 0, 1]);
    let device = Device::new(Slot::reserve(), &spec, 0, &[port]);
    let (netdev, counting) = (Arc::clone(&device.ports[0]), Arc::<Counting>::default());
    (plug(device, counting.clone()).unwrap(), netdev, counting)
}

/// Runs an interface `ioctl` whose data is one word, and returns that word.
fn interface_ioctl(name: &str, request: c_ulong, data: u64) -> Outcome<u64> {
    let mut ifreq = [0, 0, data, 0, 0];
    ifreq.as_mut_bytes()[..name.len()].copy_from_slice(name.as_bytes());
    let socket = UnixDatagram::unbound().unwrap();
    // SAFETY: the array is as large as an `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, ifreq.as_mut_ptr()) } {
        0 => Ok(ifreq[2]),
        _ => Err(errno(io::Error::last_os_error())),
    }
}

fn routing_socket(groups: i32) -> File {
    let (kind, flags) = (SockType::Raw, SockFlag::SOCK_NONBLOCK);
    let fd = socket::socket(AddressFamily::Netlink, kind, flags, None).unwrap();
    socket::bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups as u32)).unwrap();
    fd.into()
}

/// The type, index and flags of each link message that is waiting.
fn links(mut socket: &File) -> Vec<(u16, u32, u32)> {
    let mut words = [0u32; 2048];
    let mut found = Vec::new();
    while socket.read(words.as_mut_bytes()).is_ok() {
        found.push((words[1] as u16, words[5], words[6]));
    }
    found
}

#[test]
fn sysfs_shows_a_device_until_it_is_removed() {
    let (plugged, _, counting) = card(&[]);
    let slot = &plugged.device().slot;
    let verbs = Path::new("/sys/class/infiniband").join(slot.verbs_name());
    let function = Path::new("/sys/devices/pci0000:7f").join(slot.pci_address());
    assert_eq!(verbs.join("device").canonicalize().unwrap(), function);
    let driver = function.join("driver").read_link().unwrap();
    assert!(driver.ends_with("mlx5_core"));
    for found in fs::read_dir("/sys/bus/pci/devices").unwrap() {
        let name = found.unwrap().file_name();
        assert!(name.to_string_lossy().starts_with("0000:7f:"));
    }
    counting.0.store(7, SeqCst);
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
    assert_eq!(copy.write(&[42]).map_err(errno), Err(libc::EOPNOTSUPP));
    // SAFETY: this card reads no argument.
    assert_eq!(unsafe { libc::ioctl(copy.as_raw_fd(), 0, 0) }, -1);
    let error = errno(io::Error::last_os_error());
    assert_eq!(error, libc::EIO, "a panic is an error");
    drop(copy);
    assert_eq!(Arc::strong_count(&counting), closed);
}

#[test]
fn interface_changes_are_checked_as_the_kernel_does() {
    let (_plugged, netdev, _) = card(&[]);
    let ask = |request, data| interface_ioctl(&netdev.name, request, data);
    assert_eq!(ask(libc::SIOCSIFMTU, 9979), Err(libc::EINVAL));
    ask(libc::SIOCSIFMTU, 9000).unwrap();
    assert_eq!(ask(libc::SIOCGIFMTU, 0), Ok(9000));
    let mtu = fs::read_to_string(format!("/sys/class/net/{}/mtu", netdev.name));
    assert_eq!(mtu.unwrap(), "9000\n");
    assert_eq!(
        nix::net::if_::if_nametoindex(&*netdev.name),
        Ok(netdev.index)
    );
    assert_eq!(interface_ioctl("lo", libc::SIOCGIFINDEX, 0), Ok(1));

    let (_plugged, netdev, _) = card(&[Problem::NoNetAdmin]);
    let outcome = interface_ioctl(&netdev.name, libc::SIOCSIFMTU, 9000);
    assert_eq!(outcome, Err(libc::EPERM));
}

#[test]
fn real_and_simulated_netlink_replies_keep_their_order() {
    let (_plugged, netdev, _) = card(&[]);
    let mut socket = routing_socket(0);
    let asked = [netdev.index, 1, netdev.index];
    for index in asked {
        let get_link = u32::from(libc::RTM_GETLINK) | (libc::NLM_F_REQUEST as u32) << 16;
        let request = [32, get_link, 0, 0, 0, index, 0, 0];
        socket.write_all(request.as_bytes()).unwrap();
    }
    let answered: Vec<_> = links(&socket).iter().map(|link| link.1).collect();
    assert_eq!(answered, asked);
}

#[test]
fn listeners_hear_of_carrier_loss_and_removal() {
    let (plugged, netdev, _) = card(&[]);
    let (listener, deaf) = (routing_socket(libc::RTMGRP_LINK), routing_socket(0));
    set_carrier(&netdev, false);
    set_carrier(&netdev, true);
    plugged.remove();
    let mut ours = links(&listener);
    ours.retain(|link| link.1 == netdev.index);
    let running = libc::IFF_RUNNING as u32;
    let heard: Vec<_> = ours.iter().map(|it| (it.0, it.2 & running != 0)).collect();
    let (new, gone) = (libc::RTM_NEWLINK, libc::RTM_DELLINK);
    assert_eq!(heard, [(new, false), (new, true), (gone, true)]);
    assert_eq!(links(&deaf), []);
}

#[test]
fn a_stale_tree_is_removed_and_a_live_one_kept() {
    let temporary = tempfile::tempdir().unwrap();
    let create = || Root::create_in(temporary.path()).unwrap();
    let (live, stale) = (create(), create().path);
    assert!(stale.exists());
    create();
    assert!(live.path.exists() && !stale.exists());
}
