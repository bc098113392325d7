//! Serves one web page from the smoltcp stack, with no help from the kernel's.
//!
//! Usage: `http_server DEVICE ADDRESS/PREFIX`

#![forbid(unsafe_code)]

use std::{env, error::Error, time::Duration};

use pollux_pmd::{Pool, PortConfig, RxConfig, SmoltcpDevice, TxConfig};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

const CONNECTIONS: usize = 16;
const RESPONSE: &[u8] = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nHello from Pollux\n";

fn serve(socket: &mut Socket) -> Result<(), Box<dyn Error>> {
    if !socket.is_open() {
        socket.listen(80)?;
        socket.set_timeout(Some(Duration::from_secs(30).into()));
    } else if socket.may_send() {
        let request = socket.peek(usize::MAX).unwrap_or_default();
        if request.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
            socket.send_slice(RESPONSE)?;
            socket.close();
        } else if !socket.may_recv() || socket.recv_queue() == socket.recv_capacity() {
            socket.abort();
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, device, address] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: http_server DEVICE ADDRESS/PREFIX".into());
    };
    let address: IpCidr = address
        .parse()
        .map_err(|()| "write the address as 10.0.0.2/24")?;
    let pool = Pool::builder().build()?;
    let mut port = pollux_pmd::open(device)?;
    port.configure(&PortConfig::new().interrupts(true))?;
    let rx = port.rx_queue(0, &pool, &RxConfig::new())?;
    let tx = port.tx_queue(0, &TxConfig::new())?;
    let mut device = SmoltcpDevice::new(rx, tx, &pool, port.mtu()?)?;
    port.start()?;

    let mut config = Config::new(EthernetAddress(port.mac_address().0).into());
    config.random_seed = Instant::now().total_micros() as u64;
    let mut interface = Interface::new(config, &mut device, Instant::now());
    interface.update_ip_addrs(|addresses| addresses.extend([address]));
    let mut sockets = SocketSet::new(Vec::new());
    let buffer = || SocketBuffer::new(vec![0; 8192]);
    let handles = [(); CONNECTIONS].map(|()| sockets.add(Socket::new(buffer(), buffer())));

    println!("serving http://{}/", address.address());
    loop {
        for handle in handles {
            serve(sockets.get_mut(handle))?;
        }
        let delay = interface.poll_delay(Instant::now(), &sockets);
        device.wait(delay.map_or(Duration::from_secs(1), Duration::from))?;
        interface.poll(Instant::now(), &mut device, &mut sockets);
    }
}
