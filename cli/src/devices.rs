//! `pollux devices`: the cards in sysfs. It opens none, so it needs no privilege.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pollux_ethdev::pci::PciDevice;
use serde_json::{Value, json};

use crate::output::{self, say};
use crate::ports::PortChoice;

/// A device and its product name.
type Card = (PciDevice, &'static str);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    ports: PortChoice,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let simulation = options.ports.simulate()?;
    let cards = options.ports.cards()?;
    if options.json {
        let devices: Vec<_> = cards.iter().map(describe).collect();
        say!(
            "{:#}",
            json!({ "simulated": simulation.is_some(), "devices": devices })
        );
    } else {
        say!("{}", table(&cards));
        if simulation.is_some() {
            say!("These cards are simulated.");
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn describe((device, model): &Card) -> Value {
    let interface = |name: &String| {
        let attribute = |file| device.attribute(format!("net/{name}/{file}"));
        let number = |file| attribute(file).and_then(|text| text.parse::<u32>().ok());
        json!({
            "name": name,
            "mac_address": attribute("address"),
            "mtu": number("mtu"),
            "link_up": attribute("operstate").map(|state| state == "up"),
            "speed_mbps": number("speed"),
        })
    };
    json!({
        "pci_address": device.address.to_string(),
        "model": model,
        "kernel_driver": device.kernel_driver,
        "numa_node": device.numa_node,
        "verbs_devices": device.verbs_devices,
        "interfaces": device.interfaces.iter().map(interface).collect::<Vec<_>>(),
    })
}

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
            device.address.to_string(),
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
