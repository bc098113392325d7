//! A function's PCI configuration space.

use super::msix;
use crate::card::caps::Caps;

pub(super) const BAR_BYTES: u64 = 32 << 20;

const COMMAND: usize = 0x04;
const BUS_MASTER: u8 = 1 << 2;
/// The chain of capabilities.
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;
const VENDOR: usize = 0xc0;
const MSIX_ENABLED: u8 = 0x80;
const MSIX_MASKED: u8 = 0x40;

pub(super) struct Config {
    bytes: [u8; 256],
    /// The bits that a write can change.
    writable: [u8; 256],
}

impl Config {
    pub fn new(caps: &Caps) -> Self {
        // 16 or 8 GT/s, on 16 or 8 lanes.
        let speed = if matches!(caps.model, crate::Model::Cx6Dx | crate::Model::Cx7) {
            4
        } else {
            3
        };
        let link = speed | if caps.lanes() > 1 { 16 << 4 } else { 8 << 4 };
        let header = |id: u32, next: usize, rest: u32| rest << 16 | (next as u32) << 8 | id;
        // Each word's place, its value and its writable bits.
        let words = [
            (0x00, u32::from(caps.pci_id) << 16 | 0x15b3, 0),
            // It has capabilities.
            (COMMAND, 0x10 << 16, 0x0546),
            // An Ethernet controller.
            (0x08, 0x0200_0000, 0),
            (0x0c, 0, 0xff),
            // QEMU's proxy knows no 64-bit BAR.
            (0x10, 0, BAR_BYTES.wrapping_neg() as u32),
            (0x2c, 0x0001_15b3, 0),
            (0x34, EXPRESS as u32, 0),
            (0x3c, 0, 0xff),
            (EXPRESS, header(0x10, MSIX, 2), 0),
            // Payloads of up to 512 bytes; they start at 256, and read requests at 4096.
            (EXPRESS + 0x04, 0x8002, 0),
            (EXPRESS + 0x08, 0x5020, 0x7fff),
            (EXPRESS + 0x0c, link, 0),
            (EXPRESS + 0x10, link << 16, 0xcb),
            (EXPRESS + 0x2c, (2 << speed) - 2, 0),
            (
                MSIX,
                header(0x11, VENDOR, msix::VECTORS as u32 - 1),
                u32::from(MSIX_ENABLED | MSIX_MASKED) << 24,
            ),
            (MSIX + 4, msix::TABLE as u32, 0),
            (MSIX + 8, msix::PENDING as u32, 0),
            // The gateway for crash dumps. It has its ticket and its lock, and no address space.
            (VENDOR, header(0x09, 0, 0x18), 0),
            (VENDOR + 0x04, 0, 0xffff),
            (VENDOR + 0x08, 1, 0),
            (VENDOR + 0x0c, 0, u32::MAX),
        ];
        let (mut bytes, mut writable) = ([0; 256], [0; 256]);
        for (at, value, mask) in words {
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
            writable[at..at + 4].copy_from_slice(&mask.to_le_bytes());
        }
        Self { bytes, writable }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        for (byte, held) in bytes.iter_mut().zip(self.bytes.iter().skip(offset)) {
            *byte = *held;
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let places = self.bytes.iter_mut().zip(self.writable).skip(offset);
        for ((held, mask), byte) in places.zip(bytes) {
            *held = *held & !mask | byte & mask;
        }
    }

    pub fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    pub fn may_interrupt(&self) -> bool {
        self.is_bus_master() && self.bytes[MSIX + 3] & (MSIX_ENABLED | MSIX_MASKED) == MSIX_ENABLED
    }
}
