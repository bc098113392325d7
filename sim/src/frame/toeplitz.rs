//! The Toeplitz hash of receive-side scaling.

const KEY_LEN: usize = 40;
/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = KEY_LEN - 4;

/// A key, expanded to the hash of every byte value at every input position.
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

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use super::*;

    /// From Microsoft's "Verifying the RSS Hash Calculation": the source, the destination, the hash of
    /// the addresses, and the hash with the ports.
    const VALUES: [&str; 8] = [
        "66.9.149.187:2794 161.142.100.80:1766 323e8fc2 51ccc178",
        "199.92.111.2:14230 65.69.140.83:4739 d718262a c626b0ea",
        "24.19.198.95:12898 12.22.207.184:38024 d2d0a5de 5c2b394a",
        "38.27.205.30:48228 209.142.163.6:2217 82989176 afc7327f",
        "153.39.163.191:44251 202.188.127.2:1303 5d1809c5 10e828a2",
        "[3ffe:2501:200:1fff::7]:2794 [3ffe:2501:200:3::1]:1766 2cc18cd5 40207d3d",
        "[3ffe:501:8::260:97ff:fe40:efab]:14230 [ff02::1]:4739 0f0c461c dde51bbf",
        "[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251 [fe80::200:f8ff:fe21:67cf]:38024 4b61e985 02d1feef",
    ];
    const KEY: &str =
        "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa";

    #[test]
    fn matches_microsofts_verification_values() {
        let key = Toeplitz::new(&hex::FromHex::from_hex(KEY).unwrap());
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        for row in VALUES {
            let words: Vec<_> = row.split(' ').collect();
            let ends: [SocketAddr; 2] = [0, 1].map(|end| words[end].parse().unwrap());
            let addresses = ends.map(octets).concat();
            let ports = ends.map(|end| end.port().to_be_bytes()).concat();
            let of_addresses = key.hash(&addresses);
            let with_ports = of_addresses ^ key.hash_at(addresses.len(), &ports);
            let hashes = [of_addresses, with_ports].map(|hash| hex::encode(hash.to_be_bytes()));
            assert_eq!(hashes, words[2..], "{row}");
        }
    }
}
