//! Rules with the SECURITY action. Each gives a session the frames that it matches, and
//! its other actions make a rule for the decrypted frames.

use std::collections::BTreeMap;

use dpdk_sys::*;
use pollux_ethdev::crypto::DECRYPTED_GROUP;
use pollux_ethdev::driver::AssociationDriver;
use pollux_ethdev::flow::{Rule, RuleId};
use pollux_ethdev::{Error, Result};

use super::{Adapter, FlowError, actions, pattern};
use crate::port::security::Session;

/// The last that comes before the port's filters in that group.
const LAST_PRIORITY: u8 = 2;

struct Flow {
    /// Null once it is destroyed, as the next may get its address.
    session: usize,
    associations: Vec<Box<dyn AssociationDriver>>,
    rule: Option<RuleId>,
}

/// Their handles count down from the top, where no rule's is.
#[derive(Default)]
pub struct Secured {
    flows: BTreeMap<usize, Flow>,
    made: usize,
}

impl Secured {
    /// Its flows stay, and the card drops what asks for it.
    pub fn end_session(&mut self, session: usize) {
        let own = self.flows.values_mut().filter(|it| it.session == session);
        own.for_each(|it| (it.session, it.associations) = (0, Vec::new()));
    }

    /// What a handle stands for among the port's rules, which is nothing if it has no other action.
    pub fn rule_of(&self, handle: usize) -> Option<Option<RuleId>> {
        self.flows.get(&handle).map(|it| it.rule)
    }

    /// Gives what `rule_of` did.
    pub fn remove(&mut self, handle: usize) -> Option<Option<RuleId>> {
        self.flows.remove(&handle).map(|it| it.rule)
    }

    pub fn clear(&mut self) {
        self.flows.clear();
    }
}

/// Refuses a flow by which an unauthenticated frame could pass as good.
fn check_inbound(adapter: &Adapter, session: &Session) -> Result<()> {
    let flows = adapter.flows.secured.flows.values();
    let mut others = flows.filter_map(|it| adapter.security.session(it.session).ok());
    if !session.egress && others.any(|it| !it.egress && it.is_macsec != session.is_macsec) {
        let words = "an mbuf cannot say whether ESP or MACsec verified it; receive by one of them on a port";
        return Err(Error::unsupported(words));
    }
    Ok(())
}

/// A valid rule with the action.
pub struct Request {
    session: usize,
    bare: Rule,
    onwards: Option<Rule>,
}

impl Request {
    /// Gives nothing for a rule without the action.
    ///
    /// # Safety
    ///
    /// The three parts are as `rte_flow_create` requires them.
    pub unsafe fn read(
        adapter: &Adapter,
        attributes: *const rte_flow_attr,
        items: *const rte_flow_item,
        list: *const rte_flow_action,
    ) -> Result<Option<Self>, FlowError> {
        // SAFETY: the attributes are null or whole, and both lists have their END.
        unsafe {
            let deeds = || actions::each(list).filter(|it| it.type_ != RTE_FLOW_ACTION_TYPE_VOID);
            let first = deeds()
                .next()
                .filter(|it| it.type_ == RTE_FLOW_ACTION_TYPE_SECURITY);
            let Some((action, attributes)) = first.zip(attributes.as_ref()) else {
                return Ok(None);
            };
            let mut bare = actions::begin(attributes, adapter.port.capabilities())?;
            let session = adapter
                .security
                .session(action.conf.addr())
                .map_err(FlowError::of_action(action))?;
            let has_more = deeds().nth(1).is_some();
            if bare.group != 0 || bare.egress != session.egress || bare.egress && has_more {
                let words = "a security rule is in group 0, has its session's direction, and on egress no other action";
                return Err(FlowError::of_action(action)(Error::unsupported(words)));
            }
            check_inbound(adapter, session).map_err(FlowError::of_action(action))?;
            bare.pattern = pattern::read(items)?;
            for association in session.associations(&bare) {
                adapter.port.validate_association(&association)?;
            }
            let mut later = bare
                .clone()
                .group(DECRYPTED_GROUP)
                .priority(bare.priority.min(LAST_PRIORITY));
            session.narrow_to_decrypted(&mut later.pattern);
            let rest = list.add(std::ptr::from_ref(action).offset_from_unsigned(list) + 1);
            let onwards = has_more
                .then(|| actions::read(adapter, later, rest))
                .transpose()?;
            onwards
                .iter()
                .try_for_each(|it| adapter.port.validate_flow(it))?;
            Ok(Some(Self {
                session: action.conf.addr(),
                bare,
                onwards,
            }))
        }
    }

    /// Returns the handle. The rule comes first, so that it has every decrypted frame.
    pub fn add(self, adapter: &mut Adapter) -> Result<usize> {
        let rule = self
            .onwards
            .as_ref()
            .map(|it| adapter.add_flow(it))
            .transpose()?;
        let session = adapter.security.session_mut(self.session)?;
        let associations = session.attach(&adapter.port, &self.bare);
        if let (Err(_), Some((id, rule))) = (&associations, rule.zip(self.onwards)) {
            adapter.remove_flow(id, &rule)?;
        }
        let (flow, all) = (
            Flow {
                session: self.session,
                associations: associations?,
                rule,
            },
            &mut adapter.flows.secured,
        );
        all.made += 1;
        all.flows.insert(all.made.wrapping_neg(), flow);
        Ok(all.made.wrapping_neg())
    }
}
