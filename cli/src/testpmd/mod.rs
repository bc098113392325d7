//! `pollux testpmd`: DPDK's testpmd, with its options, commands and statistics.
//!
//! Lines come from `input` or a `script`, and `commands` runs them on the `session`, which is only
//! state: `settings`, and a `test_port` for each port. `life_cycle` starts, supervises and closes the
//! ports, `forwarding` lends their queues to a `lane` for each of the `streams`, where one of the
//! `modes` works on the bursts, and `display` prints what is asked for.

mod commands;
mod display;
mod forwarding;
mod forwarding_stats;
mod input;
mod lane;
mod life_cycle;
mod modes;
mod offloads;
mod options;
mod script;
mod session;
mod settings;
mod streams;
mod test_port;
mod timetable;
mod verbose;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use input::Input;
use life_cycle::{start_ports, supervise, wait_until};
use options::Application;
pub use options::Options;
use script::Script;
use session::Session;

use crate::output::{describe, say, tell};
use crate::watch::Watch;

pub fn run(options: Options) -> Result<ExitCode> {
    let application = options.application()?;
    if let Some(&level) = options.log_level.iter().max() {
        log::set_max_level(level);
    }
    ensure!(
        !(application.tx_first && application.interactive) || application.auto_start,
        "--tx-first does nothing at a prompt; type `start tx_first` there, or add --auto-start"
    );
    if application.watch {
        Watch::require_terminal()?;
    }
    let files = application.scripts.iter();
    let scripts: Vec<_> = files
        .map(|(path, echoes)| Script::read(path, *echoes))
        .collect::<Result<_>>()?;
    let mut session = Session::open(&options, &application)?;
    if !application.disable_device_start {
        let all = session.numbers();
        start_ports(&mut session, &all)?;
    }
    let mut all_ran = true;
    for script in scripts {
        all_ran &= script.run(&mut session, commands::run);
    }
    // As at a prompt, a piped command that fails leaves the exit status alone. It keeps old captures.
    let mut all_typed_ran = true;
    let outcome = if session.is_over() {
        Ok(())
    } else if application.interactive {
        converse(&mut session, &application).map(|ran| all_typed_ran = ran)
    } else {
        forward_unattended(&mut session, &application)
    };
    let closed = life_cycle::close(session, !all_ran || !all_typed_ran || outcome.is_err());
    outcome.and(closed)?;
    Ok(ExitCode::from(u8::from(!all_ran)))
}

/// Says whether every command ran well.
fn converse(session: &mut Session, options: &Application) -> Result<bool> {
    if options.auto_start && !session.is_forwarding() {
        say!("Start automatic packet forwarding");
        forwarding::start(session, options.tx_first.into())?;
    }
    let mut input = Input::prompt()?;
    let (mut was_forwarding, mut has_read, mut all_ran) = (false, false, true);
    while !session.is_over() {
        if options.watch && session.is_forwarding() && !was_forwarding {
            life_cycle::watch(session, |_| false)?;
        }
        was_forwarding = session.is_forwarding();
        let Some(line) = input.next_line(|| supervise(session)) else {
            break;
        };
        has_read = true;
        if supervise(session)
            && let Err(error) = commands::run(session, &line)
        {
            tell!("{}", describe(&error));
            all_ran = false;
        }
    }
    // A pipe that has given no command only keeps the prompt open, as under a supervisor.
    ensure!(
        !(session.is_interrupted() && has_read && input.is_script()),
        "the commands on standard input were cut short by a signal"
    );
    Ok(all_ran)
}

fn forward_unattended(session: &mut Session, options: &Application) -> Result<()> {
    if !session.is_forwarding() {
        say!("No commandline core given, start packet forwarding");
        forwarding::start(session, options.tx_first.into())?;
    }
    let (began, reads_files) = (Instant::now(), session.reads_files());
    let is_done = |session: &Session| {
        let timed_out = options
            .duration
            .is_some_and(|limit| began.elapsed() >= limit);
        timed_out || session.files_are_read() || !session.is_forwarding()
    };
    let period = options.stats_period.filter(|period| !period.is_zero());
    if options.watch {
        return life_cycle::watch(session, is_done);
    }
    let enter = (period.is_none() && options.duration.is_none() && !reads_files).then(|| {
        say!("Press enter to exit");
        input::await_enter()
    });
    let mut next_report = Duration::ZERO;
    wait_until(session, |session| {
        if let Some(period) = period.filter(|_| began.elapsed() >= next_report) {
            next_report = began.elapsed().saturating_add(period);
            display::stats::periodic(session);
        }
        is_done(session) || enter.as_ref().is_some_and(|reader| reader.is_finished())
    });
    Ok(())
}
