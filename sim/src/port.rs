//! A test's hold on one simulated port: the far end of its cable, and its counters and faults.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use crate::card::{PortState, Source};
use crate::front::Engine;
use crate::wire::Verifier;
use crate::{Counters, Fault, Loss, Quirk, Runs, Spec, SpecError, Traffic};

/// One port of a [`Simulator`](crate::Simulator).
#[derive(Clone)]
pub struct Port {
    engine: Arc<Engine>,
    index: usize,
    pci_address: String,
    verbs_name: String,
    interface: String,
}

impl Port {
    pub(crate) fn all(engine: &Arc<Engine>) -> Vec<Self> {
        let port = |(index, [pci_address, verbs_name, interface]): (_, [String; 3])| Self {
            engine: Arc::clone(engine),
            index,
            pci_address,
            verbs_name,
            interface,
        };
        engine.names().into_iter().enumerate().map(port).collect()
    }

    fn with<T>(&self, action: impl FnOnce(&mut PortState) -> T) -> T {
        action(&mut self.engine.lock().ports[self.index])
    }

    /// Such as `0000:7f:00.0`.
    pub fn pci_address(&self) -> &str {
        &self.pci_address
    }

    /// Such as `mlx5_0`.
    pub fn verbs_name(&self) -> &str {
        &self.verbs_name
    }

    /// The name of the kernel's interface.
    pub fn interface(&self) -> &str {
        &self.interface
    }

    /// The interface's present address.
    pub fn mac(&self) -> [u8; 6] {
        self.with(|port| port.vport.mac)
    }

    /// Makes a frame, without FCS, arrive in the next step. As on a cable, it is lost if the
    /// driver has no buffer for it.
    pub fn inject(&self, frame: &[u8]) {
        self.with(|port| port.cable.arrivals.push(frame));
    }

    /// As [`inject`](Self::inject), but the frame waits for its queue as those of `rx=` do.
    pub fn feed(&self, frame: &[u8]) {
        self.with(|port| port.cable.fed.push_back(frame.to_vec()));
    }

    /// The frames sent since the last call, if the port has no `tx=`, `tap=` or `peer=`.
    pub fn take_sent(&self) -> Vec<Vec<u8>> {
        self.with(|port| port.cable.sent.take())
    }

    /// The frames that the kernel's interface received since the last call.
    pub fn take_kernel(&self) -> Vec<Vec<u8>> {
        self.with(|port| port.kernel.take())
    }

    /// The frames lost since the last call. One whose descriptor was bad may lack bytes.
    pub fn take_lost(&self) -> Vec<(Loss, Vec<u8>)> {
        self.with(PortState::take_lost)
    }

    /// Sets how many bytes of frames each `take_` list holds, 1 MiB at first. A full list takes
    /// no more frames, though they are still counted.
    pub fn keep(&self, bytes: usize) {
        self.with(|port| port.keep(bytes));
    }

    /// Checks from now on that every sent frame is one of `gen=TRAFFIC,flows=FLOWS`, in place of
    /// keeping it: the same bytes, MAC addresses aside, and in order within its flow.
    /// Gaps are allowed.
    ///
    /// # Errors
    /// If the length or the count of flows is out of range.
    pub fn verify(&self, traffic: Traffic, flows: u32) -> Result<(), SpecError> {
        Spec::new().generate(traffic).flows(flows).validate()?;
        self.with(|port| port.cable.verifier = Some(Verifier::new(traffic, flows)));
        Ok(())
    }

    /// Undoes [`verify`](Self::verify), so that sent frames are kept again.
    pub fn stop_verifying(&self) {
        self.with(|port| port.cable.verifier = None);
    }

    /// Replaces whatever the port receives from with a new `gen=TRAFFIC,flows=FLOWS`.
    ///
    /// # Errors
    /// As for [`verify`](Self::verify).
    pub fn generate(&self, traffic: Traffic, flows: u32) -> Result<(), SpecError> {
        Spec::new().generate(traffic).flows(flows).validate()?;
        self.with(|port| port.cable.source = Source::generator(traffic, flows, port.vport.mac));
        Ok(())
    }

    /// What has happened on the port so far.
    pub fn counters(&self) -> Counters {
        self.with(|port| port.counters)
    }

    /// Sets the most frames that come from `rx=`, `gen=`, `tap=` or [`feed`](Self::feed) in one
    /// step, 64 at first.
    pub fn set_batch(&self, frames: usize) {
        self.with(|port| port.batch = frames);
    }

    /// Sets the length of compressed runs on this port's device.
    pub fn set_runs(&self, runs: Runs) {
        let mut card = self.engine.lock();
        card.change_quirks(self.index, |quirks| quirks.runs = runs);
    }

    /// Switches a quirk of this port's device on or off.
    pub fn set_quirk(&self, quirk: Quirk, on: bool) {
        let mut card = self.engine.lock();
        card.change_quirks(self.index, |quirks| match quirk {
            Quirk::RunsCrossRingEnd => quirks.cross_ring_end = on,
            Quirk::OutOfOrder => quirks.out_of_order = on,
            Quirk::Garbage => quirks.garbage = on,
            Quirk::PauseBeforeTitle => quirks.pause_before_title = on,
        });
    }

    /// What the clock of this port's device shows now, in cycles.
    pub fn clock(&self) -> u64 {
        self.engine
            .lock()
            .change_timer(self.index, |timer| timer.cycles())
    }

    /// Sets that clock, which has 63 bits. As after a reset of the card, the kernel takes the new
    /// value to mean the system's present time.
    pub fn set_clock(&self, cycles: u64) {
        self.engine
            .set_ptp_time(self.index, SystemTime::now(), |timer| timer.set(cycles));
    }

    /// Makes the clock gain this many parts in a million from now on, or lose them if negative.
    ///
    /// # Errors
    /// If that is more than 100,000 either way.
    pub fn set_drift(&self, ppm: f64) -> Result<(), SpecError> {
        let spec = Spec::new().drift(ppm);
        spec.validate()?;
        let mut card = self.engine.lock();
        card.change_timer(self.index, |timer| timer.set_drift(spec.drift.ppb));
        Ok(())
    }

    /// Tells the kernel what time the clock's present value means, as a PTP daemon would.
    /// `mlx5dv_get_clock_info` follows; the clock itself is unchanged.
    pub fn set_ptp_time(&self, time: SystemTime) {
        self.engine.set_ptp_time(self.index, time, |_| {});
    }

    /// The multicast groups that sockets have joined on the kernel's interface, sorted.
    pub fn kernel_groups(&self) -> Vec<IpAddr> {
        let card = self.engine.lock();
        let mut groups = card.interrupts.netdevs[&self.index].state().groups.clone();
        groups.sort();
        groups.dedup();
        groups
    }

    /// Plugs the cable in, or pulls it.
    pub fn set_link(&self, up: bool) {
        self.engine.lock().set_carrier(self.index, up);
    }

    /// Makes a fault strike, now or at the moment that it names.
    pub fn fault(&self, fault: Fault) {
        self.engine
            .change(|card| card.inject_fault(self.index, fault));
    }

    /// Calls off the faults that have not struck or not ended, and says whether there were any.
    pub fn clear_faults(&self) -> bool {
        self.engine.lock().clear_faults(self.index)
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Port")
            .field(&self.pci_address)
            .field(&self.interface)
            .finish()
    }
}
