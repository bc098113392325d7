//! Settings of the card that may give it more speed. Neither is a fault.

use std::fs;

use pollux_ethdev::pci::PciDevice;

use super::{Finding, Severity};

const ADVISED_READ_REQUEST: u32 = 1024;

/// The setting lies in the card's flash, which only the vendor's tools read.
pub(super) fn cqe_compression(device: &PciDevice) -> Option<Finding> {
    let problem = "small frames are received fastest with aggressive CQE compression, a firmware \
                   setting that cannot be read from here";
    let command = format!("sudo mlxconfig -d {} set CQE_COMPRESSION=1", device.address);
    let finding = Finding::new(Severity::Note, "cqe-compression", problem);
    Some(finding.run("set it, and reboot", command))
}

pub(super) fn read_request(device: &PciDevice) -> Option<Finding> {
    let config = fs::read(device.path.join("config")).unwrap_or_default();
    let now = match max_read_request(&config) {
        Some(ADVISED_READ_REQUEST..) => return None,
        Some(bytes) => format!("the card's is {bytes}"),
        None => "the card's cannot be read without privilege".into(),
    };
    let problem = format!(
        "some machines are faster with a PCIe maximum read request of {ADVISED_READ_REQUEST} \
         bytes, and {now}"
    );
    let command = format!("sudo setpci -s {} CAP_EXP+8.w=3000:7000", device.address);
    let finding = Finding::new(Severity::Note, "read-request", problem);
    Some(finding.run("try it, until the next boot", command))
}

/// From Device Control in the PCI Express capability. An ordinary user gets only the first 64
/// bytes of the configuration space, which end before any capability.
fn max_read_request(config: &[u8]) -> Option<u32> {
    const FIRST_CAPABILITY: usize = 0x34;
    const EXPRESS: u8 = 0x10;
    const MOST_CAPABILITIES: usize = 48;
    let follow = |at: usize| Some(usize::from(config.get(at)? & !3)).filter(|&next| next != 0);
    let express = std::iter::successors(follow(FIRST_CAPABILITY), |at| follow(at + 1))
        .take(MOST_CAPABILITIES)
        .find(|&at| config.get(at) == Some(&EXPRESS))?;
    Some(128 << (config.get(express + 9)? >> 4 & 7))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_read_request_is_found_along_the_list_of_capabilities() {
        let mut config = [0; 256];
        config[0x34] = 0x40;
        config[0x40..0x42].copy_from_slice(&[0x01, 0x60]);
        config[0x60] = 0x10;
        config[0x68..0x6a].copy_from_slice(&0x2936_u16.to_le_bytes());
        assert_eq!(max_read_request(&config), Some(512));
        assert_eq!(max_read_request(&config[..64]), None);
        config[0x41] = 0x40;
        assert_eq!(max_read_request(&config), None, "a list that loops");
    }
}
