//! `-a` and `--sim`, which choose ports in the same way in every subcommand.

use clap::Args;
use pollux_sim::Spec;

const SPEC_HELP: &str = "\
Add a simulated port; the Nth is 0000:7f:00.N. Real cards are then hidden.

SPEC is a comma-separated list, which may be empty:
  model=NAME     cx4, cx4lx, cx5 (the default) or cx6dx
  vf=1           a virtual function
  mtu=BYTES      the interface's MTU at start
  net_raw=0      act as without CAP_NET_RAW
  memlock=BYTES  act as under this limit on locked memory
  rx=FILE        receive this capture once, losing nothing
  tx=FILE        write what is sent to this pcap file
  gen=LEN|imix   receive generated UDP frames without end; LEN counts the FCS
  flows=N        spread gen= over N flows
  tap=NAME       cable the port to this TAP interface
  peer=N         cable the port to simulated port N
  delay=SECONDS  hold rx= and gen= until the steering rules have stood this long
  faults=SEED    inject recoverable faults at random
  seed=SEED      vary what a card is free to vary";

#[derive(Args, Clone, Debug, Default)]
pub struct SimulatedPorts {
    /// Add a simulated port, such as gen=64, rx=in.pcap, tx=out.pcap or ''
    #[arg(long = "sim", value_name = "SPEC", long_help = SPEC_HELP)]
    pub specs: Vec<Spec>,
}
