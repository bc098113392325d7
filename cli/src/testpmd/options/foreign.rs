//! DPDK's options that change nothing here. They are accepted, so that old command lines run.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::output::tell;

/// A reason, and the options that it covers. `=` marks one that takes a value.
type Table = &'static [(&'static str, &'static str)];

const EAL: Table = &[
    (
        "Pollux finds its own memory, on huge pages if there are any",
        "m= n= r= socket-mem= socket-limit= huge-dir= no-huge huge-unlink legacy-mem \
         single-file-segments match-allocations iova-mode= base-virtaddr=",
    ),
    (
        "Pollux is one process, and shares no files",
        "file-prefix= proc-type= in-memory no-shconf telemetry no-telemetry",
    ),
    ("the driver is built in", "d= v no-hpet"),
    ("only the ports named with -a are used", "b= block="),
    ("choose cores with -l or -c", "lcores="),
];

const APPLICATION: Table = &[
    (
        "each port's pool is sized for its rings, and lies beside its card",
        "total-num-mbufs= mbcache= mp-alloc= numa no-numa socket-num= mlockall no-mlockall",
    ),
    (
        "the driver chooses when to refill and to free",
        "rxfreet= txfreet= txrst= rxpt= rxht= rxwt= txpt= txht= txwt=",
    ),
    (
        "the card always drops when a ring is empty",
        "enable-drop-en",
    ),
    (
        "links and cards are always watched",
        "no-lsc-interrupt no-rmv-interrupt",
    ),
];

/// The ignored options that were given before `--`, or else after it.
pub struct Ignored<const BEFORE: bool>(Vec<String>);

impl<const BEFORE: bool> Ignored<BEFORE> {
    pub fn announce(&self) {
        for notice in &self.0 {
            tell!("pollux: notice: {notice}");
        }
    }

    fn all() -> impl Iterator<Item = (Arg, &'static str)> {
        let table = if BEFORE { EAL } else { APPLICATION };
        table.iter().flat_map(|&(reason, names)| {
            let names = names.split_whitespace();
            names.map(move |name| (argument(name), reason))
        })
    }
}

fn argument(entry: &'static str) -> Arg {
    let name = entry.trim_end_matches('=');
    let argument = Arg::new(name).hide(true).action(ArgAction::Append);
    let argument = match name.parse::<char>() {
        Ok(letter) => argument.short(letter),
        Err(_) => argument.long(name),
    };
    if name == entry {
        argument.num_args(0).default_missing_value("")
    } else {
        argument
    }
}

impl<const BEFORE: bool> FromArgMatches for Ignored<BEFORE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = Self::all().filter(|(it, _)| matches.contains_id(it.get_id().as_str()));
        let notices = given.map(|(it, reason)| {
            let dashes = if it.get_long().is_some() { "--" } else { "-" };
            format!("{dashes}{} is ignored: {reason}", it.get_id())
        });
        Ok(Self(notices.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl<const BEFORE: bool> Args for Ignored<BEFORE> {
    fn augment_args(command: Command) -> Command {
        command.args(Self::all().map(|(argument, _)| argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
