//! The table of cards.

use pollux_ethdev::pci::PciDevice;

use crate::output;

/// A device and its product name.
pub type Card = (PciDevice, &'static str);

pub fn table(cards: &[Card]) -> String {
    if cards.is_empty() {
        return "No ConnectX card found. `pollux doctor` looks further; --sim '' simulates one."
            .into();
    }
    let row = |(device, model): &Card| {
        let of_interfaces = |file| {
            let read = |name| device.attribute(format!("net/{name}/{file}"));
            list(device.interfaces.iter().filter_map(read))
        };
        [
            device.name(),
            model.to_string(),
            list(&device.interfaces),
            list(&device.verbs_devices),
            of_interfaces("address"),
            of_interfaces("operstate"),
            list(device.numa_node),
            list(&device.kernel_driver),
        ]
    };
    let heading = [
        "PCI ADDRESS",
        "MODEL",
        "INTERFACE",
        "VERBS",
        "MAC",
        "LINK",
        "NUMA",
        "DRIVER",
    ];
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(cards.iter().map(row))
        .collect();
    output::table(&rows)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        "-".into()
    } else {
        items.join(",")
    }
}
