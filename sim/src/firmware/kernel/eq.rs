//! The commands of EQs.

use crate::card::eq::{EQE_BYTES, Eq, EqContext};
use crate::firmware::Status::BadParameter;
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Command, Host, Kind, Verdict, caps};

commands! {
    pub(super) fn find;
    CREATE_EQ = 0x301, create_eq, PAGE_LIST;
    DESTROY_EQ = 0x302, destroy_eq, 16;
}

fields! {
    at 0x80;
    STATUS = 0x0:4, COLLAPSED = 0xd:1, PAGE_OFFSET = 0x54:6, LOG_SIZE = 0x63:5, UAR = 0x68:24,
    VECTOR = 0xb4:12, LOG_PAGE_SIZE = 0xc3:5,
}
fields! { KINDS = 0x2c0:64 }

impl<H: Host> Command<'_, H> {
    fn create_eq(&mut self) -> Verdict {
        self.kernel_only()?;
        self.forbid(
            &[STATUS, COLLAPSED],
            "an EQ can be neither collapsed nor made in error",
        )?;
        let log_size = self.get(LOG_SIZE);
        BadParameter.unless(
            log_size <= caps::LOG_MAX_EQ_ENTRIES,
            "the EQ has too many entries",
        )?;
        let pages = self.listed_pages(self.get(LOG_PAGE_SIZE), self.get(PAGE_OFFSET))?;
        let context = EqContext {
            ring: self.map_aligned(pages, (EQE_BYTES as u64) << log_size, EQE_BYTES as u64)?,
            uar: self.need(Kind::Uar, self.get(UAR))?,
            number: self.vacant(Kind::Eq)?.1,
            function: self.function,
            entries: 1 << log_size,
            vector: self.get(VECTOR),
            kinds: self.get64(KINDS),
        };
        let id = (Kind::Eq, context.number);
        let index = self.card.eqs.insert(Eq::new(context));
        self.add(id, index, 0);
        Ok(())
    }

    fn destroy_eq(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Eq)?;
        self.card.eqs.remove(index);
        Ok(())
    }
}
