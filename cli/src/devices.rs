//! `pollux devices`: the cards in sysfs. It opens none, so it needs no privilege.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::output::say;
use crate::ports::{Card, PortChoice, table};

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
        "sub_function": device.sub_function,
        "model": model,
        "kernel_driver": device.kernel_driver,
        "numa_node": device.numa_node,
        "verbs_devices": device.verbs_devices,
        "interfaces": device.interfaces.iter().map(interface).collect::<Vec<_>>(),
    })
}
