//! A port's flow rules. They are in the card while the port is started, and survive a stop.

use super::{Port, resolve};
use crate::driver::PortDriver;
use crate::flow::{Count, Layers, Rule, RuleId};
use crate::{Error, ErrorKind, Result};

impl<D: PortDriver + ?Sized> Port<D> {
    /// Says whether [`add_flow`](Self::add_flow) would take this rule, given room in the card.
    ///
    /// # Errors
    /// `WrongState` before the port is configured. `InvalidInput` if the headers are out of order
    /// or contradict each other, or a queue, priority or mark does not fit the port. `Unsupported`
    /// if the card cannot match the pattern.
    pub fn validate_flow(&self, rule: &Rule) -> Result<()> {
        self.prepare(rule).map(drop)
    }

    /// Adds a rule.
    ///
    /// # Errors
    /// As [`validate_flow`](Self::validate_flow), and `Exhausted` if the card has no room.
    pub fn add_flow(&mut self, rule: &Rule) -> Result<RuleId> {
        let (rule, layers) = self.prepare(rule)?;
        let id = RuleId::next();
        self.driver.add_flow(id, &rule, &layers)?;
        self.rules.insert(id, rule);
        Ok(id)
    }

    /// Removes a rule.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule.
    pub fn remove_flow(&mut self, id: RuleId) -> Result<()> {
        self.rule(id)?;
        self.driver.remove_flow(id)?;
        self.rules.remove(&id);
        Ok(())
    }

    /// Every rule, oldest first.
    pub fn flows(&self) -> impl ExactSizeIterator<Item = (RuleId, &Rule)> {
        self.rules.iter().map(|(&id, rule)| (id, rule))
    }

    /// What a [`counted`](Rule::counted) rule has matched.
    ///
    /// # Errors
    /// `NotFound` if this port has no such rule, and `InvalidInput` if it is not counted.
    pub fn flow_count(&self, id: RuleId) -> Result<Count> {
        if !self.rule(id)?.counted {
            return Err(self.invalid("the rule has no counter; add it with counted()".into()));
        }
        self.driver.flow_count(id)
    }

    fn rule(&self, id: RuleId) -> Result<&Rule> {
        self.check_present()?;
        let missing = || {
            Error::new(ErrorKind::NotFound, "there is no such flow rule").about(&self.info().name)
        };
        self.rules.get(&id).ok_or_else(missing)
    }

    fn prepare(&self, rule: &Rule) -> Result<(Rule, Layers)> {
        self.check_configured()?;
        let prepare = || {
            let layers = Layers::sort(&rule.pattern)?;
            let rule = resolve::rule(rule, self.capabilities(), &self.config)?;
            self.driver.validate_flow(&self.config, &rule, &layers)?;
            Ok((rule, layers))
        };
        prepare().map_err(|error: Error| error.about(&self.info().name))
    }
}
