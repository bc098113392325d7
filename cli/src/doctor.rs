//! `pollux doctor`: why a card will not work or will be slow. It starts no port.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use pollux_ethdev::pci::PciDevice;
use pollux_pmd::diagnosis::{self, Finding, Severity};
use serde_json::{Value, json};

use crate::output::say;
use crate::ports::PortChoice;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    ports: PortChoice,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

struct Examined {
    device: PciDevice,
    model: &'static str,
    backend: Option<&'static str>,
    findings: Vec<Finding>,
    usable: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let simulation = options.ports.simulate()?;
    let machine = diagnosis::machine();
    let examine = |(device, model)| {
        let mut findings = diagnosis::device(&device);
        let usable = findings
            .iter()
            .chain(&machine)
            .all(|it| it.severity != Severity::Error);
        let (backend, note) = usable
            .then(|| diagnosis::backend(&device))
            .flatten()
            .unzip();
        findings.extend(note.flatten());
        Examined {
            device,
            model,
            backend,
            findings,
            usable,
        }
    };
    let cards: Vec<_> = options.ports.cards()?.into_iter().map(examine).collect();
    let usable = cards.iter().filter(|card| card.usable).count();
    if options.json {
        let card = |card: &Examined| {
            json!({
                "pci_address": card.device.address.to_string(),
                "sub_function": card.device.sub_function,
                "model": card.model,
                "backend": card.backend,
                "usable": card.usable,
                "findings": as_json(&card.findings),
            })
        };
        let report = json!({
            "simulated": simulation.is_some(),
            "usable": usable > 0,
            "machine": as_json(&machine),
            "devices": cards.iter().map(card).collect::<Vec<_>>(),
        });
        say!("{report:#}");
    } else {
        print("This machine", &machine);
        for card in &cards {
            let backend = card
                .backend
                .map_or(String::new(), |it| format!(", on {it}"));
            print(
                &format!("{} ({}{backend})", card.device.name(), card.model),
                &card.findings,
            );
        }
        match (cards.len(), &simulation) {
            (0, _) => say!(
                "No ConnectX card is on the PCI bus. `lspci -d 15b3:` should list it; a virtual \
                 machine needs the card or a virtual function passed in. To try Pollux without \
                 one, add --sim ''."
            ),
            (all, Some(_)) => say!("Usable: {usable} of {all} (simulated)."),
            (all, None) => say!("Usable: {usable} of {all}."),
        }
    }
    Ok(if usable > 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn print(subject: &str, findings: &[Finding]) {
    say!(
        "{subject}{}",
        if findings.is_empty() {
            ": nothing is wrong"
        } else {
            ""
        }
    );
    for finding in findings {
        say!("  {}: {}", finding.severity, finding.problem);
        for (index, remedy) in finding.remedies.iter().enumerate() {
            say!(
                "    {} {}",
                if index == 0 { "fix:" } else { "or: " },
                remedy.advice
            );
            if let Some(command) = &remedy.command {
                say!("           {command}");
            }
        }
    }
    say!();
}

fn as_json(findings: &[Finding]) -> Value {
    let finding = |finding: &Finding| {
        let remedies = finding.remedies.iter();
        let remedies = remedies.map(|it| json!({ "advice": it.advice, "command": it.command }));
        json!({
            "cause": finding.cause,
            "severity": finding.severity.to_string(),
            "problem": finding.problem,
            "remedies": remedies.collect::<Vec<_>>(),
        })
    };
    findings.iter().map(finding).collect()
}
