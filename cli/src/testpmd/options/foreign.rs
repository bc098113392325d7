//! DPDK's options that have no counterpart here. Those that cannot change what happens to frames
//! are accepted, so that old command lines run. The others are refused, with the reason.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::output::tell;

/// A reason, and the options that it covers. `=` marks one that takes a value, and `?` one that
/// may. After either come the values, between `|`, that ask for nothing and so are never refused.
type Table = &'static [(&'static str, &'static str)];

const EAL_IGNORED: Table = &[
    (
        "Pollux finds its own memory, on huge pages if there are any",
        "m= n= r= memory-size= memory-channels= memory-ranks= socket-mem= socket-limit= numa-mem= \
         numa-limit= huge-dir= no-huge huge-unlink? huge-worker-stack? legacy-mem \
         single-file-segments match-allocations iova-mode= base-virtaddr= mbuf-pool-ops-name=",
    ),
    (
        "Pollux is one process, and shares no files",
        "file-prefix= in-memory no-shconf telemetry no-telemetry",
    ),
    ("the driver is built in", "d= driver-path="),
    ("`pollux --version` prints the version", "v version"),
    ("time comes from the kernel", "no-hpet vmware-tsc-map"),
    (
        "a ConnectX card stays with its kernel driver",
        "create-uio-dev vfio-intr= vfio-vf-token=",
    ),
    (
        "the log goes to standard error, as plain lines",
        "syslog? log-color? log-timestamp?",
    ),
    ("nothing is traced", "trace-dir= trace-bufsz= trace-mode="),
];

const EAL_REFUSED: Table = &[
    (ONE_PROCESS, "proc-type=primary|auto"),
    (
        "every port is a ConnectX card; name one with -a, or use --sim, which reads and writes \
         captures too",
        "vdev= no-pci",
    ),
    (
        "there are no services to run; leave their cores out of -l",
        "s= S= service-coremask= service-corelist=",
    ),
    ("there are no trace points; use --log-level", "trace="),
];

const APPLICATION_IGNORED: Table = &[
    (
        "each port's pool is sized for its rings, and both lie beside its card",
        "total-num-mbufs= mbcache= mp-alloc= mp-anon no-iova-contig numa no-numa socket-num= \
         port-numa-config= ring-numa-config= mlockall no-mlockall",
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
        "links and cards are always watched, and their events printed",
        "no-lsc-interrupt no-rmv-interrupt print-event= mask-event=",
    ),
    (
        "there is no noisy mode",
        "noisy-forward-mode= noisy-tx-sw-buffer-size= noisy-tx-sw-buffer-flushtime= \
         noisy-lkup-memory= noisy-lkup-num-writes= noisy-lkup-num-reads= \
         noisy-lkup-num-reads-writes=",
    ),
];

const APPLICATION_REFUSED: Table = &[
    (ONE_PROCESS, "num-procs=1 proc-id=0"),
    (
        "--hairpinq and --hairpin-mode say where hairpins lead",
        "hairpin-map=",
    ),
    (
        "the driver strips and filters one VLAN tag only",
        "enable-hw-vlan-extend enable-hw-qinq-strip",
    ),
    (
        "a port has one pool, and --rxpkts splits frames by length alone",
        "rxoffs= rxhdrs= multi-rx-mempool",
    ),
    (
        "the speed belongs to the kernel's interface; set it with `ethtool -s`",
        "eth-link-speed=0",
    ),
    ("a card that comes back is not opened again", "hot-plug"),
    ("flowgen builds each frame anew", "flowgen-clones=0"),
    (
        "csum mode knows Geneve on port 6081 only, and no VXLAN-GPE",
        "geneve-parsed-port=6081 vxlan-gpe-port=",
    ),
    (
        "this is not measured; --stats-period, --watch and --record-core-cycles show what is",
        "latencystats= bitrate-stats= record-burst-stats",
    ),
];

const ONE_PROCESS: &str = "Pollux is one process, which cannot join another's ports";

/// The notices for the ignored options that were given before `--`, or else after it.
pub struct Foreign<const BEFORE: bool>(Vec<String>);

impl<const BEFORE: bool> Foreign<BEFORE> {
    const IGNORED: Table = if BEFORE {
        EAL_IGNORED
    } else {
        APPLICATION_IGNORED
    };
    const REFUSED: Table = if BEFORE {
        EAL_REFUSED
    } else {
        APPLICATION_REFUSED
    };

    pub fn announce(&self) {
        for notice in &self.0 {
            tell!("pollux: notice: {notice}");
        }
    }
}

/// One option of a table.
struct Entry {
    name: &'static str,
    /// What follows the name.
    syntax: &'static str,
    reason: &'static str,
}

fn entries(table: Table) -> impl Iterator<Item = Entry> {
    table.iter().flat_map(|&(reason, options)| {
        options.split_whitespace().map(move |option| {
            let (name, syntax) = option.split_at(option.find(['=', '?']).unwrap_or(option.len()));
            Entry {
                name,
                syntax,
                reason,
            }
        })
    })
}

impl Entry {
    fn argument(self) -> Arg {
        let argument = Arg::new(self.name).hide(true).action(ArgAction::Append);
        let argument = match self.name.parse::<char>() {
            Ok(letter) => argument.short(letter),
            Err(_) => argument.long(self.name),
        };
        match self.syntax.chars().next() {
            Some('=') => argument,
            Some(_) => argument.num_args(0..=1).default_missing_value(""),
            None => argument.num_args(0).default_missing_value(""),
        }
    }

    /// Whether it was given, and asks for something.
    fn is_in(&self, matches: &ArgMatches) -> bool {
        let harmless = self.syntax.get(1..).unwrap_or("");
        let mut values = matches.get_many::<String>(self.name).into_iter().flatten();
        values.any(|value| {
            let mut harmless = harmless.split_terminator('|');
            !harmless.any(|it| it.eq_ignore_ascii_case(value))
        })
    }

    fn verdict(&self, verdict: &str) -> String {
        let dashes = if self.name.len() > 1 { "--" } else { "-" };
        format!("{dashes}{} is {verdict}: {}", self.name, self.reason)
    }
}

impl<const BEFORE: bool> FromArgMatches for Foreign<BEFORE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        if let Some(refused) = entries(Self::REFUSED).find(|it| it.is_in(matches)) {
            let message = refused.verdict("not supported");
            return Err(Error::raw(ErrorKind::UnknownArgument, message));
        }
        let ignored = entries(Self::IGNORED).filter(|it| it.is_in(matches));
        Ok(Self(ignored.map(|it| it.verdict("ignored")).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl<const BEFORE: bool> Args for Foreign<BEFORE> {
    fn augment_args(command: Command) -> Command {
        let all = entries(Self::IGNORED).chain(entries(Self::REFUSED));
        command.args(all.map(Entry::argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
