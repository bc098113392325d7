//! Flow tables, the root, and groups.

use super::{LOG_MAX_TABLE_SIZE, MAX_LEVEL};
use crate::card::steering::{Direction, FlowTable, MatchParam, Next};
use crate::firmware::Status::BadParameter;
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::objects::KERNEL;
use crate::firmware::{Command, Host, Id, Kind, Verdict, header};

commands! {
    pub(in crate::firmware) fn find;
    SET_FLOW_TABLE_ROOT = 0x92f, set_flow_table_root, BYTES;
    CREATE_FLOW_TABLE = 0x930, create_flow_table, BYTES;
    DESTROY_FLOW_TABLE = 0x931, destroy_flow_table, BYTES;
    QUERY_FLOW_TABLE = 0x932, query_flow_table, BYTES;
    CREATE_FLOW_GROUP = 0x933, create_flow_group, GROUP_BYTES;
    DESTROY_FLOW_GROUP = 0x934, destroy_flow_group, BYTES;
    QUERY_FLOW_GROUP = 0x935, query_flow_group, BYTES;
    MODIFY_FLOW_TABLE = 0x93c, modify_flow_table, BYTES;
}

/// The length of most commands that name a table.
pub(crate) const BYTES: usize = 64;
const GROUP_BYTES: usize = 1024;
/// Linux gives the levels below this one to programs' rules.
const FIRST_KERNEL_LEVEL: u32 = 33;

fields! {
    OTHER_VPORT = 0x40:1, MODIFIED = 0x70:16, pub TABLE_TYPE = 0x80:8, pub TABLE_ID = 0xa8:24,
    OTHERS_TABLE = 0x8f:1, UNDERLAY_QPN = 0xc8:24, pub GROUP_ID = 0xc0:32,
}
fields! {
    at 0xc0;
    CONTEXT = 0x0:320, pub(super) REFORMAT_EN = 0x0:1, pub(super) DECAP_EN = 0x1:1,
    SW_OWNER = 0x2:1, TERMINATION = 0x3:1, MISS_ACTION = 0x4:4, LEVEL = 0x8:8, LOG_SIZE = 0x18:8,
    MISS_ID = 0x28:24,
}
fields! {
    GROUP_TYPE = 0x8c:4, FIRST = 0xe0:32, LAST = 0x120:32, CRITERIA = 0x1f8:8, MASK = 0x200:3584,
    MASK_RESERVED = 0x1000:512,
}

impl<H: Host> Command<'_, H> {
    fn direction(&self) -> Verdict<Direction> {
        self.forbid(&[OTHER_VPORT], "it is about another vport's tables")?;
        direction_of(self.get(TABLE_TYPE))
    }

    /// The table that the command names, and its place in the card.
    pub(super) fn flow_table(&mut self) -> Verdict<(Id, usize)> {
        let (id, direction) = ((Kind::FlowTable, self.get(TABLE_ID)), self.direction()?);
        let index = self.object(id)?.index;
        let is_right = self.card.steering.table(index).direction == direction;
        BadParameter.unless(is_right, "the table is of another type")?;
        Ok((id, index))
    }

    fn miss(&mut self) -> Verdict<Next> {
        match self.get(MISS_ACTION) {
            0 => Ok(Next::Default),
            1 => Ok(Next::Table(self.need(Kind::FlowTable, self.get(MISS_ID))?)),
            _ => Err(BadParameter.because("this card has no such miss action")),
        }
    }

    fn create_flow_table(&mut self) -> Verdict {
        let reason = "this card has only plain tables, which firmware owns";
        self.forbid(&[header::OP_MOD, SW_OWNER, TERMINATION], reason)?;
        if !self.caps().edits_frames {
            self.forbid(&[REFORMAT_EN, DECAP_EN], "this card reformats no frames")?;
        }
        let (direction, level, log_size) = (self.direction()?, self.get(LEVEL), self.get(LOG_SIZE));
        BadParameter.unless(level <= MAX_LEVEL, "its level is too high")?;
        BadParameter.unless(log_size <= LOG_MAX_TABLE_SIZE, "it is too large")?;
        let mut table = FlowTable::new(
            self.function,
            self.caps(),
            direction,
            level as u8,
            1 << log_size,
        );
        table.is_kernels = self.uid == KERNEL && level >= FIRST_KERNEL_LEVEL;
        let (miss, id) = (self.miss()?, self.vacant(Kind::FlowTable)?);
        let index = self.card.steering.create_table(table, miss)?;
        self.add(id, index, BYTES);
        Ok(())
    }

    fn modify_flow_table(&mut self) -> Verdict {
        let (id, index) = self.flow_table()?;
        BadParameter.unless(self.get(MODIFIED) == 1, "only a table's miss can change")?;
        let (miss, input) = (self.miss()?, self.input);
        self.card.steering.set_miss(index, miss)?;
        self.replace_needs(id, &[Kind::FlowTable]);
        for field in [MISS_ACTION, MISS_ID] {
            field.set(&mut self.object(id)?.context, field.get(input));
        }
        Ok(())
    }

    fn query_flow_table(&mut self) -> Verdict {
        let (id, _) = self.flow_table()?;
        let context = self.object(id)?.context.clone();
        CONTEXT.set_bytes(self.output, CONTEXT.bytes(&context));
        Ok(())
    }

    fn destroy_flow_table(&mut self) -> Verdict {
        let (id, index) = self.flow_table()?;
        self.card.steering.destroy_table(index)?;
        self.remove(id).map(drop)
    }

    fn set_flow_table_root(&mut self) -> Verdict {
        self.kernel_only()?;
        let reason = "the root is a table of the function's own, for Ethernet";
        self.forbid(&[OTHERS_TABLE, UNDERLAY_QPN], reason)?;
        let root = match self.get(header::OP_MOD) {
            0 => Next::Table(self.flow_table()?.1),
            1 => Next::Default,
            _ => return Err(BadParameter.because("a root is either set or disconnected")),
        };
        let direction = self.direction()?;
        self.card.steering.set_root(self.function, direction, root);
        Ok(())
    }

    fn create_flow_group(&mut self) -> Verdict {
        self.forbid(&[GROUP_TYPE], "this card has no groups that split by hash")?;
        let ((kind, number), table) = self.flow_table()?;
        self.need(kind, number)?;
        let (indexes, criteria) = ((self.get(FIRST), self.get(LAST)), self.get(CRITERIA) as u8);
        let is_clear = MASK_RESERVED.bytes(self.input).iter().all(|&it| it == 0);
        BadParameter.unless(is_clear, "its mask has reserved bits")?;
        let mask = MatchParam::from_bytes(MASK.bytes(self.input));
        let id = self.vacant(Kind::FlowGroup)?;
        let steering = &mut self.card.steering;
        steering.create_group(table, indexes, criteria, &mask)?;
        self.add(id, indexes.0 as usize, GROUP_BYTES);
        Ok(())
    }

    /// The first index of a group, which must be in the command's table.
    pub(super) fn flow_group(&mut self, number: u32) -> Verdict<u32> {
        let table = self.get(TABLE_ID);
        let group = self.object((Kind::FlowGroup, number))?;
        let is_inside = TABLE_ID.get(&group.context) == table;
        BadParameter.unless(is_inside, "the group belongs to another table")?;
        Ok(group.index as u32)
    }

    fn query_flow_group(&mut self) -> Verdict {
        let number = self.get(GROUP_ID);
        self.flow_table()?;
        self.flow_group(number)?;
        let context = self.object((Kind::FlowGroup, number))?.context.clone();
        for field in [FIRST, LAST, CRITERIA, MASK] {
            field.set_bytes(self.output, field.bytes(&context));
        }
        Ok(())
    }

    fn destroy_flow_group(&mut self) -> Verdict {
        let number = self.get(GROUP_ID);
        let (table, group) = (self.flow_table()?.1, self.flow_group(number)?);
        self.card.steering.destroy_group(table, group)?;
        self.remove((Kind::FlowGroup, number)).map(drop)
    }
}

pub(super) fn direction_of(table_type: u32) -> Verdict<Direction> {
    match table_type {
        0 => Ok(Direction::Rx),
        1 => Ok(Direction::Tx),
        _ => Err(BadParameter.because("this card has only NIC receive and transmit tables")),
    }
}
