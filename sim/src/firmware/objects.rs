//! A function's objects: their numbers, their owners, and which of them needs which.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Status::{BadResource, BadResourceState, LimitExceeded};
use super::Verdict;

/// The uid of the kernel's own commands and objects.
pub(crate) const KERNEL: u16 = 0;
/// The uid with which the kernel makes what all users share.
pub(super) const SHARED: u16 = 0xffff;
/// A UAR's number is that of its page in the BAR, which has other things first.
pub(crate) const UARS: Range<u32> = 16..1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Uctx,
    Umem,
    Pd,
    Uar,
    Mkey,
    Eq,
    Cq,
    TransportDomain,
    Tis,
    Sq,
    Rq,
    Rqt,
    Tir,
    FlowTable,
    FlowGroup,
    FlowEntry,
    FlowCounter,
    ModifyHeader,
    Reformat,
    QueueCounter,
    Rate,
    Qp,
    Xrcd,
    XrcSrq,
    Rmp,
    Dek,
    Ipsec,
    Macsec,
}

impl Kind {
    /// Log2 of how many a function can have.
    pub const LOG_MOST: u32 = 16;

    /// The numbers of a kind that has few. All others share one series, so that a number of the
    /// wrong kind names nothing.
    fn own_numbers(self) -> Option<Range<u32>> {
        match self {
            Self::Uctx => Some(1..0xffff),
            Self::Uar => Some(UARS),
            Self::Eq | Self::QueueCounter => Some(1..0x100),
            _ => None,
        }
    }

    /// Whether any user may name one that the kernel owns.
    fn is_lent(self) -> bool {
        matches!(
            self,
            Self::Eq | Self::QueueCounter | Self::Mkey | Self::Rate
        )
    }
}

pub(crate) type Id = (Kind, u32);

#[derive(Default)]
pub(crate) struct Object {
    pub uid: u16,
    /// Its place in the card's table of such things, if there is one.
    pub index: usize,
    /// The command that made it, with later changes; a query's reply comes from this.
    pub context: Vec<u8>,
    pub(super) needs: Vec<Id>,
    users: usize,
}

#[derive(Default)]
pub(crate) struct Objects {
    kinds: BTreeMap<Kind, BTreeMap<u32, Object>>,
    last_number: u32,
}

impl Objects {
    pub fn get(&self, (kind, number): Id) -> Option<&Object> {
        self.kinds.get(&kind)?.get(&number)
    }

    pub fn get_mut(&mut self, (kind, number): Id) -> Option<&mut Object> {
        self.kinds.get_mut(&kind)?.get_mut(&number)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (u32, &Object)> {
        let all = self.kinds.get(&kind).into_iter().flatten();
        all.map(|(&number, object)| (number, object))
    }

    pub fn count(&self) -> usize {
        self.kinds.values().map(BTreeMap::len).sum()
    }

    /// An object that `uid` may change. The kernel may change any.
    pub fn owned(&mut self, uid: u16, id: Id) -> Verdict<&mut Object> {
        let object = self.get_mut(id);
        let object = object.ok_or(BadResource.because("it names an object that does not exist"))?;
        let is_own = uid == KERNEL || uid == object.uid;
        BadResource.unless(is_own, "it names an object of another user")?;
        Ok(object)
    }

    /// An object that `uid` may build on.
    pub fn usable(&mut self, uid: u16, id: Id) -> Verdict<&mut Object> {
        let is_lent = id.0.is_lent() && self.get(id).is_some_and(|it| it.uid == KERNEL);
        self.owned(if is_lent { KERNEL } else { uid }, id)
    }

    pub fn has_room(&self, kind: Kind) -> bool {
        self.kinds.get(&kind).map_or(0, BTreeMap::len) < 1 << Kind::LOG_MOST
    }

    /// A number for a new object. It is not taken until [`insert`](Self::insert).
    pub fn vacant(&mut self, kind: Kind) -> Verdict<u32> {
        let has_room = self.has_room(kind);
        let taken = self.kinds.entry(kind).or_default();
        let is_free = |number: &u32| !taken.contains_key(number);
        let found = match kind.own_numbers() {
            _ if !has_room => None,
            Some(mut numbers) => numbers.find(is_free),
            None => {
                let series = (self.last_number.max(0x100) + 1..0xff_0000).chain(0x101..);
                { series }
                    .find(is_free)
                    .inspect(|&it| self.last_number = it)
            }
        };
        found.ok_or(
            LimitExceeded.because("the function has all the objects of this kind that it can"),
        )
    }

    pub fn insert(&mut self, id: Id, uid: u16, index: usize, context: Vec<u8>) {
        let object = Object {
            uid,
            index,
            context,
            ..Object::default()
        };
        self.kinds.entry(id.0).or_default().insert(id.1, object);
    }

    /// Makes `needs` the objects that must outlive this one, in place of those that had to.
    pub fn set_needs(&mut self, id: Id, needs: Vec<Id>) {
        self.count_users(&needs, 1);
        let Some(object) = self.get_mut(id) else {
            return self.count_users(&needs, -1);
        };
        let former = std::mem::replace(&mut object.needs, needs);
        self.count_users(&former, -1);
    }

    fn count_users(&mut self, of: &[Id], change: isize) {
        for &id in of {
            if let Some(object) = self.get_mut(id) {
                object.users = object.users.wrapping_add_signed(change);
            }
        }
    }

    /// Takes out an object that nothing needs. The caller takes it from the card.
    pub fn remove(&mut self, uid: u16, id: Id) -> Verdict<Object> {
        let is_unused = self.owned(uid, id)?.users == 0;
        BadResourceState.unless(is_unused, "another object still uses it")?;
        self.set_needs(id, Vec::new());
        let removed = self.kinds.entry(id.0).or_default().remove(&id.1);
        Ok(removed.unwrap_or_default())
    }
}
