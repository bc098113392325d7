//! A sent frame's way through the transmit flow tables.

use slab::Slab;

use super::outlet::Outlet;
use crate::Loss;
use crate::card::steering::{
    End, FlowCounter, Key, Origin, REGISTER_A, Registers, Route, Steering,
};

pub(super) struct Egress<'a> {
    pub steering: &'a Steering,
    pub origin: Origin,
    /// The WQE's, for register A.
    pub metadata: u32,
    pub route: &'a mut Route,
    pub flow_counters: &'a mut Slab<FlowCounter>,
}

impl Egress<'_> {
    #[inline(never)]
    pub fn emit(&mut self, frame: &[u8], outlet: &mut Outlet) {
        let mut registers = Registers::default();
        registers[REGISTER_A] = self.metadata;
        let key = Key {
            frame,
            parsed: &self.origin.parser.parse(frame),
            registers: &registers,
            origin: self.origin,
        };
        let (function, vport) = (outlet.port.function, &outlet.port.vport);
        let root = self.steering.roots(function).tx;
        self.steering.route(function, root, key, vport, self.route);
        self.route.count(frame, self.flow_counters);
        match self.route.end {
            End::Drop => outlet.port.lose(Loss::TxDropRule, frame),
            End::Default | End::Interface => outlet.emit(self.route.last(frame)),
        }
    }
}
