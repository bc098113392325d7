//! The cards that the driver serves, by PCI id.

/// What sets a card apart, beyond what it reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    /// Always needs the Ethernet header inside the send descriptor.
    ConnectX4,
    /// Needs it unless its firmware is set up otherwise.
    ConnectX4Lx,
    /// ConnectX-5 and all since.
    Later,
}

impl Generation {
    /// The bytes of a frame that each WQE must hold inline, given what the user asked for.
    pub(crate) fn min_inline(self, asked: Option<u32>) -> u32 {
        /// An Ethernet header with one VLAN tag.
        const L2_HEADER: u32 = 18;
        match (self, asked) {
            (Self::ConnectX4, None | Some(0)) | (Self::ConnectX4Lx, None) => L2_HEADER,
            (_, None | Some(0)) => 0,
            (_, Some(bytes)) => bytes.max(L2_HEADER),
        }
    }
}

/// One kind of PCI function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Model {
    /// The PCI device id.
    pub device_id: u16,
    /// The product name.
    pub name: &'static str,
    /// The generation.
    pub generation: Generation,
    /// The id tells, where sysfs does not: a virtual machine sees no physical function.
    pub virtual_function: bool,
}

const fn physical(device_id: u16, name: &'static str, generation: Generation) -> Model {
    Model {
        device_id,
        name,
        generation,
        virtual_function: false,
    }
}

const fn function(device_id: u16, name: &'static str, generation: Generation) -> Model {
    Model {
        virtual_function: true,
        ..physical(device_id, name, generation)
    }
}

impl Model {
    /// The PCI vendor id of them all.
    pub const VENDOR_ID: u16 = 0x15b3;

    /// Every model.
    #[rustfmt::skip]
    pub const ALL: &[Self] = {
        use Generation::{ConnectX4, ConnectX4Lx, Later};
        &[
            physical(0x1013, "ConnectX-4", ConnectX4),
            function(0x1014, "ConnectX-4 VF", ConnectX4),
            physical(0x1015, "ConnectX-4 Lx", ConnectX4Lx),
            function(0x1016, "ConnectX-4 Lx VF", ConnectX4Lx),
            physical(0x1017, "ConnectX-5", Later),
            function(0x1018, "ConnectX-5 VF", Later),
            physical(0x1019, "ConnectX-5 Ex", Later),
            function(0x101a, "ConnectX-5 Ex VF", Later),
            physical(0x101b, "ConnectX-6", Later),
            function(0x101c, "ConnectX-6 VF", Later),
            physical(0x101d, "ConnectX-6 Dx", Later),
            function(0x101e, "ConnectX VF", Later),
            physical(0x101f, "ConnectX-6 Lx", Later),
            physical(0x1021, "ConnectX-7", Later),
            physical(0x1023, "ConnectX-8", Later),
            physical(0x1025, "ConnectX-9", Later),
            physical(0xa2d2, "BlueField", Later),
            function(0xa2d3, "BlueField VF", Later),
            physical(0xa2d6, "BlueField-2", Later),
            physical(0xa2dc, "BlueField-3", Later),
            physical(0xa2df, "BlueField-4", Later),
        ]
    };

    /// The model with this PCI id.
    pub fn find(vendor_id: u16, device_id: u16) -> Option<&'static Self> {
        let mut all = Self::ALL.iter();
        all.find(|model| (vendor_id, device_id) == (Self::VENDOR_ID, model.device_id))
    }
}
