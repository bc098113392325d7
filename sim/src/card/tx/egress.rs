//! A sent frame's way through the transmit flow tables.

use slab::Slab;

use super::outlet::Outlet;
use crate::card::steering::{End, FlowCounter, Key, Origin, Route, Steering};
use crate::{Loss, frame};

pub(super) struct Egress<'a> {
    pub steering: &'a Steering,
    pub origin: Origin,
    pub route: &'a mut Route,
    pub flow_counters: &'a mut Slab<FlowCounter>,
}

impl Egress<'_> {
    #[inline(never)]
    pub fn emit(&mut self, frame: &[u8], outlet: &mut Outlet) {
        let key = Key {
            frame,
            parsed: &frame::parse(frame),
            origin: self.origin,
        };
        let (function, vport) = (outlet.port.function, &outlet.port.vport);
        let root = self.steering.roots(function).tx;
        self.steering.route(function, root, key, vport, self.route);
        self.route.count(frame, self.flow_counters);
        match self.route.end {
            End::Drop => outlet.port.lose(Loss::TxDropRule, frame),
            End::Default | End::Interface => outlet.emit(frame),
        }
    }
}
