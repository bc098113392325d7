//! A port's flow rules. They are in the card while the port is started, and survive a stop.

use std::borrow::Cow;

use super::{Port, resolve};
use crate::driver::{PortDriver, RuleChange};
use crate::flow::{Action, Age, Count, Rule, RuleId};
use crate::{Error, ErrorKind, Result};

impl<D: PortDriver + ?Sized> Port<D> {
    /// Says whether [`add_flow`](Self::add_flow) would take this rule, given room in the card.
    ///
    /// # Errors
    /// `WrongState` before the port is configured. `InvalidInput` if the headers or the edits are out
    /// of order or contradict each other, or a queue, priority or mark does not fit the port.
    /// `NotFound` for a shared counter or RSS that the port lacks. `Unsupported` if the card cannot
    /// match the pattern or do an action.
    pub fn validate_flow(&self, rule: &Rule) -> Result<()> {
        self.prepare(rule).map(drop)
    }

    /// Adds a rule.
    ///
    /// # Errors
    /// As [`validate_flow`](Self::validate_flow), and `Exhausted` if the card has no room.
    pub fn add_flow(&mut self, rule: &Rule) -> Result<RuleId> {
        let rule = self.prepare(rule)?;
        let (id, new) = (self.rules.insert(&rule)?, self.shared.spell_out(&rule));
        let change = RuleChange {
            id,
            old: None,
            new: Some(&new),
        };
        (self.driver.change_flows(&[change])).inspect_err(|_| self.rules.remove(id))?;
        self.shared.count_users(&rule, 1);
        Ok(id)
    }

    /// Removes a rule.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule.
    pub fn remove_flow(&mut self, id: RuleId) -> Result<()> {
        let rule = self.flow(id)?;
        let old = self.shared.spell_out(&rule);
        self.driver.change_flows(&[RuleChange {
            id,
            old: Some(&old),
            new: None,
        }])?;
        self.rules.remove(id);
        self.shared.count_users(&rule, -1);
        Ok(())
    }

    /// Every rule, oldest first.
    pub fn flows(&self) -> impl ExactSizeIterator<Item = (RuleId, Rule)> {
        self.rules.select(|_| true)
    }

    /// One rule, with the key and the table of its RSS filled in.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule.
    pub fn flow(&self, id: RuleId) -> Result<Rule> {
        self.check_present()?;
        self.rules.get(id).ok_or_else(|| self.missing("flow rule"))
    }

    /// What a [`counted`](Rule::counted) rule has matched, or what its shared counter has counted.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule, and `InvalidInput` if it is not counted.
    pub fn flow_count(&self, id: RuleId) -> Result<Count> {
        match self.flow(id)? {
            Rule {
                counter: Some(shared),
                ..
            } => self.counter(shared),
            rule if rule.counted => self.driver.flow_count(id, &self.shared.spell_out(&rule)),
            _ => Err(self.invalid("the rule has no counter; add it with counted()".into())),
        }
    }

    /// How long a rule with a [`timeout`](Rule::timeout) has gone without a frame.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule, and `InvalidInput` if it has no timeout.
    pub fn flow_age(&self, id: RuleId) -> Result<Age> {
        match self.flow(id)?.timeout {
            Some(_) => self.driver.flow_age(id),
            None => Err(self.invalid("the rule does not age; add it with a timeout".into())),
        }
    }

    /// The rules that have reached their timeouts, oldest first. They stay in force until they are
    /// removed. The next to age after this call brings an [`Event::FlowsAged`](crate::Event::FlowsAged).
    pub fn aged_flows(&self) -> Vec<RuleId> {
        self.driver.aged_flows()
    }

    pub(super) fn missing(&self, what: &str) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no such {what}")).about(&self.info().name)
    }

    fn prepare<'a>(&self, rule: &'a Rule) -> Result<Cow<'a, Rule>> {
        self.check_configured()?;
        if let Some(counter) = rule.counter {
            self.shared
                .counters
                .get(&counter)
                .ok_or_else(|| self.missing("shared counter"))?;
        }
        if let Action::SharedRss(id) = rule.action {
            self.shared_rss(id)?;
        }
        let prepare = || {
            let rule = resolve::rule(rule, self.capabilities(), &self.config)?;
            (self.driver).validate_flow(&self.config, &self.shared.spell_out(&rule))?;
            Ok(rule)
        };
        prepare().map_err(|error: Error| error.about(&self.info().name))
    }

    /// Starts the driver, and gives it the rules.
    pub(super) fn start_driver(&mut self) -> Result<()> {
        let all = self.rules.select(|_| true);
        let rules = &mut all.map(|(id, rule)| (id, self.shared.spell_out(&rule).into_owned()));
        self.driver.start(&self.config, &self.filters, rules)
    }
}
