//! The commands that only a real kernel sends.

mod eq;
mod hca;
mod port;
mod rdma;
mod registers;
mod umr;

pub(super) use hca::Hca;
pub(super) use port::PortSettings;
pub(crate) use umr::ring_qp;

use super::Host;
use super::commands::Known;

pub(super) fn find<H: Host>(opcode: u16) -> Option<Known<H>> {
    let families = [hca::find, eq::find, port::find, rdma::find, registers::find];
    families.iter().find_map(|find| find(opcode))
}
