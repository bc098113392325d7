//! What the DevX objects of one port have in common.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use pollux_ethdev::Result;

use super::calls::{self, DevxObject, Uar};
use super::caps::HcaCaps;
use super::events::Failures;
use super::request::Request;
use crate::hw::context::Context;
use crate::hw::options::blue_flame_is_off;
use crate::hw::verbs;
use crate::lock;
use crate::prm::cmd::*;
use crate::shared::find_or_make;

/// SQs take turns at so many doorbell registers, as a function may have few UARs.
const SHARED_REGISTERS: usize = 16;

/// Counts the frames that find one of the port's RQs empty.
#[derive(Debug)]
pub(in crate::hw) struct QueueCounter {
    /// None if the counter is the kernel's, which all users of verbs share.
    pub(super) own: Option<Arc<DevxObject>>,
    pub(super) id: u32,
}

impl QueueCounter {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let request = Request::new(Command::ALLOC_Q_COUNTER);
        let (own, id) = match calls::create(context, &request, Arc::new(())) {
            Ok((own, answer)) => (Some(own), output::NUMBER.get(&answer) & 0xff),
            // The card has few, and gives some functions none.
            Err(error) if error.syndrome().is_some() || error.errno() == libc::EINVAL => {
                log::info!("sharing the kernel's count of missed frames: {error}");
                // The kernel gives an RQ its counter when it becomes ready.
                let rq = verbs::Rq::smallest(context)?;
                rq.rst_to_rdy()?;
                let answer = (rq.object).query(&Request::about(Command::QUERY_RQ, rq.number))?;
                (None, rqc::COUNTER_SET_ID.of(output::CONTEXT).get(&answer))
            }
            Err(error) => return Err(error),
        };
        Ok(Self { own, id: id as u32 })
    }

    pub fn is_own(&self) -> bool {
        self.own.is_some()
    }

    pub fn read(&self) -> Option<u64> {
        let request = Request::new(Command::QUERY_Q_COUNTER);
        let request = request.with(query_q_counter_in::COUNTER_SET_ID, self.id);
        let answer = self.own.as_ref()?.query(&request).ok()?;
        Some(query_q_counter_out::OUT_OF_BUFFER.get(&answer))
    }
}

/// A context that makes its objects through DevX.
#[derive(Debug)]
pub(in crate::hw) struct Devx {
    pub failures: Failures,
    pub counter: QueueCounter,
    pub(super) context: Arc<Context>,
    pub(super) caps: HcaCaps,
    pub pdn: u32,
    pub(super) eqn: u32,
    transport_domain: OnceLock<u32>,
    /// The registers of SQs by their turn, and that of all CQs.
    uars: Mutex<HashMap<Option<usize>, Weak<Uar>>>,
    next_turn: AtomicUsize,
}

impl Devx {
    pub fn new(context: &Arc<Context>, caps: HcaCaps) -> Result<Self> {
        let (pdn, eqn) = calls::pdn_and_eqn(context)?;
        Ok(Self {
            failures: Failures::new(context)?,
            context: context.clone(),
            caps,
            pdn,
            eqn,
            counter: QueueCounter::new(context)?,
            transport_domain: OnceLock::new(),
            uars: Mutex::default(),
            next_turn: AtomicUsize::new(0),
        })
    }

    /// Returns a new object with its number. It holds `used` until it is destroyed.
    pub(super) fn create(
        &self,
        request: &Request,
        used: impl Send + Sync + 'static,
    ) -> Result<(Arc<DevxObject>, u32)> {
        let (object, answer) = calls::create(&self.context, request, Arc::new(used))?;
        Ok((object, output::NUMBER.get(&answer) as u32))
    }

    /// The one that the kernel made for the context. Some TIRs and SQs are of verbs, and only
    /// within one domain does the card keep a port's frames from coming back to it.
    ///
    /// Asking takes a raw queue pair, so a lack of privilege shows here, as it does with verbs.
    pub(super) fn transport_domain(&self) -> Result<u32> {
        if let Some(&known) = self.transport_domain.get() {
            return Ok(known);
        }
        let sq = verbs::Sq::smallest(&self.context)?;
        let answer = sq
            .object
            .query(&Request::about(Command::QUERY_TIS, sq.tis))?;
        let number = tisc::TRANSPORT_DOMAIN.of(query_out::ANSWER).get(&answer);
        Ok(*self.transport_domain.get_or_init(|| number as u32))
    }

    pub(super) fn new_tis(&self) -> Result<(Arc<DevxObject>, u32)> {
        let domain = [(tisc::TRANSPORT_DOMAIN, self.transport_domain()?)];
        self.create(
            &Request::new(Command::CREATE_TIS).within(input::CONTEXT, &domain),
            (),
        )
    }

    /// The UAR that arms CQs.
    pub(super) fn cq_uar(&self) -> Result<Arc<Uar>> {
        find_or_make(&mut lock(&self.uars), None, || self.new_uar(false))
    }

    /// An SQ's register. Only one that is `exclusive` and write-combining can serve for BlueFlame.
    pub(super) fn sq_uar(&self, exclusive: bool) -> Result<Arc<Uar>> {
        let make = || self.new_uar(!blue_flame_is_off());
        if exclusive {
            return make();
        }
        let turn = self.next_turn.fetch_add(1, Relaxed) % SHARED_REGISTERS;
        find_or_make(&mut lock(&self.uars), Some(turn), make)
    }

    /// Some virtual machines have no write-combining, and old kernels nothing else.
    fn new_uar(&self, write_combining: bool) -> Result<Arc<Uar>> {
        match Uar::new(&self.context, write_combining) {
            Err(error) if [libc::EOPNOTSUPP, libc::EPERM].contains(&error.errno()) => {
                Uar::new(&self.context, !write_combining)
            }
            outcome => outcome,
        }
    }
}
