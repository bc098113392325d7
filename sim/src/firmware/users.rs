//! What keeps users apart: user contexts, protection and transport domains, and UARs.

use super::Status::{BadOperation, BadParameter, LimitExceeded};
use super::commands::commands;
use super::field::fields;
use super::objects::KERNEL;
use super::{Command, Host, Kind, Verdict};
use crate::card::uar::Uar;

commands! {
    pub(super) fn find;
    ALLOC_PD = 0x800, alloc_pd, 16;
    DEALLOC_PD = 0x801, dealloc_pd, 16;
    ALLOC_UAR = 0x802, alloc_uar, 16;
    DEALLOC_UAR = 0x803, dealloc_uar, 16;
    ALLOC_TRANSPORT_DOMAIN = 0x816, alloc_transport_domain, 16;
    DEALLOC_TRANSPORT_DOMAIN = 0x817, dealloc_transport_domain, 16;
    CREATE_UCTX = 0xa04, create_uctx, UCTX_BYTES;
    DESTROY_UCTX = 0xa06, destroy_uctx, 16;
}

pub(crate) const UCTX_BYTES: usize = 64;
fields! { pub RIGHTS = 0x80:32 }
/// The right to send frames of any content.
pub(crate) const RAW_TX: u32 = 1 << 0;

impl<H: Host> Command<'_, H> {
    fn create_uctx(&mut self) -> Verdict {
        self.kernel_only()?;
        BadOperation.unless(self.caps().devx, "this card has no user contexts")?;
        let is_known = self.get(RIGHTS) & !RAW_TX == 0;
        BadParameter.unless(is_known, "it asks for a right that this card cannot give")?;
        self.add_plain(Kind::Uctx)
    }

    fn destroy_uctx(&mut self) -> Verdict {
        self.kernel_only()?;
        self.remove_subject(Kind::Uctx).map(drop)
    }

    pub(super) fn may_send_raw(&mut self) -> bool {
        let uid = self.uid;
        let user = self.objects().get((Kind::Uctx, uid.into()));
        uid == KERNEL || user.is_some_and(|it| RIGHTS.get(&it.context) & RAW_TX != 0)
    }

    fn alloc_pd(&mut self) -> Verdict {
        self.add_plain(Kind::Pd)
    }

    fn dealloc_pd(&mut self) -> Verdict {
        self.remove_subject(Kind::Pd).map(drop)
    }

    fn alloc_transport_domain(&mut self) -> Verdict {
        self.add_plain(Kind::TransportDomain)
    }

    fn dealloc_transport_domain(&mut self) -> Verdict {
        self.remove_subject(Kind::TransportDomain).map(drop)
    }

    fn alloc_uar(&mut self) -> Verdict {
        let id = self.vacant(Kind::Uar)?;
        let page = self.card.interrupts.uar_page(self.function, id.1);
        let page = page.ok_or(LimitExceeded.because("the BAR has no page for another UAR"))?;
        let index = self.card.uars.insert(Uar::new(page));
        self.add(id, index, 0);
        Ok(())
    }

    fn dealloc_uar(&mut self) -> Verdict {
        let index = self.remove_subject(Kind::Uar)?;
        self.card.uars.remove(index);
        Ok(())
    }
}
