//! What `mlx5_ib` makes for itself on any card: XRC domains and shared receive queues. The card has
//! no RDMA transport, so nothing ever arrives in them.

use crate::firmware::Status::BadParameter;
use crate::firmware::commands::commands;
use crate::firmware::field::{Field, fields};
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Command, Host, Kind, Verdict, caps};

commands! {
    pub(super) fn find;
    CREATE_XRC_SRQ = 0x705, create_xrc_srq, PAGE_LIST;
    DESTROY_XRC_SRQ = 0x706, destroy_xrc_srq, 16;
    QUERY_HCA_VPORT_PKEY = 0x765, query_pkey, 16;
    ALLOC_XRCD = 0x80e, alloc_xrcd, 16;
    DEALLOC_XRCD = 0x80f, dealloc_xrcd, 16;
}

fields! { at 0x80; LOG_SIZE = 0x4:4, XRCD = 0x28:24, CQN = 0x48:24, PD = 0xc8:24 }
fields! { PKEY_INDEX = 0x70:16, FIRST_PKEY = 0x90:16 }

impl<H: Host> Command<'_, H> {
    fn alloc_xrcd(&mut self) -> Verdict {
        self.kernel_only()?;
        self.add_plain(Kind::Xrcd)
    }

    fn dealloc_xrcd(&mut self) -> Verdict {
        self.remove_subject(Kind::Xrcd).map(drop)
    }

    pub(in crate::firmware) fn create_srq(
        &mut self,
        kind: Kind,
        log_size: Field,
        pd: Field,
    ) -> Verdict {
        self.kernel_only()?;
        BadParameter.unless(
            self.get(log_size) <= caps::LOG_MAX_SRQ_DEPTH,
            "the ring is too deep",
        )?;
        self.need(Kind::Pd, self.get(pd))?;
        self.add_plain(kind)
    }

    fn create_xrc_srq(&mut self) -> Verdict {
        self.need(Kind::Xrcd, self.get(XRCD))?;
        self.need(Kind::Cq, self.get(CQN))?;
        self.create_srq(Kind::XrcSrq, LOG_SIZE, PD)
    }

    fn destroy_xrc_srq(&mut self) -> Verdict {
        self.remove_subject(Kind::XrcSrq).map(drop)
    }

    /// The table has only the default partition's key, at index 0.
    fn query_pkey(&mut self) -> Verdict {
        const WHOLE_TABLE: u32 = 0xffff;
        self.own_vport()?;
        match self.get(PKEY_INDEX) {
            0 | WHOLE_TABLE => self.reply(FIRST_PKEY, u16::MAX),
            index => BadParameter.unless(index < 128, "the table of partition keys is shorter")?,
        }
        Ok(())
    }
}
