//! Endless numbered UDP frames, and a check that they came back whole and in order.

use std::fmt::{self, Display};

use etherparse::{IpHeaders, IpNumber, Ipv4Header, PacketBuilder};

use crate::frame::{FCS_LEN, SHORTEST};

/// Frames are made this far ahead, in slots that each keep one length. Reading a frame straight
/// after writing its fields would stall the processor.
const SLOTS: usize = 12;
const IMIX: [u16; SLOTS] = [64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 594, 64];
const SOURCE_MAC: [u8; 6] = [0x02, 0, 0, 0, 0xff, 0xfe];
const FIRST_SOURCE_PORT: u16 = 1024;

const NUMBER_AT: usize = 42;
/// The eight-byte words that cover a frame from its MAC addresses to its filler.
const WORDS_AT: [usize; 6] = [12, 20, 26, 34, NUMBER_AT, NUMBER_AT + 8];
const FILLER_AT: usize = NUMBER_AT + 16;

/// What `gen=` receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// Frames of one length, counting the 4-byte FCS.
    Fixed(u16),
    /// Frames of 64, 594 and 1518 bytes in the ratio 7:4:1.
    Imix,
}

impl Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Imix => f.pad("imix"),
        }
    }
}

struct Template {
    frame: Vec<u8>,
    /// The words of frame 0 of flow 0.
    first: [u64; WORDS_AT.len()],
}

impl Template {
    fn all(traffic: Traffic, destination: [u8; 6]) -> [Self; SLOTS] {
        let lengths = match traffic {
            Traffic::Fixed(length) => [length.max(64); SLOTS],
            Traffic::Imix => IMIX,
        };
        lengths.map(|length| Self::new(usize::from(length) - FCS_LEN, destination))
    }

    fn new(length: usize, destination: [u8; 6]) -> Self {
        let filler = (FILLER_AT..length).map(|at| (at % 251) as u8);
        let payload: Vec<u8> = [0; 8].into_iter().chain([0xff; 8]).chain(filler).collect();
        // 198.18.0.0/15 is set aside for benchmarks.
        let mut ip = Ipv4Header::new(0, 64, IpNumber::UDP, [198, 18, 0, 0], [198, 19, 0, 1])
            .expect("an empty payload fits");
        ip.identification = 0xffff;
        let mut frame = Vec::with_capacity(length);
        PacketBuilder::ethernet2(SOURCE_MAC, destination)
            .ip(IpHeaders::Ipv4(ip, Default::default()))
            .udp(FIRST_SOURCE_PORT, 9)
            .write(&mut frame, &payload)
            .expect("a 16-bit length fits a UDP datagram");
        let first = WORDS_AT.map(|at| word_at(&frame, at));
        Self { frame, first }
    }

    /// A flow is a source address and port. The IP identification and the word after the number
    /// fall by as much as those and the number rise, so the checksums stay as they are.
    #[inline(always)]
    fn words(&self, number: u64, flow: u32) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (host, port) = (u64::from(flow & 0xffff), u64::from(flow >> 16));
        let balance = number.wrapping_add(flow.into());
        let changes = [host, 0, host << 32, port << 48, number, balance];
        let first = self.first;
        (0..WORDS_AT.len()).map(move |n| (WORDS_AT[n], first[n] ^ changes[n]))
    }

    #[inline(always)]
    fn stamp(&mut self, number: u64, flow: u32) {
        let words = self.words(number, flow);
        let header = &mut self.frame[..FILLER_AT];
        words.for_each(|(at, word)| header[at..at + 8].copy_from_slice(&word.to_be_bytes()));
    }

    /// Whether stamping would give `frame`, MAC addresses aside.
    #[inline(always)]
    fn gives(&self, frame: &[u8], number: u64, flow: u32) -> bool {
        let own = &self.frame[..];
        frame.len() == own.len()
            && self
                .words(number, flow)
                .all(|(at, word)| word_at(frame, at) == word)
            && frame[FILLER_AT..SHORTEST] == own[FILLER_AT..SHORTEST]
            && (own.len() == SHORTEST || frame[SHORTEST..] == own[SHORTEST..])
    }
}

#[inline(always)]
fn word_at(frame: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(frame[at..at + 8].try_into().expect("eight bytes"))
}

pub(crate) struct Generator {
    templates: [Template; SLOTS],
    slot: usize,
    next_number: u64,
    next_flow: u32,
    flows: u32,
}

impl Generator {
    pub fn new(traffic: Traffic, flows: u32, destination: [u8; 6]) -> Self {
        let templates = Template::all(traffic, destination);
        let mut generator = Self {
            templates,
            slot: 0,
            next_number: 0,
            next_flow: 0,
            flows,
        };
        (0..SLOTS).for_each(|_| generator.advance());
        generator
    }

    #[inline]
    pub fn peek(&self) -> &[u8] {
        &self.templates[self.slot].frame
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.templates[self.slot].stamp(self.next_number, self.next_flow);
        self.next_number += 1;
        let following = |at: usize, count: usize| if at + 1 >= count { 0 } else { at + 1 };
        self.next_flow = following(self.next_flow as usize, self.flows as usize) as u32;
        self.slot = following(self.slot, SLOTS);
    }
}

/// How a frame differs from what `gen=` made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mismatch {
    /// Its bytes are not those of any generated frame.
    Altered,
    /// It came twice, or after a later frame of its flow.
    OutOfOrder(u64),
}

/// Checks frames against what `gen=` makes: the same bytes, MAC addresses aside, and in order
/// within each flow. Gaps are allowed.
pub(crate) struct Verifier {
    templates: [Template; SLOTS],
    lowest_unseen: Vec<u64>,
}

impl Verifier {
    /// A check for the frames of `gen=TRAFFIC,flows=FLOWS`.
    pub fn new(traffic: Traffic, flows: u32) -> Self {
        let lowest_unseen = vec![0; flows.max(1) as usize];
        Self {
            templates: Template::all(traffic, [0; 6]),
            lowest_unseen,
        }
    }

    /// Checks the next frame, and returns its number in the generated stream.
    #[inline(always)]
    pub fn check(&mut self, frame: &[u8]) -> Result<u64, Mismatch> {
        if frame.len() < SHORTEST {
            return Err(Mismatch::Altered);
        }
        let number = word_at(frame, NUMBER_AT);
        let flows = self.lowest_unseen.len() as u64;
        let flow = if flows.is_power_of_two() {
            number & (flows - 1)
        } else {
            number % flows
        };
        if !self.templates[(number % SLOTS as u64) as usize].gives(frame, number, flow as u32) {
            return Err(Mismatch::Altered);
        }
        let lowest_unseen = &mut self.lowest_unseen[flow as usize];
        if number < *lowest_unseen {
            return Err(Mismatch::OutOfOrder(number));
        }
        *lowest_unseen = number.saturating_add(1);
        Ok(number)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::frame::parse;

    #[test]
    fn frames_have_good_checksums_and_the_flows_and_lengths_asked_for() {
        let mut generator = Generator::new(Traffic::Imix, 70_000, [2; 6]);
        let mut verifier = Verifier::new(Traffic::Imix, 70_000);
        let (mut flows, mut bytes) = (HashSet::new(), 0);
        for number in 0..120_000 {
            let frame = generator.peek();
            let headers = parse(frame).outer;
            assert!(
                headers.l3_ok(frame) && headers.l4_ok(frame),
                "frame {number}"
            );
            assert_eq!(verifier.check(frame), Ok(number));
            flows.insert(frame[26..38].to_vec());
            bytes += frame.len() + FCS_LEN;
            generator.advance();
        }
        assert_eq!(
            (flows.len(), bytes),
            (70_000, 10_000 * (7 * 64 + 4 * 594 + 1518))
        );
    }

    #[test]
    fn the_verifier_notices_any_change_but_to_the_macs() {
        let frame = Generator::new(Traffic::Fixed(64), 1, [2; 6])
            .peek()
            .to_vec();
        let mut verifier = Verifier::new(Traffic::Fixed(64), 1);
        for at in WORDS_AT[0]..frame.len() {
            let mut changed = frame.clone();
            changed[at] ^= 1;
            assert_eq!(
                verifier.check(&changed),
                Err(Mismatch::Altered),
                "byte {at}"
            );
            assert_eq!(verifier.check(&frame[..at]), Err(Mismatch::Altered));
        }
        assert_eq!(verifier.check(&frame), Ok(0));
        assert_eq!(verifier.check(&frame), Err(Mismatch::OutOfOrder(0)));
    }
}
