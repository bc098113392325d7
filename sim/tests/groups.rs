//! Multicast groups on a simulated interface, as a program's sockets join them.

use std::io::ErrorKind::{AddrInUse, AddrNotAvailable, InvalidInput};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pollux_sim::{Port, Simulator, Spec};
use socket2::{Domain, InterfaceIndexOrAddress::Index, Socket, Type};

fn index(port: &Port) -> u32 {
    nix::net::if_::if_nametoindex(port.interface()).unwrap()
}

#[test]
fn an_interface_takes_a_group_while_any_socket_has_it() {
    let simulator = Simulator::stepped(&[Spec::new().vf(true)]).unwrap();
    let port = simulator.port(0);
    let (group, on) = (Ipv4Addr::new(239, 129, 2, 3), Index(index(port)));
    let is_taken = || {
        port.inject(&[&[1, 0, 0x5e, 1, 2, 3][..], &[0; 54]].concat());
        simulator.settle();
        port.take_kernel().len() == 1
    };
    let [first, second] = [0, 1].map(|_| Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap());
    assert!(!is_taken());
    first.join_multicast_v4_n(&group, &on).unwrap();
    second.join_multicast_v4_n(&group, &on).unwrap();
    first.leave_multicast_v4_n(&group, &on).unwrap();
    assert!(is_taken() && port.kernel_groups() == [IpAddr::V4(group)]);
    drop(second);
    assert!(!is_taken() && port.kernel_groups().is_empty());
}

#[test]
fn joining_is_refused_as_linux_refuses_it() {
    let simulator = Simulator::stepped(&[Spec::new()]).unwrap();
    let index = index(simulator.port(0));
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
    let join =
        |first, last| socket.join_multicast_v4_n(&Ipv4Addr::new(first, 0, 0, last), &Index(index));
    (0..20).for_each(|last| join(239, last).unwrap());
    assert_eq!(join(239, 0).unwrap_err().kind(), AddrInUse);
    assert_eq!(join(10, 0).unwrap_err().kind(), InvalidInput);
    assert_eq!(
        join(239, 20).unwrap_err().raw_os_error(),
        Some(libc::ENOBUFS)
    );

    let socket = Socket::new(Domain::IPV6, Type::DGRAM, None).unwrap();
    let group = Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0, 0, 9);
    let left = socket.leave_multicast_v6(&group, index);
    assert_eq!(left.unwrap_err().kind(), AddrNotAvailable);
    socket.join_multicast_v6(&group, index).unwrap();
    assert_eq!(
        simulator.port(0).kernel_groups().last(),
        Some(&group.into())
    );
    drop(simulator);
    let joined = socket.join_multicast_v6(&Ipv6Addr::from_bits(group.to_bits() + 1), index);
    assert_eq!(joined.unwrap_err().raw_os_error(), Some(libc::ENODEV));
}
