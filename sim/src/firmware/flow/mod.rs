//! Steering commands: flow tables and their groups, entries, and the counters and edits of those.

pub(super) mod caps;
pub(crate) mod counter;
pub(crate) mod edit;
pub(super) mod entry;
pub(crate) mod table;

use std::collections::BTreeMap;

use slab::Slab;

use super::Refusal;
use super::Status::{BadParameter, BadResource, BadResourceState};
use crate::card::steering::{Association, Edit, SteeringError};

const LOG_MAX_TABLE_SIZE: u32 = 22;
const MAX_LEVEL: u32 = 127;

/// What firmware remembers beside its objects.
#[derive(Default)]
pub(crate) struct Flows {
    /// Each is an object too, whose number is its place here.
    entries: Slab<entry::Context>,
    /// Those numbers, by the table's number and the entry's index.
    entry_numbers: BTreeMap<(u32, u32), u32>,
    /// By the first number of a bulk, its counters' places in the card.
    counters: BTreeMap<u32, Vec<usize>>,
    next_counter: u32,
    /// Modify-header lists and reformats.
    edits: Slab<Edit>,
    pub(super) associations: Slab<Association>,
}

impl From<SteeringError> for Refusal {
    fn from(error: SteeringError) -> Self {
        let status = match error {
            SteeringError::Missing => BadResource,
            SteeringError::InUse => BadResourceState,
            _ => BadParameter,
        };
        status.because(error.reason())
    }
}
