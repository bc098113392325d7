//! The entries of flow tables.

use super::table;
use crate::card::steering::{Actions, Direction, Edit, MatchParam, Next, SteeringError};
use crate::firmware::Status::{BadInputLength, BadParameter};
use crate::firmware::commands::commands;
use crate::firmware::field::{Field, fields};
use crate::firmware::{Command, Host, Kind, Verdict, header};

commands! {
    pub(in crate::firmware) fn find;
    SET_FLOW_TABLE_ENTRY = 0x936, set_flow_table_entry, LISTS;
    QUERY_FLOW_TABLE_ENTRY = 0x937, query_flow_table_entry, table::BYTES;
    DELETE_FLOW_TABLE_ENTRY = 0x938, delete_flow_table_entry, table::BYTES;
}

/// Where the destinations begin, in bytes. The counters follow them.
const LISTS: usize = 832;

fields! {
    IGNORE_LEVEL = 0xc0:1, MODIFIED = 0xd8:8, pub INDEX = 0x100:32, HEAD = 0x200:512,
    VALUE = 0x400:3584,
}
// From the start of `HEAD`.
fields! {
    GROUP = 0x20:32, TAG = 0x48:24, ACTION = 0x70:16, EXTENDED = 0x80:1, DESTINATIONS = 0x88:24,
    COUNTERS = 0xa8:24, REFORMAT_ID = 0xc0:32, MODIFY_HEADER_ID = 0xe0:32, PUSHED = 0x0:32,
    PUSHED_2 = 0x100:32, CRYPTO_TYPE = 0x84:4, CRYPTO_ID = 0x120:32,
}
// Of an item in one of the lists.
fields! { DESTINATION_TYPE = 0x0:8, DESTINATION_ID = 0x8:24, COUNTER_ID = 0x0:32 }

const ALLOW: u32 = 1;
const DROP: u32 = 1 << 1;
const FORWARD: u32 = 1 << 2;
const COUNT: u32 = 1 << 3;
const REFORMAT: u32 = 1 << 4;
const DECAP: u32 = 1 << 5;
const MODIFY_HEADER: u32 = 1 << 6;
const POP_VLAN: u32 = 1 << 7;
const PUSH_VLAN: u32 = 1 << 8;
const POP_VLAN_2: u32 = 1 << 10;
const PUSH_VLAN_2: u32 = 1 << 11;
const DECRYPT: u32 = 1 << 12;
const ENCRYPT: u32 = 1 << 13;

/// An entry as it was asked for, but for its value, which the card has.
#[derive(Clone)]
pub(super) struct Context {
    head: Vec<u8>,
    destinations: Vec<[u8; 8]>,
    counters: Vec<[u8; 8]>,
}

impl Context {
    fn parse(input: &[u8]) -> Verdict<Self> {
        let head = HEAD.bytes(input).to_vec();
        let reason = "this card has no extended destinations";
        BadParameter.unless(!EXTENDED.is_set(&head), reason)?;
        let [destinations, counters] = [DESTINATIONS, COUNTERS].map(|it| it.get(&head) as usize);
        let items = input[LISTS..].as_chunks().0.get(..destinations + counters);
        let items = items.ok_or(BadInputLength.because("its lists are cut short"))?;
        Ok(Self {
            head,
            destinations: items[..destinations].to_vec(),
            counters: items[destinations..].to_vec(),
        })
    }

    /// Takes from `new` only the parts that `modified` has a bit for.
    fn update(&mut self, new: Self, modified: u32) {
        let action = [
            ACTION,
            REFORMAT_ID,
            MODIFY_HEADER_ID,
            PUSHED,
            PUSHED_2,
            CRYPTO_TYPE,
            CRYPTO_ID,
        ];
        let parts: [&[Field]; 4] = [&action, &[TAG], &[DESTINATIONS], &[COUNTERS]];
        for (bit, fields) in parts.iter().enumerate() {
            for field in fields.iter().filter(|_| modified >> bit & 1 == 1) {
                field.set(&mut self.head, field.get(&new.head));
            }
        }
        if modified & 1 << 2 != 0 {
            self.destinations = new.destinations;
        }
        if modified & 1 << 3 != 0 {
            self.counters = new.counters;
        }
    }
}

impl<H: Host> Command<'_, H> {
    fn edits(&mut self, head: &[u8]) -> Verdict<Vec<Edit>> {
        let asked = ACTION.get(head) & !(ALLOW | DROP | FORWARD | COUNT);
        let table = (Kind::FlowTable, self.get(table::TABLE_ID));
        let table = &self.object(table)?.context;
        let is_enabled = (asked & REFORMAT == 0 || table::REFORMAT_EN.is_set(table))
            && (asked & DECAP == 0 || table::DECAP_EN.is_set(table));
        BadParameter.unless(is_enabled, "its table was made without reformat or decap")?;
        let edit = |bit| match bit {
            REFORMAT => self.need_edit(Kind::Reformat, REFORMAT_ID.get(head)),
            DECAP => Ok(Edit::Decap),
            MODIFY_HEADER => self.need_edit(Kind::ModifyHeader, MODIFY_HEADER_ID.get(head)),
            POP_VLAN | POP_VLAN_2 => Ok(Edit::PopVlan),
            PUSH_VLAN => Ok(Edit::PushVlan(PUSHED.get(head))),
            PUSH_VLAN_2 => Ok(Edit::PushVlan(PUSHED_2.get(head))),
            DECRYPT | ENCRYPT if self.caps().crypto => {
                let direction = if bit == DECRYPT {
                    Direction::Rx
                } else {
                    Direction::Tx
                };
                let association =
                    self.need_association(CRYPTO_TYPE.get(head), CRYPTO_ID.get(head))?;
                Ok(Edit::Crypto(direction, association))
            }
            _ => Err(BadParameter.because("this card cannot do one of its actions")),
        };
        let bits = (0..16).map(|bit| 1 << bit).filter(|bit| asked & bit != 0);
        let mut edits: Vec<_> = bits.map(edit).collect::<Verdict<_>>()?;
        edits.sort_by_key(Edit::stage);
        Ok(edits)
    }

    fn actions(&mut self, context: &Context) -> Verdict<Actions> {
        let action = ACTION.get(&context.head);
        let has_fate = (action & (ALLOW | DROP | FORWARD)).is_power_of_two();
        BadParameter.unless(has_fate, "it must allow, drop or forward, and only one")?;
        let agree = (action & FORWARD == 0) == context.destinations.is_empty()
            && (action & COUNT == 0) == context.counters.is_empty();
        BadParameter.unless(agree, "its lists disagree with its actions")?;
        let mut actions = Actions {
            tag: TAG.get(&context.head),
            ignores_level: self.is_set(IGNORE_LEVEL),
            edits: self.edits(&context.head)?,
            ..Actions::default()
        };
        if action & DROP != 0 {
            actions.next = Next::Drop;
        }
        for item in &context.destinations {
            let number = DESTINATION_ID.get(item);
            match (DESTINATION_TYPE.get(item), actions.next) {
                (1, Next::Default) => {
                    actions.next = Next::Table(self.need(Kind::FlowTable, number)?)
                }
                (1, _) => return Err(BadParameter.because("it leads to more than one table")),
                (2, _) => actions.tirs.push(self.need(Kind::Tir, number)?),
                _ => return Err(BadParameter.because("a destination is no TIR and no table")),
            }
        }
        for item in &context.counters {
            let counter = self.need_flow_counter(COUNTER_ID.get(item))?;
            if !actions.counters.contains(&counter) {
                actions.counters.push(counter);
            }
        }
        Ok(actions)
    }

    /// The number of the object that stands for the command's entry.
    fn entry_number(&mut self) -> Verdict<u32> {
        let place = (self.get(table::TABLE_ID), self.get(INDEX));
        let number = self.firmware().flows.entry_numbers.get(&place).copied();
        let number = number.ok_or(SteeringError::Missing)?;
        self.object((Kind::FlowEntry, number))?;
        Ok(number)
    }

    fn set_flow_table_entry(&mut self) -> Verdict {
        if !super::caps::ignores_levels(self.caps()) {
            self.forbid(
                &[IGNORE_LEVEL],
                "this card cannot ignore the levels of tables",
            )?;
        }
        let (table, context) = (self.flow_table()?.1, Context::parse(self.input)?);
        let value = MatchParam::from_bytes(VALUE.bytes(self.input));
        match self.get(header::OP_MOD) {
            0 => self.add_entry(table, &value, context),
            1 => self.modify_entry(table, &value, context),
            _ => Err(BadParameter.because("an entry is either added or changed")),
        }
    }

    fn add_entry(&mut self, table: usize, value: &MatchParam, context: Context) -> Verdict {
        let (group, index) = (self.flow_group(GROUP.get(&context.head))?, self.get(INDEX));
        let (actions, place) = (self.actions(&context)?, (self.get(table::TABLE_ID), index));
        let steering = &mut self.card.steering;
        steering.add_entry(table, group, index, value, actions)?;
        let flows = &mut self.firmware().flows;
        let number = flows.entries.insert(context) as u32;
        flows.entry_numbers.insert(place, number);
        self.add((Kind::FlowEntry, number), 0, 0);
        Ok(())
    }

    fn modify_entry(&mut self, table: usize, value: &MatchParam, new: Context) -> Verdict {
        let (number, index, modified) = (self.entry_number()?, self.get(INDEX), self.get(MODIFIED));
        BadParameter.unless(modified >> 4 == 0, "it changes a part that entries lack")?;
        let mut context = self.firmware().flows.entries[number as usize].clone();
        let is_same = GROUP.get(&new.head) == GROUP.get(&context.head)
            && self.card.steering.table(table).value_at(index) == Some(*value);
        BadParameter.unless(is_same, "an entry keeps its group and its value")?;
        context.update(new, modified);
        let actions = self.actions(&context)?;
        self.card.steering.modify_entry(table, index, actions)?;
        self.firmware().flows.entries[number as usize] = context;
        let kinds = [
            Kind::FlowTable,
            Kind::Tir,
            Kind::FlowCounter,
            Kind::ModifyHeader,
            Kind::Reformat,
            Kind::Ipsec,
            Kind::Macsec,
        ];
        self.replace_needs((Kind::FlowEntry, number), &kinds);
        self.note("modify");
        Ok(())
    }

    fn query_flow_table_entry(&mut self) -> Verdict {
        let (table, number) = (self.flow_table()?.1, self.entry_number()?);
        let value = self.card.steering.table(table).value_at(self.get(INDEX));
        VALUE.set_bytes(self.output, &value.unwrap_or_default().to_bytes());
        let context = self.firmware().flows.entries[number as usize].clone();
        HEAD.set_bytes(self.output, &context.head);
        let items = [context.destinations, context.counters].concat();
        Field::new(LISTS * 8, items.len() * 64).set_bytes(self.output, items.as_flattened());
        Ok(())
    }

    fn delete_flow_table_entry(&mut self) -> Verdict {
        let (table, number) = (self.flow_table()?.1, self.entry_number()?);
        let place = (self.get(table::TABLE_ID), self.get(INDEX));
        self.card.steering.remove_entry(table, place.1)?;
        let flows = &mut self.firmware().flows;
        flows.entry_numbers.remove(&place);
        flows.entries.remove(number as usize);
        self.remove((Kind::FlowEntry, number)).map(drop)
    }
}
