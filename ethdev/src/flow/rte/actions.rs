//! Actions, some of which take their meaning from the pattern or from the action before.

use std::time::Duration;

use super::{Item, ItemKind};
use crate::flow::{Action, Bits, CounterId, Edit, Header, HeaderField, Rule};
use crate::{Error, Result};

/// The most bytes of an Ethernet header, with its tag. Raw data that is longer is a tunnel's.
const LONGEST_ETHERNET: usize = 18;

/// A field that is one of two, by the pattern's version of IP or its transport.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Layered {
    Ttl,
    SourcePort,
    DestinationPort,
}

/// A rule that has its attributes and its pattern, and is being given its actions. Each method is for
/// the action of that name, and fails with `InvalidInput` if that does not fit those before.
#[derive(Debug)]
pub struct Actions {
    rule: Rule,
    fate: Option<Action>,
    /// Whether a `raw_decap` of the Ethernet header awaits its `raw_encap`.
    is_bare: bool,
}

fn once<T>(slot: &mut Option<T>, value: T, kinds: &str) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("a rule takes one {kinds} action"))),
    }
}

#[allow(
    missing_docs,
    clippy::missing_errors_doc,
    reason = "the type's text covers them"
)]
impl Actions {
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            fate: None,
            is_bare: false,
        }
    }

    /// The rule with the actions so far. Until it has a fate, it has one that fits any edit.
    pub fn so_far(&self) -> Rule {
        let harmless = match self.rule.egress {
            true => Action::Send,
            false => Action::Queue(0),
        };
        let action = self.fate.clone().unwrap_or(harmless);
        Rule {
            action,
            ..self.rule.clone()
        }
    }

    pub fn fate(&mut self, fate: Action) -> Result<()> {
        once(&mut self.fate, fate, "queue, rss, drop or jump")
    }

    pub fn mark(&mut self, mark: u32) -> Result<()> {
        once(&mut self.rule.mark, mark, "mark or flag")
    }

    pub fn count(&mut self, shared: Option<CounterId>) -> Result<()> {
        let rule = &mut self.rule;
        once(
            &mut (rule.counted || rule.counter.is_some()).then_some(()),
            (),
            "count",
        )?;
        (rule.counted, rule.counter) = (shared.is_none(), shared);
        Ok(())
    }

    pub fn age(&mut self, seconds: u32) -> Result<()> {
        once(
            &mut self.rule.timeout,
            Duration::from_secs(seconds.into()),
            "age",
        )
    }

    pub fn edit(&mut self, edit: Edit) -> Result<()> {
        self.rule.edits.push(edit);
        Ok(())
    }

    /// Sets the bits of the metadata or of a tag that `mask` has.
    pub fn set_masked(&mut self, field: HeaderField, value: u32, mut mask: u32) -> Result<()> {
        if mask == 0 {
            return Err(Error::invalid(
                "the action's mask is zero, so it would set nothing",
            ));
        }
        while mask != 0 {
            let offset = mask.trailing_zeros();
            let width = (mask >> offset).trailing_ones();
            let run = u32::MAX >> (32 - width) << offset;
            self.edit(Edit::set(
                field.bits(offset as u8, width as u8),
                (value & run) >> offset,
            ))?;
            mask &= !run;
        }
        Ok(())
    }

    /// `modify_field` from another field.
    pub fn copy(&mut self, from: Bits, to: Bits, sign: i64) -> Result<()> {
        match sign {
            0 => self.edit(Edit::Copy { from, to }),
            _ => Err(Error::unsupported("the card adds a value, but not a field")),
        }
    }

    /// `modify_field` with a value, which is laid out as the whole field is in an item. `sign` is 0 to
    /// set, and 1 or -1 to add or subtract.
    pub fn modify(&mut self, bits: Bits, value: &[u8], sign: i64) -> Result<()> {
        let whole = match (bits.field, value) {
            (_, []) => return Err(Error::invalid("the action has no value")),
            (HeaderField::Metadata | HeaderField::Tag(_), &[a, b, c, d]) => {
                u32::from_ne_bytes([a, b, c, d]).into()
            }
            _ => value
                .iter()
                .fold(0, |all, &byte| all << 8 | u128::from(byte)),
        };
        let kept = u128::MAX.unbounded_shr(128_u32.saturating_sub(bits.width.into()));
        let value = whole.unbounded_shr(bits.offset.into()) & kept;
        match sign {
            0 => self.edit(Edit::Set(bits, value)),
            _ if bits.offset == 0 => {
                self.edit(Edit::Add(bits.field, sign * i64::from(value as u32)))
            }
            _ => Err(Error::unsupported(
                "the card adds only to a whole field; give no offset",
            )),
        }
    }

    /// The headers that a rewrite is for.
    fn outermost(&self) -> impl Iterator<Item = &Header> {
        let is_inside = matches!(
            self.rule.edits.first(),
            Some(Edit::Decap | Edit::DecapIp(_))
        );
        let is_tunnel = |header: &Header| {
            use Header::{Geneve, Gre, Gtpu, Mpls, Nvgre, Vxlan, VxlanGpe};
            matches!(
                header,
                Vxlan(_) | VxlanGpe(_) | Geneve(_) | Gtpu(_) | Gre(_) | Nvgre(_) | Mpls(_)
            )
        };
        let mut stacks = self.rule.pattern.split(is_tunnel);
        let outer = stacks.next();
        let chosen = if is_inside { stacks.next_back() } else { outer };
        chosen.into_iter().flatten()
    }

    /// The field that `set_ttl`, `dec_ttl`, `set_tp_src` or `set_tp_dst` means.
    pub fn field(&self, wanted: Layered) -> Result<HeaderField> {
        let field = self.outermost().find_map(|header| match (wanted, header) {
            (Layered::Ttl, Header::Ipv4(_)) => Some(HeaderField::Ttl),
            (Layered::Ttl, Header::Ipv6(_)) => Some(HeaderField::HopLimit),
            (Layered::SourcePort, Header::Tcp(_)) => Some(HeaderField::TcpSource),
            (Layered::SourcePort, Header::Udp(_)) => Some(HeaderField::UdpSource),
            (Layered::DestinationPort, Header::Tcp(_)) => Some(HeaderField::TcpDestination),
            (Layered::DestinationPort, Header::Udp(_)) => Some(HeaderField::UdpDestination),
            _ => None,
        });
        field.ok_or_else(|| match wanted {
            Layered::Ttl => Error::invalid("changing the TTL needs ipv4 or ipv6 in the pattern"),
            _ => Error::invalid("setting a port needs tcp or udp in the pattern"),
        })
    }

    /// The new tag starts with what the pattern says of the frame's own.
    pub fn of_push_vlan(&mut self, ethertype: u16) -> Result<()> {
        let own = self.outermost().find_map(|header| match header {
            Header::Vlan(vlan) => Some(vlan.tci.value()),
            _ => None,
        });
        let tci = own.unwrap_or(0);
        self.edit(Edit::PushVlan { ethertype, tci })
    }

    pub fn of_set_vlan_vid(&mut self, id: u16) -> Result<()> {
        match self.rule.edits.last_mut() {
            _ if id > 0xfff => Err(Error::invalid("a VLAN id is at most 4095")),
            Some(Edit::PushVlan { tci, .. }) => {
                *tci = *tci & !0xfff | id;
                Ok(())
            }
            _ => self.edit(Edit::set(HeaderField::VlanId, id)),
        }
    }

    pub fn of_set_vlan_pcp(&mut self, priority: u8) -> Result<()> {
        match self.rule.edits.last_mut() {
            _ if priority > 7 => Err(Error::invalid("a VLAN priority is at most 7")),
            Some(Edit::PushVlan { tci, .. }) => {
                *tci = *tci & 0x1fff | u16::from(priority) << 13;
                Ok(())
            }
            _ => Err(Error::unsupported(
                "the card sets the priority only of a new tag; put of_push_vlan before of_set_vlan_pcp",
            )),
        }
    }

    pub fn raw_decap(&mut self, bytes: usize) -> Result<()> {
        match bytes {
            ..=LONGEST_ETHERNET => self.is_bare = true,
            _ => self.edit(Edit::Decap)?,
        }
        Ok(())
    }

    pub fn raw_encap(&mut self, data: Vec<u8>) -> Result<()> {
        let edit = match (std::mem::take(&mut self.is_bare), data.len()) {
            (true, _) => Edit::EncapIp(data),
            (false, ..=LONGEST_ETHERNET)
                if self.rule.edits.pop_if(|it| *it == Edit::Decap).is_some() =>
            {
                Edit::DecapIp(data)
            }
            _ => Edit::Encap(data),
        };
        self.edit(edit)
    }

    /// `vxlan_encap` or `nvgre_encap`, which have defaults for the TTL and the port.
    pub fn encap_items(&mut self, items: &[Item]) -> Result<()> {
        let mut items = items.to_vec();
        for item in &mut items {
            match item.kind {
                ItemKind::Ipv4 => item.fill(8, &[64]),
                ItemKind::Ipv6 => item.fill(7, &[255]),
                ItemKind::Udp => item.fill(2, &4789_u16.to_be_bytes()),
                ItemKind::Eth | ItemKind::Vlan | ItemKind::Vxlan | ItemKind::Nvgre => {}
                other => {
                    return Err(Error::invalid(format!(
                        "this action takes no {other:?} item; use raw_encap"
                    )));
                }
            }
        }
        self.edit(Edit::Encap(Item::wire(&items)))
    }

    pub fn finish(mut self) -> Result<Rule> {
        if self.is_bare {
            return Err(Error::invalid(
                "a raw_decap of the Ethernet header needs a raw_encap after it",
            ));
        }
        let fate = self.fate.or(self.rule.egress.then_some(Action::Send));
        let missing = || Error::invalid("the rule needs a queue, rss, drop or jump action");
        self.rule.action = fate.ok_or_else(missing)?;
        Ok(self.rule)
    }
}
