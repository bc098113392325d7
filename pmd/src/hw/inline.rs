//! How much of each frame a WQE must hold. The card drops one with too little in silence.

use std::sync::Arc;

use pollux_ethdev::{ErrorKind, Result};

use super::context::Context;
use super::verbs;
use crate::prm::cmd::INLINE_BYTES;

const ETHERNET_HEADER: u32 = INLINE_BYTES[1];
const TRANSPORT_HEADER: u32 = INLINE_BYTES[3];

/// The bytes to inline, given what the firmware has said and what the user asked for.
pub(super) fn min_inline(
    context: &Arc<Context>,
    firmware: Option<u32>,
    virtual_function: bool,
    asked: Option<u32>,
) -> Result<u32> {
    let (needed, safe) = match firmware {
        Some(bytes) => (bytes, bytes),
        None => match verbs::library_inlines(context) {
            Ok(false) => (0, 0),
            // The library only knows that some is needed, and a host can ask more of its functions.
            Ok(true) if virtual_function => (ETHERNET_HEADER, TRANSPORT_HEADER),
            Ok(true) => (ETHERNET_HEADER, ETHERNET_HEADER),
            // A lack of privilege or of raw queues is reported where that stops the port.
            Err(error) if !matches!(error.kind(), ErrorKind::Exhausted | ErrorKind::Removed) => {
                (0, TRANSPORT_HEADER)
            }
            Err(error) => return Err(error),
        },
    };
    Ok(match asked {
        None => safe,
        Some(bytes) if bytes < needed => {
            let name = context.name();
            log::warn!(
                "{name}: txq_inline_min={bytes} is raised to the {needed} that the card needs"
            );
            needed
        }
        Some(0) => 0,
        Some(bytes) => bytes.max(ETHERNET_HEADER),
    })
}
