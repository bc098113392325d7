//! A function's life: it is enabled, given pages and initialized, and the same backwards.

use crate::firmware::Status::{BadParameter, BadSystemState, NoResources};
use crate::firmware::commands::commands;
use crate::firmware::field::{Field, fields};
use crate::firmware::memory::LOG_PAGE;
use crate::firmware::{Command, Firmware, Host, Verdict, caps, header};

commands! {
    pub(super) fn find;
    QUERY_ADAPTER = 0x101, query_adapter, 16;
    INIT_HCA = 0x102, init_hca, 16;
    TEARDOWN_HCA = 0x103, teardown_hca, 16;
    ENABLE_HCA = 0x104, enable_hca, 16;
    DISABLE_HCA = 0x105, disable_hca, 16;
    QUERY_PAGES = 0x107, query_pages, 16;
    MANAGE_PAGES = 0x108, manage_pages, 16;
    SET_HCA_CAP = 0x109, set_hca_cap, header::BYTES + CAPS_BYTES;
    QUERY_ISSI = 0x10a, query_issi, 16;
    SET_ISSI = 0x10b, set_issi, 16;
}

fields! { FUNCTION = 0x40:32, PROFILE = 0x50:16, ISSI = 0x50:16, KNOWN_ISSIS = 0x360:32 }
fields! { PAGES = 0x60:32, RETURNED_PAGES = 0x40:32, FIRST_PAGE = 0x80:64 }
fields! { at 0x80; IEEE_VENDOR = 0xc8:24, BOARD_ID = 0x780:128 }

/// The general capabilities that a driver may lower.
const CAPS_BYTES: usize = 256;
fields! { LOG_MAX_QP = 0x9b:5, WIDE_CACHE_LINES = 0x164:1, LOG_UNICAST_LIST = 0x3fb:5 }
const SETTABLE: [Field; 3] = [LOG_MAX_QP, WIDE_CACHE_LINES, LOG_UNICAST_LIST];

/// How many pages firmware must have to boot, and to be initialized.
const BOOT_PAGES: usize = 6;
const INIT_PAGES: usize = 40;

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    Disabled,
    Enabled,
    /// Where no kernel brings a function up, it starts so.
    #[default]
    Initialized,
}

#[derive(Default)]
pub(in crate::firmware) struct Hca {
    stage: Stage,
    /// The version of the interface.
    issi: u32,
    pages: Vec<u64>,
    /// What SET_HCA_CAP gave.
    settings: Option<[u32; SETTABLE.len()]>,
}

impl Hca {
    /// Turns a page of the greatest general capabilities into the current ones.
    pub fn apply_settings(&self, page: &mut [u8]) {
        for (field, value) in SETTABLE.iter().zip(self.settings.into_iter().flatten()) {
            field.set(page, value);
        }
    }

    pub fn admit(&self, opcode: u16) -> Verdict {
        let is_early = matches!(opcode, caps::QUERY_HCA_CAP | super::registers::ACCESS_REG);
        let is_due = match opcode {
            ENABLE_HCA => self.stage == Stage::Disabled,
            INIT_HCA | DISABLE_HCA | SET_HCA_CAP | SET_ISSI => self.stage == Stage::Enabled,
            QUERY_ADAPTER | QUERY_PAGES | MANAGE_PAGES | QUERY_ISSI => {
                self.stage != Stage::Disabled
            }
            _ => self.stage == Stage::Initialized || is_early && self.stage == Stage::Enabled,
        };
        BadSystemState.unless(is_due, "the function is not in the state for this command")
    }
}

impl Firmware {
    pub fn at_power_on() -> Self {
        let mut firmware = Self::default();
        firmware.hca.stage = Stage::Disabled;
        firmware
    }
}

impl<H: Host> Command<'_, H> {
    fn hca(&mut self) -> Verdict<&mut Hca> {
        self.kernel_only()?;
        Ok(&mut self.firmware().hca)
    }

    fn own_hca(&mut self) -> Verdict<&mut Hca> {
        self.forbid(&[FUNCTION], "the function manages no other")?;
        self.hca()
    }

    fn enable_hca(&mut self) -> Verdict {
        self.own_hca()?.stage = Stage::Enabled;
        Ok(())
    }

    fn disable_hca(&mut self) -> Verdict {
        let hca = self.own_hca()?;
        *hca = Hca {
            stage: Stage::Disabled,
            ..Hca::default()
        };
        Ok(())
    }

    fn init_hca(&mut self) -> Verdict {
        let hca = self.hca()?;
        NoResources.unless(
            hca.pages.len() >= INIT_PAGES,
            "firmware lacks the pages that it asked for",
        )?;
        hca.stage = Stage::Initialized;
        Ok(())
    }

    fn teardown_hca(&mut self) -> Verdict {
        self.forbid(&[PROFILE], "this card has only the graceful teardown")?;
        self.hca()?.stage = Stage::Enabled;
        let left = self.objects().count();
        if left > 0 {
            let words = format!("a function was torn down with {left} objects left");
            self.card.journal.breach(words);
        }
        Ok(())
    }

    fn query_issi(&mut self) -> Verdict {
        let issi = self.hca()?.issi;
        self.reply(ISSI, issi);
        self.reply(KNOWN_ISSIS, 1_u32 << 1);
        Ok(())
    }

    fn set_issi(&mut self) -> Verdict {
        BadParameter.unless(
            self.get(ISSI) == 1,
            "this card has only version 1 of the interface",
        )?;
        self.hca()?.issi = 1;
        Ok(())
    }

    fn query_adapter(&mut self) -> Verdict {
        self.reply(IEEE_VENDOR, 0x0002c9_u32);
        BOARD_ID.set_bytes(self.output, b"SIMULATED");
        Ok(())
    }

    fn query_pages(&mut self) -> Verdict {
        let wanted = match self.get(header::OP_MOD) {
            1 => BOOT_PAGES,
            2 | 3 => INIT_PAGES,
            _ => return Err(BadParameter.because("there is no such kind of page")),
        };
        let lacking = wanted.saturating_sub(self.hca()?.pages.len());
        self.reply(PAGES, lacking as u32);
        Ok(())
    }

    fn manage_pages(&mut self) -> Verdict {
        self.own_hca()?;
        let count = self.get(PAGES);
        match self.get(header::OP_MOD) {
            // The driver has none to give.
            0 => Ok(()),
            1 => self.take_pages(count),
            2 => self.return_pages(count as usize),
            _ => Err(BadParameter.because("pages are either given or taken")),
        }
    }

    fn take_pages(&mut self, count: u32) -> Verdict {
        let list = self.list(header::BYTES, u64::from(count) * 8)?;
        let pages = Vec::from_iter(list.as_chunks().0.iter().map(|&it| u64::from_be_bytes(it)));
        let ranges = Vec::from_iter(pages.iter().map(|&it| it..it.saturating_add(1 << LOG_PAGE)));
        let are_aligned = pages.iter().all(|it| it.trailing_zeros() >= LOG_PAGE);
        let are_sound = are_aligned && self.card.interrupts.memory(&ranges).is_some();
        BadParameter.unless(are_sound, "a page is misaligned, or not in memory")?;
        self.hca()?.pages.extend(pages);
        Ok(())
    }

    fn return_pages(&mut self, most: usize) -> Verdict {
        let room = self.output.len().saturating_sub(header::BYTES) / 8;
        let hca = self.hca()?;
        let needed = if hca.stage == Stage::Initialized {
            INIT_PAGES
        } else {
            0
        };
        let kept = hca.pages.len().saturating_sub(most.min(room)).max(needed);
        let pages = hca.pages.split_off(kept.min(hca.pages.len()));
        self.reply(RETURNED_PAGES, pages.len() as u32);
        for (at, page) in pages.into_iter().enumerate() {
            self.reply(FIRST_PAGE.plus(at * 64), page);
        }
        Ok(())
    }

    fn set_hca_cap(&mut self) -> Verdict {
        self.forbid(&[header::OP_MOD], "only general capabilities can be set")?;
        let (asked, mut allowed) = (&self.input[header::BYTES..][..CAPS_BYTES], [0; CAPS_BYTES]);
        caps::general(&mut allowed, self.caps(), self.function);
        for field in SETTABLE {
            let lower = field.get(asked).min(field.get(&allowed));
            field.set(&mut allowed, lower);
        }
        BadParameter.unless(
            asked == allowed,
            "it raises a capability, or changes a fixed one",
        )?;
        self.own_hca()?.settings = Some(SETTABLE.map(|it| it.get(asked)));
        Ok(())
    }
}
