//! A rule's edits, as the card takes them.

use pollux_ethdev::flow::{Action, Bits, Edit, HeaderField, Rule};
use pollux_ethdev::{Error, Result};

use super::pattern::{FIRST_TAG_REGISTER, MARK_REGISTER, MARKED, METADATA_REGISTER};
use crate::caps::TableCaps;
use crate::prm::cmd::modify_field::*;
use crate::prm::cmd::{ReformatType, modify_action, modify_type};

const ETHERNET_HEADERS: [usize; 2] = [14, 18];

/// The card does them in the order of these fields, and a reformat first or last by its type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Edits {
    pub(super) decap: bool,
    pub(super) pops: usize,
    pub(super) rewrites: Vec<[u8; 8]>,
    /// Each tag's type and TCI.
    pub(super) pushes: Vec<u32>,
    pub(super) reformat: Option<(ReformatType, Vec<u8>)>,
    /// Only an entry of a firmware table can have one.
    pub(super) engine: Option<Engine>,
}

/// The association that encrypts a sent frame, or decrypts a received one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Engine {
    pub(super) is_macsec: bool,
    pub(super) number: u32,
}

/// One of the card's own fields, which have 32 bits at most, and a run of bits in it.
#[derive(Clone, Copy)]
struct Run {
    field: u32,
    offset: u8,
    width: u8,
}

/// Whether the card has this register C.
pub(crate) fn has_register(caps: &TableCaps, number: u8) -> bool {
    caps.rewrites > 0 && caps.registers.unbounded_shr(number.into()) & 1 == 1
}

fn cannot(egress: bool, what: &str) -> Error {
    let frames = if egress { "sent" } else { "received" };
    Error::unsupported(format!("for {frames} frames, the card cannot {what}"))
}

impl Edits {
    /// Refuses what the card cannot do.
    pub fn of(rule: &Rule, caps: &TableCaps) -> Result<Self> {
        let mut lowering = Lowering {
            edits: Self::default(),
            egress: rule.egress,
            caps,
        };
        let mut stage = 0;
        for edit in &rule.edits {
            let before = std::mem::replace(&mut stage, lowering.add(edit)?);
            if before > stage {
                return Err(Error::unsupported(
                    "the card edits in one order: a tunnel off, tags off, fields, tags on, a tunnel on; \
                     reorder the actions, or do the rest behind a jump",
                ));
            }
        }
        let mut edits = lowering.edits;
        // A later group cannot see the flow tag itself.
        if let (Some(mark), Action::Jump(_)) = (rule.mark, &rule.action)
            && has_register(caps, MARK_REGISTER)
        {
            let field = METADATA_REG_C_0 + u32::from(MARK_REGISTER);
            edits.rewrite(
                modify_type::SET,
                Run {
                    field,
                    offset: 0,
                    width: 32,
                },
                mark | MARKED,
            );
        }
        let (count, most) = (edits.rewrites.len(), caps.rewrites as usize);
        if count > most {
            let what = format!(
                "make {count} writes of up to 32 bits, but {most}; do the rest behind a jump"
            );
            return Err(cannot(rule.egress, &what));
        }
        if edits.has_tags() && edits.reformat.is_some() && !caps.reformats_with_tags {
            return Err(cannot(
                rule.egress,
                "edit VLAN tags and a tunnel in one rule; put a jump between",
            ));
        }
        Ok(edits)
    }

    pub fn encrypting(engine: Engine, sectag: Option<Vec<u8>>) -> Self {
        Self {
            engine: Some(engine),
            reformat: sectag.map(|it| (ReformatType::AddMacsec, it)),
            ..Self::default()
        }
    }

    /// The CQE gets this metadata. With `for_rules`, later groups can match it too.
    pub fn decrypting(engine: Engine, metadata: u32, for_rules: bool) -> Self {
        let mut edits = Self {
            engine: Some(engine),
            ..Self::default()
        };
        let register = for_rules.then_some(METADATA_REG_C_0 + u32::from(METADATA_REGISTER));
        for field in [METADATA_REG_B].into_iter().chain(register) {
            let (offset, width) = (0, 32);
            edits.rewrite(
                modify_type::SET,
                Run {
                    field,
                    offset,
                    width,
                },
                metadata,
            );
        }
        edits
    }

    /// Copies IPsec's syndrome to this run of bits in the CQE's metadata.
    pub fn reporting_syndrome(bits: u32) -> Self {
        let (mut edits, width) = (Self::default(), bits.count_ones() as u8);
        let action = edits.rewrite(
            modify_type::COPY,
            Run {
                field: IPSEC_SYNDROME,
                offset: 0,
                width,
            },
            0,
        );
        modify_action::DST_FIELD.set(action, METADATA_REG_B.into());
        modify_action::DST_OFFSET.set(action, bits.trailing_zeros().into());
        edits
    }

    pub fn removing_sectag(length: usize) -> Self {
        Self {
            reformat: Some((ReformatType::DelMacsec, vec![0; length])),
            ..Self::default()
        }
    }

    fn has_tags(&self) -> bool {
        self.pops > 0 || !self.pushes.is_empty()
    }

    /// Whether the kernel lets a flow of its root table do them.
    pub fn suit_the_root(&self, egress: bool) -> bool {
        let encaps = self
            .reformat
            .as_ref()
            .is_some_and(|it| it.0 != ReformatType::L3TunnelToL2);
        let decaps = self.decap || (self.reformat.is_some() && !encaps);
        !self.has_tags() && if egress { !decaps } else { !encaps }
    }

    fn rewrite(&mut self, kind: u32, run: Run, second_word: u32) -> &mut [u8; 8] {
        let mut action = u64::from(second_word).to_be_bytes();
        modify_action::ACTION_TYPE.set(&mut action, kind.into());
        modify_action::FIELD.set(&mut action, run.field.into());
        modify_action::OFFSET.set(&mut action, run.offset.into());
        modify_action::LENGTH.set(&mut action, run.width.into());
        self.rewrites.push(action);
        self.rewrites.last_mut().expect("one was just pushed")
    }
}

struct Lowering<'a> {
    edits: Edits,
    egress: bool,
    caps: &'a TableCaps,
}

impl Lowering<'_> {
    fn require(&self, is_able: bool, what: &str) -> Result<()> {
        is_able
            .then_some(())
            .ok_or_else(|| cannot(self.egress, what))
    }

    /// Returns the stage at which the card does it.
    fn add(&mut self, edit: &Edit) -> Result<u8> {
        let caps = self.caps;
        let is_whole = !self.edits.decap && self.edits.reformat.is_none();
        match edit {
            Edit::Decap => {
                self.require(caps.decap && is_whole, "take this tunnel off")?;
                self.edits.decap = true;
                Ok(0)
            }
            Edit::DecapIp(header) if !ETHERNET_HEADERS.contains(&header.len()) => Err(
                Error::invalid("the Ethernet header for a tunnel's IP packet has 14 or 18 bytes"),
            ),
            Edit::DecapIp(header) => {
                self.require(
                    caps.decap_ip && is_whole,
                    "take this tunnel off an IP packet",
                )?;
                self.edits.reformat = Some((ReformatType::L3TunnelToL2, header.clone()));
                Ok(0)
            }
            Edit::PopVlan => {
                self.edits.pops += 1;
                self.require(self.edits.pops <= caps.pops as usize, "pop this VLAN tag")
                    .map(|()| 1)
            }
            Edit::Set(bits, value) => self.set(*bits, *value).map(|()| 2),
            Edit::Add(field, amount) => self.add_to(*field, *amount).map(|()| 2),
            Edit::Copy { from, to } => self.copy(*from, *to).map(|()| 2),
            Edit::PushVlan {
                ethertype: kind @ (0x8100 | 0x88a8),
                tci,
            } => {
                self.edits
                    .pushes
                    .push(u32::from(*kind) << 16 | u32::from(*tci));
                let fits = self.edits.pushes.len() <= caps.pushes as usize;
                self.require(fits, "push this VLAN tag").map(|()| 3)
            }
            Edit::PushVlan { .. } => Err(Error::invalid("a VLAN tag's type is 0x8100 or 0x88a8")),
            Edit::Encap(headers) => self.encap(ReformatType::L2ToL2Tunnel, headers).map(|()| 4),
            Edit::EncapIp(headers) => {
                self.require(caps.encap_ip, "put an IP packet in a tunnel")?;
                self.encap(ReformatType::L2ToL3Tunnel, headers).map(|()| 4)
            }
            _ => Err(Error::unsupported(format!(
                "the driver does not know {edit:?}"
            ))),
        }
    }

    fn encap(&mut self, kind: ReformatType, headers: &[u8]) -> Result<()> {
        let (given, most) = (headers.len(), self.caps.encap_bytes as usize);
        self.require(
            most > 0 && self.edits.reformat.is_none(),
            "put this tunnel on",
        )?;
        if !(ETHERNET_HEADERS[0]..=most).contains(&given) {
            let message =
                format!("the tunnel's headers have {given} bytes; the card takes 14 to {most}");
            return Err(Error::invalid(message));
        }
        self.edits.reformat = Some((kind, headers.into()));
        Ok(())
    }

    /// The numbers of the card's fields that hold a field's highest bits. Received metadata is in two
    /// registers: one that can be read, and one that reaches the CQE.
    fn places(&self, field: HeaderField, to_read: bool) -> Result<Vec<u32>> {
        self.require(self.caps.rewrites > 0, &format!("rewrite {field:?}"))?;
        let register = |number: u8| {
            has_register(self.caps, number).then_some(METADATA_REG_C_0 + u32::from(number))
        };
        let first = match field {
            HeaderField::MacSource => Some(SMAC_47_16),
            HeaderField::MacDestination => Some(DMAC_47_16),
            HeaderField::Ethertype => Some(ETHERTYPE),
            HeaderField::VlanId => Some(FIRST_VID),
            HeaderField::Ipv4Source => Some(SIPV4),
            HeaderField::Ipv4Destination => Some(DIPV4),
            HeaderField::Ttl => Some(IP_TTL),
            HeaderField::Ipv6Source => Some(SIPV6_127_96),
            HeaderField::Ipv6Destination => Some(DIPV6_127_96),
            HeaderField::HopLimit => Some(IPV6_HOPLIMIT),
            HeaderField::Dscp => Some(IP_DSCP),
            HeaderField::TcpSource => Some(TCP_SPORT),
            HeaderField::TcpDestination => Some(TCP_DPORT),
            HeaderField::TcpSequence => Some(TCP_SEQ_NUM),
            HeaderField::TcpAcknowledgement => Some(TCP_ACK_NUM),
            HeaderField::TcpFlags => Some(TCP_FLAGS),
            HeaderField::UdpSource => Some(UDP_SPORT),
            HeaderField::UdpDestination => Some(UDP_DPORT),
            HeaderField::Metadata if self.egress => Some(METADATA_REG_A),
            HeaderField::Metadata if to_read => register(METADATA_REGISTER),
            HeaderField::Metadata => {
                return Ok([METADATA_REG_B]
                    .into_iter()
                    .chain(register(METADATA_REGISTER))
                    .collect());
            }
            HeaderField::Tag(index) => register(index.saturating_add(FIRST_TAG_REGISTER)),
            _ => None,
        };
        Ok(vec![first.ok_or_else(|| {
            cannot(self.egress, &format!("keep {field:?} in a register"))
        })?])
    }

    fn set(&mut self, bits: Bits, value: u128) -> Result<()> {
        check(bits)?;
        if value.unbounded_shr(bits.width.into()) != 0 {
            let Bits { field, width, .. } = bits;
            return Err(Error::invalid(format!(
                "{value:#x} does not fit {width} bits of {field:?}"
            )));
        }
        for place in self.places(bits.field, false)? {
            let mut done = 0;
            while done < bits.width {
                let run = run_at(bits, place, done);
                let part = (value >> done) as u32 & u32::MAX >> (32 - run.width);
                self.edits.rewrite(modify_type::SET, run, part);
                done += run.width;
            }
        }
        Ok(())
    }

    fn add_to(&mut self, field: HeaderField, amount: i64) -> Result<()> {
        use HeaderField::{HopLimit, Metadata, Tag, TcpAcknowledgement, TcpSequence, Ttl};
        let is_number = matches!(
            field,
            Ttl | HopLimit | TcpSequence | TcpAcknowledgement | Metadata | Tag(_)
        );
        self.require(is_number, &format!("add to {field:?}"))?;
        let amount = amount as u32 & u32::MAX >> (32 - field.width());
        for field in self.places(field, false)? {
            self.edits.rewrite(
                modify_type::ADD,
                Run {
                    field,
                    offset: 0,
                    width: 0,
                },
                amount,
            );
        }
        Ok(())
    }

    fn copy(&mut self, from: Bits, to: Bits) -> Result<()> {
        check(from).and(check(to))?;
        if from.width != to.width || from.field == to.field {
            return Err(Error::invalid(
                "a copy goes to as many bits of another field",
            ));
        }
        let source = self.places(from.field, true)?[0];
        for place in self.places(to.field, false)? {
            let mut done = 0;
            while done < to.width {
                let (read, written) = (run_at(from, source, done), run_at(to, place, done));
                let width = read.width.min(written.width);
                let action = self
                    .edits
                    .rewrite(modify_type::COPY, Run { width, ..read }, 0);
                modify_action::DST_FIELD.set(action, written.field.into());
                modify_action::DST_OFFSET.set(action, written.offset.into());
                done += width;
            }
        }
        Ok(())
    }
}

fn check(
    Bits {
        field,
        offset,
        width,
    }: Bits,
) -> Result<()> {
    match width > 0 && offset.saturating_add(width) <= field.width() {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "{field:?} has {} bits, and so not {width} from bit {offset} up",
            field.width()
        ))),
    }
}

/// The longest run that starts after the lowest `done` of these bits. A field is cut into 32 bits from
/// its top, and `first` is the number of that part.
fn run_at(bits: Bits, first: u32, done: u8) -> Run {
    let (whole, at) = (bits.field.width(), bits.offset + done);
    let part = (whole - 1 - at) / 32;
    let top = whole - 32 * part;
    Run {
        field: first + u32::from(part),
        offset: at - top.saturating_sub(32),
        width: (top - at).min(bits.width - done),
    }
}
