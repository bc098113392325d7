//! `-a` and `--sim`, which choose ports in the same way in every subcommand.

mod listing;
mod pool;
mod simulation;
mod take_over;

use anyhow::{Result, bail, ensure};
use clap::Args;
use pollux_ethdev::Port;
use pollux_ethdev::pci::PciAddress;
use pollux_pmd::registry;
use pollux_sim::Spec;

use crate::output::tell;
pub use listing::{Card, table};
pub use pool::pool_for;
pub use simulation::Simulation;
pub use take_over::TakeOver;

const SPEC_HELP: &str = "\
Add a simulated port; the Nth is 0000:7f:00.N. Real cards are then hidden.

SPEC is a comma-separated list, which may be empty:
  model=NAME     cx4, cx4lx, cx5 (the default), cx6dx or cx7
  vf=1           a virtual function
  mtu=BYTES      the interface's MTU at start
  net_raw=0      act as without CAP_NET_RAW
  memlock=BYTES  act as under this limit on locked memory
  rx=FILE        receive this capture once, as fast as it is taken; - is standard input
  tx=FILE        write what is sent to this pcap file; - is standard output
  gen=LEN|imix   receive generated UDP frames without end; LEN counts the FCS
  flows=N        spread gen= over N flows
  tap=NAME       cable the port to this TAP interface
  peer=N         cable the port to simulated port N
  delay=SECONDS  hold rx= and gen= until the steering rules have stood this long
  release=FILE   hold rx= and gen= until this file exists
  faults=SEED    inject faults at random, and in the end remove the device
  removal=N      remove the device after N frames, or `never`
  seed=SEED      vary what a card is free to vary
  clock=CYCLES   start the card's clock here
  drift=PPM      make the clock gain or lose this many parts in a million
  clock_step=NS  move the clock this far in each step, not by real time
  min_inline=N   0 or 18, the header bytes that a send descriptor must hold
  sf=1           make the port a sub-function
  ports=N        give the verbs device N ports
  switchdev=1    make the further ports representors
  problem=NAME   stage a fault of set-up for `doctor`, such as vfio or bond
  report=FILE    write the port's true counters here at the end";

#[derive(Args, Clone, Debug, Default)]
pub struct SimulatedPorts {
    /// Add a simulated port, such as gen=64, rx=in.pcap, tx=out.pcap or ''
    #[arg(long = "sim", value_name = "SPEC", long_help = SPEC_HELP)]
    pub specs: Vec<Spec>,
}

#[derive(Args, Clone, Debug, Default)]
pub struct PortChoice {
    /// Use this port: a PCI address, interface or verbs name, then any devargs
    #[arg(short = 'a', long = "allow", value_name = "DEVICE[,DEVARGS]")]
    pub allowed: Vec<String>,

    #[command(flatten)]
    pub simulated: SimulatedPorts,
}

/// The chosen ports, numbered in the order given. They close before their simulated cards go.
pub struct Chosen {
    pub ports: Vec<Port>,
    pub simulation: Option<Simulation>,
}

impl PortChoice {
    /// Brings up the simulated cards, if there are any. Keep the result for as long as they serve.
    pub fn simulate(&self) -> Result<Option<Simulation>> {
        let specs = &self.simulated.specs;
        (!specs.is_empty())
            .then(|| Simulation::start(specs))
            .transpose()
    }

    /// The cards that `-a` names, or else all, each with its product name. None is opened.
    pub fn cards(&self) -> Result<Vec<Card>> {
        let registry = registry();
        let mut cards = registry.try_devices()?;
        let mut chosen = Vec::new();
        for name in self.allowed.iter().flat_map(|name| name.split(',').next()) {
            let found = registry.find(name.trim())?.name();
            let known = cards.iter().any(|(device, _)| device.name() == found);
            ensure!(
                known,
                "{name} is no ConnectX card; `pollux devices` lists those"
            );
            chosen.push(found);
        }
        cards.retain(|(device, _)| chosen.is_empty() || chosen.contains(&device.name()));
        Ok(cards)
    }

    /// With nothing chosen, this lists what there is and fails.
    pub fn open(&self) -> Result<Chosen> {
        self.open_except(&[])
    }

    pub fn open_except(&self, blocked: &[PciAddress]) -> Result<Chosen> {
        let (simulation, registry) = (self.simulate()?, registry());
        let mut names = match &simulation {
            Some(simulation) if self.allowed.is_empty() => simulation.devices()?,
            _ => self.allowed.clone(),
        };
        names.retain(|name| {
            let device = registry.find(name.split(',').next().unwrap_or(name).trim());
            !device.is_ok_and(|it| blocked.contains(&it.address))
        });
        if names.is_empty() {
            tell!("{}", table(&registry.try_devices()?));
            bail!(
                "no port is chosen, and none is taken unasked since its traffic would leave the \
                 kernel; name one with -a DEVICE, or simulate one with --sim SPEC"
            );
        }
        let mut ports: Vec<Port> = Vec::new();
        for name in &names {
            for port in registry.open_all(name)? {
                let name = &port.info().name;
                ensure!(
                    ports.iter().all(|earlier| earlier.info().name != *name),
                    "{name} is chosen twice; keep one -a for it"
                );
                ports.push(port);
            }
        }
        Ok(Chosen { ports, simulation })
    }
}
