//! The Toeplitz hash of receive-side scaling.

use std::fmt;

const KEY_LEN: usize = 40;
/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = KEY_LEN - 4;

/// A key, expanded to the hash of every byte value at every input position.
#[derive(Clone)]
pub(crate) struct Toeplitz(Box<[[u32; 256]; LONGEST_INPUT]>);

impl Toeplitz {
    pub fn new(key: &[u8; KEY_LEN]) -> Self {
        let mut tables = Box::new([[0; 256]; LONGEST_INPUT]);
        for (table, bytes) in tables.iter_mut().zip(key.windows(5)) {
            let window = bytes
                .iter()
                .fold(0, |window, &byte| window << 8 | u64::from(byte));
            for value in 1..256_usize {
                let lowest_bit = (window >> (value.trailing_zeros() + 1)) as u32;
                table[value] = table[value & (value - 1)] ^ lowest_bit;
            }
        }
        Self(tables)
    }

    #[inline(always)]
    pub fn hash(&self, input: &[u8]) -> u32 {
        self.hash_at(0, input)
    }

    /// The share of the input that begins at `offset`. The hash is the XOR of its parts' shares.
    #[inline(always)]
    pub fn hash_at(&self, offset: usize, part: &[u8]) -> u32 {
        let tables = self.0[offset..].iter();
        tables
            .zip(part)
            .fold(0, |hash, (table, &byte)| hash ^ table[usize::from(byte)])
    }
}

impl fmt::Debug for Toeplitz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Toeplitz").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use super::*;

    /// From Microsoft's "Verifying the RSS Hash Calculation".
    #[test]
    fn matches_microsofts_verification_values() {
        let key = Toeplitz::new(&[
            0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
            0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
            0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
        ]);
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        for (source, destination, of_addresses, with_ports) in [
            (
                "66.9.149.187:2794",
                "161.142.100.80:1766",
                0x323e8fc2,
                0x51ccc178,
            ),
            (
                "199.92.111.2:14230",
                "65.69.140.83:4739",
                0xd718262a,
                0xc626b0ea,
            ),
            (
                "24.19.198.95:12898",
                "12.22.207.184:38024",
                0xd2d0a5de,
                0x5c2b394a,
            ),
            (
                "38.27.205.30:48228",
                "209.142.163.6:2217",
                0x82989176,
                0xafc7327f,
            ),
            (
                "153.39.163.191:44251",
                "202.188.127.2:1303",
                0x5d1809c5,
                0x10e828a2,
            ),
            (
                "[3ffe:2501:200:1fff::7]:2794",
                "[3ffe:2501:200:3::1]:1766",
                0x2cc18cd5,
                0x40207d3d,
            ),
            (
                "[3ffe:501:8::260:97ff:fe40:efab]:14230",
                "[ff02::1]:4739",
                0x0f0c461c,
                0xdde51bbf,
            ),
            (
                "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251",
                "[fe80::200:f8ff:fe21:67cf]:38024",
                0x4b61e985,
                0x02d1feef,
            ),
        ] {
            let ends: [SocketAddr; 2] = [source, destination].map(|end| end.parse().unwrap());
            let addresses = ends.map(octets).concat();
            let ports = ends.map(|end| end.port().to_be_bytes()).concat();
            assert_eq!(key.hash(&addresses), of_addresses, "{source}");
            assert_eq!(
                of_addresses ^ key.hash_at(addresses.len(), &ports),
                with_ports,
                "{source}"
            );
        }
    }
}
