//! Random control calls, with probes after each. `POLLUX_SEEDS=FIRST..END` chooses other seeds than
//! the first five.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use pollux_tests::flows::{self, Flow};
use pollux_tests::frames;

use super::script::{CHECKSUMS, HASH_ALL, HASH_IP, Script, hex};
use super::{MODELS, assert_agree, follow, vlans_need_a_restart};

const CALLS: usize = 50;
const OWN: [[u8; 6]; 2] = [[2, 0, 0, 0, 0, 0x11], [2, 0, 0, 0, 0, 0x12]];
const ADDED: [[u8; 6]; 3] = [
    [2, 0, 0, 0, 0, 0x21],
    [2, 0, 0, 0, 0, 0x22],
    [1, 0, 0x5e, 0, 0, 9],
];
const GROUPS: [[u8; 6]; 3] = [
    [1, 0, 0x5e, 0, 0, 7],
    [1, 0x80, 0xc2, 0, 0, 2],
    [0x33, 0x33, 0, 0, 0, 1],
];
const OTHERS: [[u8; 6]; 2] = [[2, 0, 0x7f, 0, 0, 0], [0xff; 6]];
const VLANS: [u16; 3] = [5, 6, 4094];
/// No frame matches two of them.
const PATTERNS: [&str; 3] = [
    "eth/ipv4/udp:00000035:0000ffff",
    "eth/ipv6/tcp",
    "eth/ipv4/tcp",
];

/// A script being written, and as much of the port's state as keeps its calls legal.
struct History {
    script: Script,
    random: Rng,
    is_vf: bool,
    started: bool,
    isolated: bool,
    sending: bool,
    rx_queues: u8,
    hashes: bool,
    /// The patterns that have a rule.
    rules: BTreeSet<&'static str>,
}

impl History {
    fn write(seed: u64, model: &str) -> Script {
        let mut history = Self {
            script: Script::default(),
            random: Rng::with_seed(seed),
            is_vf: model == "vf=1",
            started: false,
            isolated: false,
            sending: false,
            rx_queues: 0,
            hashes: false,
            rules: BTreeSet::new(),
        };
        for step in 0..CALLS {
            let call = match step {
                0 => history.configure(),
                _ => history.call(),
            };
            let title = call.replace(';', ",");
            history.script.then(format!("# {step}: {title}; {call}"));
            history.probe();
        }
        history.script
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.random.choice(choices).unwrap()
    }

    fn call(&mut self) -> String {
        let on = self.random.u8(..2);
        match self.random.u8(..20) {
            0..8 if !self.started => self.start(),
            0 => self.stop(),
            1 => self.configure(),
            2 | 3 => self.rule(),
            4 => {
                self.sending = on == 1;
                format!("queue tx=0 on={on}")
            }
            // Stock has no RSS calls while it is isolated.
            5 if self.hashes && !self.isolated => self.rehash(),
            5..=7 => format!("vlan strip={on}"),
            // Stock does not widen what an isolated VF sees.
            8..=11 if self.is_vf && self.isolated => "promiscuous on=0".into(),
            8 | 9 => format!("promiscuous on={}", u8::from(self.random.u8(..4) == 0)),
            10 | 11 => format!("all_multicast on={on}"),
            12..=14 => self.vlan(on),
            15..=17 => self.address(),
            18 => format!("mtu bytes={}", self.pick(&[576, 1000, 1500, 2000])),
            _ if self.started => "reset".into(),
            _ => {
                self.isolated = self.random.u8(..3) == 0;
                format!("isolate on={}", u8::from(self.isolated))
            }
        }
    }

    fn start(&mut self) -> String {
        (self.started, self.sending) = (true, true);
        "start".into()
    }

    fn stop(&mut self) -> String {
        self.started = false;
        self.rules.clear();
        "stop".into()
    }

    fn configure(&mut self) -> String {
        self.stop();
        self.rx_queues = self.random.u8(1..=5);
        self.hashes = self.rx_queues > 1 && self.random.u8(..4) > 0;
        let hashing = match self.hashes {
            true => format!("|RSS_HASH hash={}", self.pick(&[HASH_IP, HASH_ALL])),
            false => String::new(),
        };
        let (queues, more) = (self.rx_queues, self.pick(&["", "|VLAN_STRIP", "|SCATTER"]));
        let mtu = self.pick(&[1000, 1500]);
        format!("configure mtu={mtu} rxq={queues} rx={CHECKSUMS}|VLAN_FILTER{more}{hashing}")
    }

    fn rehash(&mut self) -> String {
        if self.random.bool() {
            let queues = [(); 4].map(|()| self.random.u8(..self.rx_queues));
            return format!("table queues={}; table", hex(&queues));
        }
        let key = hex(&[(); 40].map(|()| self.random.u8(..)));
        let types = self.pick(&[HASH_IP, HASH_ALL]);
        // Stock puts them to use only at the next start.
        let (stop, start) = (self.stop(), self.start());
        format!("hashing key={key} hash={types}; hashing; {stop}; {start}")
    }

    fn vlan(&mut self, on: u8) -> String {
        let call = format!("vlan id={} on={on}", self.pick(&VLANS));
        match self.started && vlans_need_a_restart() {
            true => format!("{call}; {}; {}", self.stop(), self.start()),
            false => call,
        }
    }

    fn address(&mut self) -> String {
        match self.random.u8(..5) {
            0 => format!("address own={}", hex(&self.pick(&OWN))),
            1 | 2 => format!("address add={}", hex(&self.pick(&ADDED))),
            3 => format!("address remove={}", hex(&self.pick(&ADDED))),
            _ => {
                let groups = GROUPS.into_iter().filter(|_| self.random.bool());
                let groups: Vec<_> = groups.flatten().collect();
                format!("address multicast={}", hex(&groups))
            }
        }
    }

    fn rule(&mut self) -> String {
        let pattern = self.pick(&PATTERNS);
        if !self.rules.insert(pattern) {
            self.rules.clear();
            return "flush".into();
        }
        let [a, b] = [(); 2].map(|()| self.random.u8(..self.rx_queues));
        let actions = match self.random.u8(..4) {
            0 => "drop=1".into(),
            1 => format!("queue={a} mark={}", self.random.u8(..)),
            2 if self.hashes => format!("rss={a}{b} hash={HASH_ALL}"),
            _ => format!("queue={a}"),
        };
        let priority = self.random.u8(..3);
        format!("rule pattern={pattern} priority={priority} {actions}")
    }

    /// A frame to each address in each VLAN and in none, and a few long ones.
    fn probe(&mut self) {
        let kinds: Vec<_> = Flow::assorted(12).chain([Flow::udp_to(53)]).collect();
        let mut probes = Vec::new();
        for to in [&OWN[..], &ADDED, &GROUPS, &OTHERS].concat() {
            for vlan in VLANS.map(Some).into_iter().chain([None]) {
                let frame = match kinds.get(self.random.usize(..=kinds.len())) {
                    Some(flow) => flow.frame(to),
                    None => flows::not_ip(to),
                };
                probes.push(vlan.map_or(frame.clone(), |id| flows::tagged(&frame, id)));
            }
        }
        let long = |length: usize| frames::udp([0xff; 6], 1, &vec![7; length - 42]);
        probes.extend([1014, 1100, 1514, 1900].map(long));
        if self.started {
            self.script.receive(&probes);
        } else if !self.is_vf {
            // On a stopped VF, stock leaves the port's addresses with the interface.
            for frame in &probes {
                self.script.then(format!("inject frame={}", hex(frame)));
            }
            self.script.then("kernel");
        }
        if self.started && self.sending {
            self.script.send(&probes[..3], "");
        }
    }
}

fn seeds() -> Range<u64> {
    let text = std::env::var("POLLUX_SEEDS").unwrap_or("0..5".into());
    let range = text.split_once("..").and_then(|(first, end)| {
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    });
    range.expect("POLLUX_SEEDS should read like 0..1000")
}

#[test]
fn random_control_calls_have_the_same_effects() {
    for seed in seeds() {
        let model = MODELS[seed as usize % MODELS.len()];
        let script = History::write(seed, model);
        // Stock miscounts the bytes of legacy multi-packet sends.
        let stock = follow(&script, model, "rx_vec_en=0,txq_mpw_en=0", false);
        let ours = follow(&script, model, "", true);
        assert_agree(&stock, &ours, &format!("POLLUX_SEEDS={seed}..{}", seed + 1));
        ours.shows(&["sent"]);
    }
}
