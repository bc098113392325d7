//! The cards that the driver serves, by PCI id.

/// One kind of PCI function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Model {
    /// The PCI device id.
    pub device_id: u16,
    /// The product name.
    pub name: &'static str,
    /// The id tells, where sysfs does not: a virtual machine sees no physical function.
    pub virtual_function: bool,
}

const fn physical(device_id: u16, name: &'static str) -> Model {
    Model {
        device_id,
        name,
        virtual_function: false,
    }
}

const fn function(device_id: u16, name: &'static str) -> Model {
    Model {
        virtual_function: true,
        ..physical(device_id, name)
    }
}

impl Model {
    /// The PCI vendor id of them all.
    pub const VENDOR_ID: u16 = 0x15b3;

    /// Every model.
    pub const ALL: &[Self] = &[
        physical(0x1013, "ConnectX-4"),
        function(0x1014, "ConnectX-4 VF"),
        physical(0x1015, "ConnectX-4 Lx"),
        function(0x1016, "ConnectX-4 Lx VF"),
        physical(0x1017, "ConnectX-5"),
        function(0x1018, "ConnectX-5 VF"),
        physical(0x1019, "ConnectX-5 Ex"),
        function(0x101a, "ConnectX-5 Ex VF"),
        physical(0x101b, "ConnectX-6"),
        function(0x101c, "ConnectX-6 VF"),
        physical(0x101d, "ConnectX-6 Dx"),
        function(0x101e, "ConnectX VF"),
        physical(0x101f, "ConnectX-6 Lx"),
        physical(0x1021, "ConnectX-7"),
        physical(0x1023, "ConnectX-8"),
        physical(0x1025, "ConnectX-9"),
        physical(0xa2d2, "BlueField"),
        function(0xa2d3, "BlueField VF"),
        physical(0xa2d6, "BlueField-2"),
        physical(0xa2dc, "BlueField-3"),
        physical(0xa2df, "BlueField-4"),
    ];

    /// The model with this PCI id.
    pub fn find(vendor_id: u16, device_id: u16) -> Option<&'static Self> {
        let mut all = Self::ALL.iter();
        all.find(|model| (vendor_id, device_id) == (Self::VENDOR_ID, model.device_id))
    }
}
