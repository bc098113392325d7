//! The hash settings and the redirection table.

use dpdk_sys::*;
use pollux_ethdev::{Error, Result, Rss, RssTypes};

use super::Adapter;
use crate::boundary::{array, array_mut};
use crate::flags::RSS_TYPES;

const GROUP: usize = RTE_ETH_RETA_GROUP_SIZE as usize;

/// The number of groups that hold a table of `size` entries.
pub fn groups(size: u16) -> usize {
    usize::from(size).div_ceil(GROUP)
}

impl Adapter {
    /// `base` with these types, and with this key if there is one.
    ///
    /// # Safety
    ///
    /// The key is null, or as long as `settings` says.
    pub(super) unsafe fn hashing(&self, base: Rss, settings: &rte_eth_rss_conf) -> Rss {
        let spreads = self.conf().rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG != 0;
        let types = match spreads {
            true => RSS_TYPES.ours(settings.rss_hf),
            false => RssTypes::empty(),
        };
        // SAFETY: `rss_key_len` counts the key's bytes, which are copied at once.
        match unsafe { array(settings.rss_key, settings.rss_key_len.into()) } {
            [] => base.types(types),
            key => base.types(types).key(key),
        }
    }

    /// # Safety
    ///
    /// The key is null, or as long as `settings` says.
    pub unsafe fn set_hashing(&mut self, settings: &rte_eth_rss_conf) -> Result<()> {
        // SAFETY: `rte_eth_dev_rss_hash_update` is given no key, or one of `rss_key_len` bytes.
        let rss = unsafe { self.hashing(self.port.rss().clone(), settings) };
        self.port.set_rss(&rss)?;
        self.hash_types = settings.rss_hf;
        Ok(())
    }

    /// # Safety
    ///
    /// The key is null, or has room for as many bytes as `out` says.
    pub unsafe fn read_hashing(&self, out: &mut rte_eth_rss_conf) -> Result<()> {
        let key = &self.port.rss().key;
        // SAFETY: `rss_key_len` counts the room that the application has lent for this call.
        let room = unsafe { array_mut(out.rss_key, out.rss_key_len.into()) };
        if let Some(room) = room.get_mut(..key.len()) {
            room.copy_from_slice(key);
        }
        (out.rss_key_len, out.rss_hf) = (key.len() as u8, self.hash_types);
        Ok(())
    }

    pub fn set_table(&mut self, groups: &[rte_eth_rss_reta_entry64], size: u16) -> Result<()> {
        let mut table = self.table(size)?;
        for (queues, group) in table.chunks_mut(GROUP).zip(groups) {
            for position in chosen(group.mask, queues.len()) {
                queues[position] = group.reta[position];
            }
        }
        self.port.set_rss(&self.port.rss().clone().table(table))?;
        self.table_size = self.port.rss().table.len();
        Ok(())
    }

    pub fn read_table(&self, groups: &mut [rte_eth_rss_reta_entry64], size: u16) -> Result<()> {
        for (queues, group) in self.table(size)?.chunks(GROUP).zip(groups) {
            for position in chosen(group.mask, queues.len()) {
                group.reta[position] = queues[position];
            }
        }
        Ok(())
    }

    /// The table in force at another size. Repeating it sends each flow to the same queue.
    fn table(&self, size: u16) -> Result<Vec<u16>> {
        let (table, most) = (
            &self.port.rss().table,
            self.port.capabilities().max_rss_table,
        );
        if table.is_empty() {
            return Err(Error::invalid(
                "the RSS table needs receive queues; configure the port first",
            ));
        }
        if size == 0 || usize::from(size) > most {
            let message = format!("the RSS table's size is {size}; choose from 1 to {most}");
            return Err(Error::invalid(message));
        }
        Ok(table.iter().copied().cycle().take(size.into()).collect())
    }
}

fn chosen(mask: u64, entries: usize) -> impl Iterator<Item = usize> {
    (0..entries).filter(move |position| mask >> position & 1 != 0)
}
