//! The card's formats, under the names of its programmer's reference manual (PRM).

pub(crate) mod cmd;
mod cqe;
mod umr;
mod wqe;

pub(crate) use cqe::*;
pub(crate) use umr::*;
pub(crate) use wqe::*;
