//! `pollux selftest`: tries each burst routine and offload on a card, and reports.

mod checks;
mod engines;
mod exchange;
mod frames;
mod judge;
mod report;
mod rig;
mod traffic;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use checks::Check;
use clap::Args;
use pollux_ethdev::{Error, ErrorKind, Port};
use report::{Outcome, Verdict};
use rig::{Rig, Target};

use crate::interrupt::Interrupt;
use crate::logging::Hold;
use crate::output::{describe, say, tell};
use crate::ports::{Chosen, PortChoice, Simulation};

#[derive(Args)]
#[command(
    after_help = "One port is tested through the card's loopback, and two through a cable between them."
)]
pub struct Options {
    #[command(flatten)]
    ports: PortChoice,

    /// Test each chosen port through its own loopback, with no cable
    #[arg(long)]
    loopback: bool,

    /// Run only the checks that have this in their names
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,

    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let checks = chosen_checks(options.only.as_deref())?;
    let interrupt = Interrupt::catch()?;
    let Chosen { simulation, ports } = options.ports.open()?;
    let (heading, mut json) = report::setting(&ports, simulation.is_some());
    let targets: Vec<_> = ports.iter().map(|it| target(it, &options.ports)).collect();
    let paths: Vec<_> = match &targets[..] {
        [one, other] if !options.loopback => vec![(one, other), (other, one)],
        all => all.iter().map(|port| (port, port)).collect(),
    };
    ensure!(
        targets.len() <= 2 || options.loopback,
        "a cable has two ends; choose two ports, or add --loopback"
    );
    // Each line comes at once, so that a check that hangs the machine is known.
    let print = |text: &str| {
        if options.json {
            tell!("{text}")
        } else {
            say!("{text}")
        }
    };
    print(&heading);
    // These stay open to the end. Closing the last user of an interface that was down would take
    // it down again, and the link would have to come up anew for each check.
    for port in &ports {
        if !rig::link_comes_up(port, || interrupt.happened())? {
            print(&format!("The link of {} is down.", port.info().name));
        }
    }

    let mut outcomes = Vec::new();
    for (from, to) in paths {
        let way = match from.name == to.name {
            true => "through its loopback".into(),
            false => format!("by cable to {}", to.name),
        };
        print(&format!("\n{} {way}:", from.name));
        for check in checks.iter().take_while(|_| !interrupt.happened()) {
            let outcome = attempt(check, from, to, simulation.as_ref());
            print(&outcome.line());
            let advice = advice(&outcome);
            outcomes.push(outcome);
            if let Some(advice) = advice {
                print(&format!("The other checks need this one.{advice}"));
                break;
            }
        }
    }
    let [passed, failed, absent] = report::counts(&outcomes);
    let succeeded = passed > 0 && failed == 0 && !interrupt.happened();
    let word = if succeeded { "PASSED" } else { "FAILED" };
    let cut_short = if interrupt.happened() {
        "; interrupted"
    } else {
        ""
    };
    print(&format!(
        "\n{word}: {passed} passed, {failed} failed, {absent} not applicable{cut_short}"
    ));
    if options.json {
        json["passed"] = succeeded.into();
        json["checks"] = outcomes.iter().map(Outcome::json).collect();
        say!("{json:#}");
    }
    drop(ports);
    if let Some(simulation) = simulation {
        simulation.finish(!succeeded, &interrupt)?;
    }
    Ok(ExitCode::from(u8::from(!succeeded)))
}

/// What to try, if a check has failed so that no other could pass.
fn advice(outcome: &Outcome) -> Option<String> {
    let failed = matches!(outcome.verdict, Verdict::Failed(_));
    let path = match outcome.from == outcome.to {
        true => "Try a cable between two ports.",
        false => "Is there a cable? --loopback needs none.",
    };
    (failed && outcome.check == checks::FIRST).then(|| match outcome.paths {
        None => String::new(),
        Some(_) => format!(" {path}"),
    })
}

fn chosen_checks(only: Option<&str>) -> Result<Vec<Check>> {
    let (mut checks, wanted) = (checks::all(), only.unwrap_or("").to_lowercase());
    let names: Vec<_> = checks.iter().map(|check| check.name.clone()).collect();
    checks.retain(|check| check.name.to_lowercase().contains(&wanted));
    ensure!(
        !checks.is_empty(),
        "no check has `{wanted}` in its name; they are: {}",
        names.join(", ")
    );
    Ok(checks)
}

fn target(port: &Port, choice: &PortChoice) -> Target {
    let (info, registry) = (port.info(), pollux_pmd::registry());
    let is_this = |name: &str| {
        registry
            .find(name.trim())
            .is_ok_and(|it| it.interfaces.contains(&info.interface))
    };
    let mut given = choice.allowed.iter().filter_map(|it| it.split_once(','));
    Target {
        name: info.name.clone(),
        interface: info.interface.clone(),
        devargs: given.find(|it| is_this(it.0)).map_or("", |it| it.1).into(),
    }
}

fn attempt(check: &Check, from: &Target, to: &Target, simulation: Option<&Simulation>) -> Outcome {
    let cards = simulation.map(|simulation| &simulation.cards);
    let breaches = || cards.map(|cards| cards.breaches()).unwrap_or_default();
    let (log, earlier_breaches, mut paths) = (Hold::begin(), breaches().len(), None);
    let mut verdict = match Rig::new(check, from, to) {
        Ok(mut rig) => {
            paths = Some([rig.rx[0].info().path, rig.tx.info().path]);
            // A simulated card is stepped from here too, so a busy machine cannot time a check out.
            let meanwhile = || _ = cards.map(|cards| cards.step());
            let outcome = match check.engine {
                Some(engine) => engines::check(engine, &mut rig, &meanwhile),
                None => exchange::run(check, &mut rig, meanwhile),
            };
            match outcome {
                Ok(frames) => Verdict::Passed { frames },
                Err(error) => {
                    // The failure's cause may be a completion that has not been read yet.
                    rig.tx.reclaim();
                    let lack = check.engine.and(absence(&error));
                    lack.map_or_else(|| Verdict::Failed(describe(&error)), Verdict::Absent)
                }
            }
        }
        Err(error) => match absence(&error).filter(|_| check.name != checks::FIRST) {
            Some(reason) => Verdict::Absent(reason),
            None => Verdict::Failed(describe(&error)),
        },
    };
    if breaches().len() > earlier_breaches && !matches!(verdict, Verdict::Failed(_)) {
        verdict = Verdict::Failed("the driver broke a rule of the card".into());
    }
    Outcome {
        check: check.name.clone(),
        from: from.name.clone(),
        to: to.name.clone(),
        verdict,
        paths,
        log: log.take(),
    }
}

/// What the card lacks, if the driver declined. It is a failure if the system refuses what the
/// driver thought it had.
fn absence(error: &anyhow::Error) -> Option<String> {
    let (kind, text) = (error.downcast_ref::<Error>()?.kind(), error.to_string());
    let declined = kind == ErrorKind::Unsupported && !text.contains("(os error");
    // The remedy that follows is about settings that the user did not make.
    let cause = text.split(';').next()?;
    declined.then(|| cause.into())
}
