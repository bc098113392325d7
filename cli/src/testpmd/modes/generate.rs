//! The UDP frames of txonly and flowgen.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv4Header, UdpHeader};
use pollux_ethdev::{Burst, Packet, Pool};

use super::checksum::fill_ipv4;
use crate::testpmd::settings::{Ends, GENERATED_HEADERS, Settings};

type Headers = [u8; GENERATED_HEADERS];

const FCS: usize = 4;
const FLOWGEN_MACS: [u8; 12] = [0, 1, 2, 3, 4, 1, 0, 1, 2, 3, 4, 0];
const FLOWGEN_SOURCE: Ipv4Addr = Ipv4Addr::new(10, 254, 0, 0);
const FLOWGEN_DESTINATION: Ipv4Addr = Ipv4Addr::new(10, 253, 0, 0);

/// Writes only headers: a payload is whatever its buffer held.
pub struct Generator {
    pool: Pool,
    segments: Vec<usize>,
    template: Headers,
    flows: Flows,
    next_flow: u32,
}

/// How flows differ: the address at `at` is `first + step * flow`.
struct Flows {
    count: u32,
    at: usize,
    first: u32,
    step: u32,
}

impl Generator {
    pub fn txonly(settings: &Settings, pool: &Pool, macs: [u8; 12], core: usize) -> Result<Self> {
        let (ips, lengths) = (settings.tx_ip, &settings.txpkts);
        let flows = Flows {
            count: if settings.txonly_multi_flow { 256 } else { 1 },
            at: 26,
            first: (ips.1.to_bits() & !0xff00).wrapping_add(core as u32),
            step: 1 << 8,
        };
        let template = headers(macs, ips, settings.tx_udp, lengths.total());
        Self::new(pool, lengths.0.clone(), template, flows)
    }

    /// Here, as in testpmd, the length counts the FCS.
    pub fn flowgen(settings: &Settings, pool: &Pool) -> Result<Self> {
        let (length, least) = (settings.txpkts.total() - FCS, GENERATED_HEADERS + FCS);
        ensure!(
            length >= GENERATED_HEADERS,
            "flowgen's frames have at least {least} bytes; raise txpkts"
        );
        let flows = Flows {
            count: settings.flowgen_flows,
            at: 30,
            first: FLOWGEN_DESTINATION.to_bits(),
            step: 1,
        };
        let ips = Ends(FLOWGEN_SOURCE, FLOWGEN_DESTINATION);
        let template = headers(FLOWGEN_MACS, ips, Ends(1000, 1001), length);
        Self::new(pool, vec![length], template, flows)
    }

    fn new(pool: &Pool, segments: Vec<usize>, template: Headers, flows: Flows) -> Result<Self> {
        let room = pool.data_room();
        ensure!(
            segments.iter().all(|&length| length <= room),
            "a buffer holds {room} bytes; use shorter txpkts segments, or a larger --mbuf-size"
        );
        Ok(Self {
            pool: pool.clone(),
            segments,
            template,
            flows,
            next_flow: 0,
        })
    }

    /// Fills an empty burst, as far as the pool allows.
    #[inline]
    pub fn fill(&mut self, burst: &mut Burst) {
        if let [length] = self.segments[..] {
            if burst.fill(&self.pool, length).is_ok() {
                for headers in burst.frames_mut().filter_map(<[u8]>::first_chunk_mut) {
                    *headers = self.next_headers();
                }
            }
            return;
        }
        while !burst.is_full() {
            let Some(mut packet) = self.chain() else {
                break;
            };
            super::scatter(&self.next_headers(), &mut packet);
            _ = burst.push(packet);
        }
    }

    fn chain(&self) -> Option<Packet> {
        // Back to front, so that no step walks the chain.
        self.segments.iter().rev().try_fold(None, |tail, &length| {
            let mut segment = self.pool.alloc().ok()?;
            segment.append(length).ok()?;
            if let Some(tail) = tail {
                segment.chain(tail);
            }
            Some(Some(segment))
        })?
    }

    #[inline]
    fn next_headers(&mut self) -> Headers {
        let (mut headers, flows) = (self.template, &self.flows);
        if flows.count > 1 {
            let address = flows.first.wrapping_add(flows.step * self.next_flow);
            headers[flows.at..flows.at + 4].copy_from_slice(&address.to_be_bytes());
            fill_ipv4(&mut headers[14..34]);
            self.next_flow += 1;
            if self.next_flow == flows.count {
                self.next_flow = 0;
            }
        }
        headers
    }
}

fn headers(macs: [u8; 12], ips: Ends<Ipv4Addr>, ports: Ends<u16>, length: usize) -> Headers {
    let ip_length = (length - Ethernet2Header::LEN) as u16;
    let mut ip = Ipv4Header {
        total_len: ip_length,
        dont_fragment: false,
        time_to_live: 64,
        protocol: IpNumber::UDP,
        source: ips.0.octets(),
        destination: ips.1.octets(),
        ..Ipv4Header::default()
    };
    ip.header_checksum = ip.calc_header_checksum();
    let udp = UdpHeader {
        source_port: ports.0,
        destination_port: ports.1,
        length: ip_length - Ipv4Header::MIN_LEN as u16,
        checksum: 0,
    };
    let ethertype = EtherType::IPV4.0.to_be_bytes();
    let all = [&macs[..], &ethertype, &ip.to_bytes(), &udp.to_bytes()].concat();
    std::array::from_fn(|at| all[at])
}
