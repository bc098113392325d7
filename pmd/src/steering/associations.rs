//! The claims of a port's associations, and the guard of the frames that ask for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use pollux_ethdev::driver::{Association, Transform};
use pollux_ethdev::flow::{Action, Rule};
use pollux_ethdev::{Error, ErrorKind, PortConfig, Result, RxOffloads, TxOffloads};

use super::installed::Placed;
use super::place::{Claim, Owner, Place};
use super::{Change, Steering, check, crypto};
use crate::caps::Caps;
use crate::hw::Engine;

/// The flows that keep a frame which asks for protection from leaving in the clear. They stand
/// whether or not the port is started, and each SQ holds them.
#[derive(Debug)]
pub(crate) struct Guard {
    /// The one in the root table goes first.
    _flows: Vec<Placed>,
}

#[derive(Debug)]
struct Member {
    claims: Vec<(Place, Claim)>,
    /// What the port must stay configured with.
    needs: (RxOffloads, TxOffloads),
}

#[derive(Debug, Default)]
pub(super) struct Associations {
    pub guard: Option<Arc<Guard>>,
    tag: u32,
    members: BTreeMap<u64, Member>,
    /// The places at which frames meet an engine.
    taken: HashSet<Place>,
    last_serial: u64,
}

impl Associations {
    pub fn new(tag: u32) -> Self {
        Self {
            tag,
            ..Self::default()
        }
    }

    /// What installs them all.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        (self.members.iter())
            .map(|(&serial, it)| Change(Owner::Association(serial), Vec::new(), it.claims.clone()))
    }
}

fn own_places(claims: &[(Place, Claim)]) -> impl Iterator<Item = &Place> {
    claims
        .iter()
        .map(|it| &it.0)
        .filter(|it| !it.table().is_root())
}

impl Steering {
    pub fn guard(&self) -> Option<Arc<Guard>> {
        self.associations.guard.clone()
    }

    /// The guard that these settings need, unless an association does not fit them.
    pub(super) fn guard_for(&mut self, config: &PortConfig) -> Result<Option<Arc<Guard>>> {
        let fits = |it: &Member| {
            config.rx_offloads.contains(it.needs.0) && config.tx_offloads.contains(it.needs.1)
        };
        if !self.associations.members.values().all(fits) {
            let words = "the port has an association that needs its offload; drop that first";
            return Err(Error::new(ErrorKind::WrongState, words));
        }
        if !config.tx_offloads.encrypts() || self.associations.guard.is_some() {
            return Ok(self.guard().filter(|_| config.tx_offloads.encrypts()));
        }
        let mut flows = Vec::new();
        for (place, claim) in self.places.claims(
            Owner::Filters,
            crypto::guard(self.associations.tag, &self.caps),
        )? {
            flows.insert(0, self.installed.standing(&mut self.tirs, &place, &claim)?);
        }
        Ok(Some(Arc::new(Guard { _flows: flows })))
    }

    pub fn check_association(association: &Association, caps: &Caps) -> Result<()> {
        let is_in_root =
            !association.egress && matches!(association.transform, Transform::Esp { .. });
        let mut rule = Rule::new(Action::Jump(2)).group((!is_in_root).into());
        (rule.egress, rule.priority) = (association.egress, association.priority);
        check::validate(&rule, &crypto::layers(association)?, caps)
    }

    /// Returns the serial by which to remove it.
    pub fn add_association(&mut self, association: &Association, engine: Engine) -> Result<u64> {
        let serial = self.associations.last_serial + 1;
        let entries = crypto::entries(association, engine, self.associations.tag, &self.caps)?;
        let claims = self.places.claims(Owner::Association(serial), entries)?;
        if own_places(&claims).any(|it| self.associations.taken.contains(it)) {
            return Err(Error::invalid(
                "another association has the same frames; drop that first",
            ));
        }
        if self.started {
            self.install(
                &[Change(
                    Owner::Association(serial),
                    Vec::new(),
                    claims.clone(),
                )],
                HashSet::default(),
            )?;
        }
        let needs = match (association.transform, association.egress) {
            (Transform::Esp { .. }, false) => (RxOffloads::IPSEC, TxOffloads::empty()),
            (Transform::Esp { .. }, true) => (RxOffloads::empty(), TxOffloads::IPSEC),
            (Transform::Macsec(_), false) => (RxOffloads::MACSEC, TxOffloads::empty()),
            (Transform::Macsec(_), true) => (RxOffloads::empty(), TxOffloads::MACSEC),
        };
        let all = &mut self.associations;
        all.taken.extend(own_places(&claims).cloned());
        all.members.insert(serial, Member { claims, needs });
        all.last_serial = serial;
        Ok(serial)
    }

    /// Its engine has no frames once this returns, even if the card has refused part of the change.
    pub fn remove_association(&mut self, serial: u64) {
        let Some(Member { claims, .. }) = self.associations.members.remove(&serial) else {
            return;
        };
        own_places(&claims).for_each(|it| _ = self.associations.taken.remove(it));
        // Only the place in the root table may pass to another owner, and so only that change can fail.
        for (place, _) in claims.into_iter().rev() {
            let change = Change(Owner::Association(serial), vec![place], Vec::new());
            if self.started
                && let Err(error) = self.install(&[change], HashSet::default())
            {
                log::error!("an association's frames are dropped until the port stops: {error}");
            }
        }
    }
}
