//! What several flow rules can share: counters, and RSS settings.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Port, resolve};
use crate::driver::{PortDriver, RuleChange};
use crate::flow::{Action, Count, CounterId, RssId, Rule};
use crate::{Error, Result, Rss};

/// Each with the number of rules that use it.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub counters: BTreeMap<CounterId, usize>,
    pub rss: BTreeMap<RssId, (Rss, usize)>,
}

impl Shared {
    /// A rule as the driver takes it, with the settings in force in place of their name.
    pub fn spell_out<'a>(&self, rule: &'a Rule) -> Cow<'a, Rule> {
        let mut rule = Cow::Borrowed(rule);
        if let Action::SharedRss(id) = rule.action {
            rule.to_mut().action = Action::Rss(self.rss[&id].0.clone());
        }
        rule
    }

    pub fn count_users(
        &mut self,
        Rule {
            counter, action, ..
        }: &Rule,
        change: isize,
    ) {
        let rss = match action {
            Action::SharedRss(id) => self.rss.get_mut(id).map(|it| &mut it.1),
            _ => None,
        };
        for users in counter
            .and_then(|id| self.counters.get_mut(&id))
            .into_iter()
            .chain(rss)
        {
            *users = users.wrapping_add_signed(change);
        }
    }
}

impl<D: PortDriver + ?Sized> Port<D> {
    /// Makes a counter for rules to [count in](Rule::counted_in). It outlasts them, and a stop.
    ///
    /// # Errors
    /// `Unsupported` if the card has no shared counters, and `Exhausted` if it has none left.
    pub fn add_counter(&mut self) -> Result<CounterId> {
        self.check_present()?;
        let id = CounterId::next();
        self.driver.add_counter(id)?;
        self.shared.counters.insert(id, 0);
        Ok(id)
    }

    /// What a shared counter has counted.
    ///
    /// # Errors
    /// `NotFound` if this port has no such counter.
    pub fn counter(&self, id: CounterId) -> Result<Count> {
        self.check_present()?;
        self.shared
            .counters
            .get(&id)
            .ok_or_else(|| self.missing("shared counter"))?;
        self.driver.counter(id)
    }

    /// Removes a shared counter.
    ///
    /// # Errors
    /// `NotFound` if this port has no such counter, and `WrongState` while a rule uses it.
    pub fn remove_counter(&mut self, id: CounterId) -> Result<()> {
        self.check_unused(self.shared.counters.get(&id).copied(), "shared counter")?;
        self.driver.remove_counter(id);
        self.shared.counters.remove(&id);
        Ok(())
    }

    /// Keeps RSS settings for rules to name by [`Action::SharedRss`].
    ///
    /// # Errors
    /// As [`set_rss`](Self::set_rss).
    pub fn add_shared_rss(&mut self, rss: &Rss) -> Result<RssId> {
        let (rss, id) = (self.resolve_shared(rss)?, RssId::next());
        self.shared.rss.insert(id, (rss, 0));
        Ok(id)
    }

    /// Shared RSS settings, with their key and table filled in.
    ///
    /// # Errors
    /// `NotFound` if this port has no such settings.
    pub fn shared_rss(&self, id: RssId) -> Result<&Rss> {
        let found = self.shared.rss.get(&id).map(|it| &it.0);
        found.ok_or_else(|| self.missing("shared RSS"))
    }

    /// Changes them for all their rules, with no frame lost.
    ///
    /// # Errors
    /// As [`shared_rss`](Self::shared_rss) and [`set_rss`](Self::set_rss), and as
    /// [`add_flow`](Self::add_flow) for each of the rules.
    pub fn set_shared_rss(&mut self, id: RssId, rss: &Rss) -> Result<()> {
        let (before, rss) = (self.shared_rss(id)?.clone(), self.resolve_shared(rss)?);
        let users = self.rules.select(|it| it.action == Action::SharedRss(id));
        let with = |rule: &Rule, rss: &Rss| Rule {
            action: Action::Rss(rss.clone()),
            ..rule.clone()
        };
        let rules = Vec::from_iter(users.map(|(id, it)| (id, with(&it, &before), with(&it, &rss))));
        let mut changes = Vec::new();
        for (id, old, new) in &rules {
            let checked = self.driver.validate_flow(&self.config, new);
            checked.map_err(|error| error.about(&self.info().name))?;
            changes.push(RuleChange {
                id: *id,
                old: Some(old),
                new: Some(new),
            });
        }
        self.driver.change_flows(&changes)?;
        self.shared.rss.entry(id).and_modify(|it| it.0 = rss);
        Ok(())
    }

    /// Forgets them.
    ///
    /// # Errors
    /// `NotFound` if this port has no such settings, and `WrongState` while a rule uses them.
    pub fn remove_shared_rss(&mut self, id: RssId) -> Result<()> {
        self.check_unused(self.shared.rss.get(&id).map(|it| it.1), "shared RSS")?;
        self.shared.rss.remove(&id);
        Ok(())
    }

    fn resolve_shared(&self, rss: &Rss) -> Result<Rss> {
        self.check_configured()?;
        let resolved = resolve::rss_of_rule(rss, self.capabilities(), &self.config);
        resolved.map_err(|error: Error| error.about(&self.info().name))
    }

    fn check_unused(&self, users: Option<usize>, what: &str) -> Result<()> {
        match users.ok_or_else(|| self.missing(what))? {
            0 => Ok(()),
            users => {
                Err(self.wrong_state(&format!("{users} rules use the {what}; remove them first")))
            }
        }
    }
}
