//! Which commands the kernel passes from a DevX program to firmware, and what it does to them.
//!
//! The lists are Linux 6.1's, so they have commands that this firmware then refuses.

use crate::firmware::field::{Field, fields};
use crate::firmware::{Message, cq, crypto, header, keys, qp, rmp, rq, sq, wq};

fields! {
    pub TUNNEL = 0x20:16, WHOLE_NUMBER = 0x40:32, VXLAN_PORT = 0x70:16, L2_INDEX = 0xa8:24,
    QUEUE_COUNTER = 0xf8:8, FLOW_COUNTER = 0xe0:32, BULK_LOG = 0x73:5, BULK = 0x78:8,
    PSVS = 0x40:4,
    // The vport and the table that a flow command is about.
    PLACE = 0x40:128, TABLE = 0xa8:24, GROUP = 0xc0:32, ENTRY = 0x100:32,
}
const NUMBER: Field = header::NUMBER;

const CREATE_PSV: u16 = 0x600;
const CREATE_FLOW_TABLE: u16 = 0x930;
const CREATE_FLOW_GROUP: u16 = 0x933;
const SET_FLOW_TABLE_ENTRY: u16 = 0x936;
const ALLOC_FLOW_COUNTER: u16 = 0x939;
const ADD_VXLAN_PORT: u16 = 0x827;
const SET_L2_ENTRY: u16 = 0x829;

/// A kind of object, and the opcodes that a program may use on one.
pub(super) struct Class {
    pub create: u16,
    destroy: u16,
    modifies: &'static [u16],
    queries: &'static [u16],
    /// Where those name it.
    named_at: Field,
}

const fn class(
    [create, destroy]: [u16; 2],
    modifies: &'static [u16],
    queries: &'static [u16],
    named_at: Field,
) -> Class {
    Class {
        create,
        destroy,
        modifies,
        queries,
        named_at,
    }
}

#[rustfmt::skip]
const CLASSES: &[Class] = &[
    class([0x200, 0x202], &[], &[0x201], NUMBER), // Memory key.
    class([0x400, 0x401], &[0x403], &[0x402], NUMBER), // CQ.
    class([0x500, 0x501], &[0x502, 0x503, 0x504, 0x505, 0x506, 0x507, 0x50a, 0x50e], &[0x50b], NUMBER), // QP.
    class([CREATE_PSV, 0x601], &[], &[], NUMBER), // Signature vector.
    class([0x700, 0x701], &[], &[0x702], NUMBER), // SRQ.
    class([0x705, 0x706], &[0x708], &[0x707], NUMBER), // XRC SRQ.
    class([0x710, 0x711], &[0x714], &[0x713], NUMBER), // DCT.
    class([0x717, 0x718], &[0x71a, 0x726, 0x729, 0x72a], &[0x719, 0x725, 0x727], NUMBER), // XRQ.
    class([0x771, 0x772], &[], &[0x773], QUEUE_COUNTER),
    class([0x782, 0x783], &[0x785], &[0x784], Field::new(0x60, 32)), // Scheduling element.
    class([0x800, 0x801], &[], &[], NUMBER), // PD.
    class([0x806, 0x807], &[], &[], NUMBER), // A QP's place in a multicast group.
    class([0x80e, 0x80f], &[], &[], NUMBER), // XRC domain.
    class([0x816, 0x817], &[], &[], NUMBER), // Transport domain.
    class([ADD_VXLAN_PORT, 0x828], &[ADD_VXLAN_PORT], &[], VXLAN_PORT),
    class([SET_L2_ENTRY, 0x82b], &[SET_L2_ENTRY], &[0x82a], L2_INDEX),
    class([0x900, 0x902], &[0x901], &[0x903], NUMBER), // TIR.
    class([0x904, 0x906], &[0x905], &[0x907], NUMBER), // SQ.
    class([0x908, 0x90a], &[0x909, 0x703], &[0x90b], NUMBER), // RQ.
    class([0x90c, 0x90e], &[0x90d], &[0x90f], NUMBER), // Shared ring.
    class([0x912, 0x914], &[0x913], &[0x915], NUMBER), // TIS.
    class([0x916, 0x918], &[0x917], &[0x919], NUMBER), // RQT.
    class([CREATE_FLOW_TABLE, 0x931], &[0x93c], &[0x932], TABLE),
    class([CREATE_FLOW_GROUP, 0x934], &[], &[0x935], GROUP),
    class([SET_FLOW_TABLE_ENTRY, 0x938], &[SET_FLOW_TABLE_ENTRY], &[0x937], ENTRY),
    class([ALLOC_FLOW_COUNTER, 0x93a], &[], &[0x93b], FLOW_COUNTER),
    class([0x93d, 0x93e], &[], &[0x93f], WHOLE_NUMBER), // Reformat.
    class([0x940, 0x941], &[], &[0x942], WHOLE_NUMBER), // Header rewrite.
    class([0xa00, 0xa03], &[0xa01], &[0xa02], WHOLE_NUMBER), // General object.
];

fn opcode(command: &[u8]) -> u16 {
    header::OPCODE.get(command) as u16
}

/// Whether a context without DevX may give it too: the capabilities, and queries of other vports.
pub(super) fn is_for_anyone(command: &[u8]) -> bool {
    matches!(opcode(command), 0x100 | 0x740 | 0x752 | 0x762)
}

/// Whether it is a query that is about no object, or in the range that firmware judges alone.
pub(super) fn is_general(command: &[u8]) -> bool {
    const QUERIES: [u16; 13] = [
        0x101, 0x10a, 0x750, 0x754, 0x760, 0x76f, 0x770, 0x80a, 0x80d, 0x822, 0x824, 0x826, 0x842,
    ];
    let opcode = opcode(command);
    is_for_anyone(command) || QUERIES.contains(&opcode) || (0xb00..0xd00).contains(&opcode)
}

/// The opcode that makes or changes a flow table entry tells which by its `op_mod`.
fn fits_op_mod(command: &[u8], op_mod: u32) -> bool {
    opcode(command) != SET_FLOW_TABLE_ENTRY || header::OP_MOD.get(command) == op_mod
}

pub(super) fn created_by(command: &[u8]) -> Option<&'static Class> {
    let class = CLASSES.iter().find(|it| it.create == opcode(command));
    let is_single = opcode(command) != CREATE_PSV || PSVS.get(command) == 1;
    class.filter(|_| fits_op_mod(command, 0) && is_single)
}

/// The object that a command changes: the opcode that made it, and its number.
pub(super) fn modified_by(command: &[u8]) -> Option<(u16, u32)> {
    subject(command, |it| it.modifies).filter(|_| fits_op_mod(command, 1))
}

pub(super) fn queried_by(command: &[u8]) -> Option<(u16, u32)> {
    subject(command, |it| it.queries)
}

fn subject(command: &[u8], opcodes: fn(&Class) -> &[u16]) -> Option<(u16, u32)> {
    let class = CLASSES
        .iter()
        .find(|it| opcodes(it).contains(&opcode(command)))?;
    Some((class.create, class.named_at.get(command)))
}

/// Makes a command take its memory from umems, so that no program can name an address.
pub(super) fn confine(command: Message) -> Message {
    const INDIRECT: [u32; 2] = [2, 3];
    let valid: &[Field] = match opcode(&command) {
        keys::CREATE_MKEY if INDIRECT.contains(&keys::access_mode(&command)) => &[],
        keys::CREATE_MKEY => &[keys::UMEM_VALID],
        cq::CREATE_CQ => &[cq::UMEM_VALID, cq::RECORD_UMEM_VALID],
        qp::CREATE_QP => &[qp::UMEM_VALID, qp::RECORD_UMEM_VALID],
        cq::MODIFY_CQ => &[cq::UMEM_VALID],
        sq::CREATE_SQ | rq::CREATE_RQ | rmp::CREATE_RMP => &[wq::UMEM_VALID, wq::RECORD_UMEM_VALID],
        _ => &[],
    };
    valid
        .iter()
        .fold(command, |it, &field| it.with(field, true))
}

impl Class {
    /// The numbers that a command has made. Only flow counters come several at a time.
    pub fn numbers(&self, command: &[u8], reply: &[u8]) -> std::ops::Range<u32> {
        let first = match self.create {
            SET_FLOW_TABLE_ENTRY | ADD_VXLAN_PORT | SET_L2_ENTRY => self.named_at.get(command),
            _ => WHOLE_NUMBER.get(reply),
        };
        let count = match (self.create, BULK_LOG.get(command)) {
            (ALLOC_FLOW_COUNTER, 0) => (BULK.get(command) * 128).max(1),
            (ALLOC_FLOW_COUNTER, log) => 1 << log,
            _ => 1,
        };
        first..first.saturating_add(count)
    }

    /// The command that destroys what `command` has made.
    pub fn undo(&self, command: &[u8], number: u32) -> Message {
        let undo = Message::new(self.destroy, 64);
        match self.create {
            CREATE_FLOW_TABLE | CREATE_FLOW_GROUP | SET_FLOW_TABLE_ENTRY => undo
                .with_bytes(PLACE, PLACE.bytes(command))
                .with(self.named_at, number),
            ADD_VXLAN_PORT | SET_L2_ENTRY => undo.with(self.named_at, number),
            crypto::CREATE_GENERAL_OBJECT => undo
                .with(crypto::TYPE, crypto::TYPE.get(command))
                .with(WHOLE_NUMBER, number),
            _ => undo.with(WHOLE_NUMBER, number),
        }
    }
}
