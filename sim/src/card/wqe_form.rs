//! The form of a send WQE, for comparing what two drivers post.

use std::fmt;

use super::wqe::{CtrlSeg, Opcode, Wqe};

/// A WQE's form, without what varies from packet to packet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WqeForm {
    opcode: Opcode,
    /// 0 for none, 1 for exactly 18 bytes, 2 for any other length.
    header: u8,
    /// 0, 1, or 2 for several.
    pointers: usize,
    inline_segments: usize,
    checksums: u8,
    parser: bool,
    vlan: bool,
    metadata: bool,
    trailer: bool,
    completion: u8,
}

impl WqeForm {
    pub fn of(control: CtrlSeg, request: &Wqe) -> Self {
        Self {
            opcode: request.opcode,
            header: match request.inline_header {
                0 => 0,
                18 => 1,
                _ => 2,
            },
            pointers: request.pointers.min(2),
            inline_segments: request.inline_segments.min(2),
            checksums: request.checksums,
            parser: request.parser_offsets != [0; 4],
            vlan: request.vlan.is_some(),
            metadata: request.metadata != 0,
            trailer: request.trailer.is_some(),
            completion: control.completion,
        }
    }
}

impl fmt::Display for WqeForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = [
            "nop",
            "send",
            "tso",
            "mpw",
            "empw",
            "wait",
            "wait-for-time",
            "enable",
        ][self.opcode as usize];
        let header = ["none", "18", "other"][usize::from(self.header)];
        let [pointers, inline] =
            [self.pointers, self.inline_segments].map(|n| ["0", "1", "many"][n]);
        let completion = ["errors", "first-error", "always", "event"][usize::from(self.completion)];
        write!(f, "{name} header={header} pointers={pointers} ")?;
        write!(f, "inline={inline} checksums={:#04x} ", self.checksums)?;
        let extra = |present, word| if present { word } else { "" };
        let (parser, vlan) = (extra(self.parser, " parser"), extra(self.vlan, " vlan"));
        let metadata = extra(self.metadata, " metadata");
        let trailer = extra(self.trailer, " trailer");
        write!(
            f,
            "completion={completion}{parser}{vlan}{metadata}{trailer}"
        )
    }
}
