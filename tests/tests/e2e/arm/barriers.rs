//! Traces the built driver under QEMU, and checks that each barrier is between the accesses that it separates.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use pollux_pmd::{Burst, TxConfig, TxOffloads};
use pollux_sim::Area;
use pollux_tests::built::workspace;
use pollux_tests::numbered::frames;
use pollux_tests::process::run;
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;
use procfs::process::{MMapPath, Process};

/// As in `tests/c/qemu_probe/requests.h`.
const PROBE_TRACE: [libc::c_long; 2] = [7011, 1];
const TAIL: usize = 56;
const ARM_REGISTER: usize = 0x20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    /// Of the last word of the CQE at this address.
    Poll(usize),
    ReadCqe(usize),
    /// Of this word of a clock queue's CQE.
    ReadClock(usize),
    WriteRing,
    WriteRecord,
    WriteRegister {
        arms: bool,
    },
    /// Its instruction, and where that is.
    Barrier(u32, usize),
}

struct Trace {
    events: Vec<Event>,
    /// A title vouches for the CQEs behind it.
    is_compressed: bool,
}

fn trace(rig: &mut Rig, call: impl FnOnce(&mut Rig)) -> Trace {
    let mut raw = vec![[0_usize; 2]; 1 << 20];
    let mut header = [0, raw.len(), raw.as_mut_ptr().expose_provenance()];
    // SAFETY: the plugin writes only the header and the events, which outlive the trace.
    let ask = |header: *mut usize| unsafe { libc::syscall(PROBE_TRACE[0], PROBE_TRACE[1], header) };
    ask(header.as_mut_ptr());
    call(rig);
    ask(std::ptr::null_mut());
    assert!(
        (1..raw.len()).contains(&header[0]),
        "scripts/test-arm gives QEMU the plugin"
    );

    let is_device = |path: &MMapPath| matches!(path, MMapPath::Path(it) if it.to_string_lossy().contains("uverbs"));
    let maps = Process::myself()
        .unwrap()
        .maps()
        .unwrap()
        .into_iter()
        .filter(|it| is_device(&it.pathname));
    let registers: Vec<Range<usize>> = maps
        .map(|it| it.address.0 as usize..it.address.1 as usize)
        .collect();
    let areas = rig.card.0.areas();
    let event = |&[what, address]: &[usize; 2]| {
        let area = areas
            .iter()
            .find(|it| it.1.contains(&address))
            .map(|it| it.0);
        Some(match (what, area) {
            (2.., _) => Event::Barrier(what as u32, address),
            (0, Some(Area::Cq { .. })) if address % 64 == TAIL => Event::Poll(address - TAIL),
            (0, Some(Area::Cq { .. })) => Event::ReadCqe(address & !63),
            (0, Some(Area::CollapsedCq)) => Event::ReadClock(address),
            (1, Some(Area::Record)) => Event::WriteRecord,
            (1, Some(_)) => Event::WriteRing,
            (1, None) if registers.iter().any(|it| it.contains(&address)) => Event::WriteRegister {
                arms: address % 4096 == ARM_REGISTER,
            },
            _ => return None,
        })
    };
    let events = raw[..header[0]].iter().filter_map(event).collect();
    Trace {
        events,
        is_compressed: rig.rx[0].info().path.contains("compressed"),
    }
}

/// The first rule that the trace breaks, were some of its barriers gone.
fn broken_rule(trace: &Trace, gone: &BTreeSet<usize>) -> Option<&'static str> {
    let (mut polled, mut vouched, mut clock_word) = (BTreeSet::new(), BTreeSet::new(), None);
    let [mut read, mut written, mut recorded, mut rung, mut armed] = [false; 5];
    for &event in &trace.events {
        let broken = match event {
            Event::Barrier(_, place) if gone.contains(&place) => None,
            Event::Barrier(instruction, _) => {
                // The option's upper bits are its domain: 0 is the outer shareable one, and 3 the system.
                let option = Some(instruction >> 8 & 15)
                    .filter(|it| [0, 3].contains(&(it >> 2)))
                    .unwrap_or(0);
                let (loads, stores, waits) =
                    (option & 1 != 0, option & 2 != 0, instruction & 0x20 == 0);
                if loads {
                    vouched.append(&mut polled);
                    (read, clock_word) = (false, None);
                }
                written &= !stores;
                (recorded, rung) = (recorded && !(stores && waits), rung && !(stores && waits));
                armed &= !(loads && stores && waits);
                None
            }
            Event::Poll(cqe) => {
                polled.insert(cqe);
                None
            }
            Event::ReadCqe(cqe) => {
                read = true;
                let is_vouched = vouched.contains(&cqe)
                    || trace.is_compressed && vouched.range(..cqe).next().is_some();
                (!is_vouched).then_some("a CQE is read with no barrier after its owner")
            }
            Event::ReadClock(word) => clock_word
                .replace(word)
                .filter(|&last| last != word)
                .map(|_| "the clock's words are read in any order"),
            Event::WriteRing => {
                written = true;
                None
            }
            Event::WriteRecord => {
                recorded = true;
                (read || written).then_some("a record may overtake the use of its ring")
            }
            Event::WriteRegister { arms } => {
                (rung, armed) = (true, armed || arms);
                recorded.then_some("a doorbell may overtake its record")
            }
        };
        if broken.is_some() {
            return broken;
        }
    }
    let lingers = rung.then_some("a doorbell may linger in the processor");
    lingers.or(armed.then_some("the last look at a CQ may overtake its arming"))
}

fn traces() -> Vec<Trace> {
    let (mut all, input) = (Vec::new(), frames(0..30, 60));
    for devargs in [
        "",
        "rxq_cqe_comp_en=0",
        "simd=scalar",
        "rxq_cqe_comp_en=0,simd=scalar,txq_mpw_en=0",
        "mprq_en=1,rxqs_min_mprq=1",
        "backend=verbs",
    ] {
        Setup::new("", devargs)
            .rings(64)
            .with(|it| it.port.interrupts = true)
            .run(|rig| {
                let mut burst = Burst::new(32);
                for _ in 0..2 {
                    rig.inject(&input);
                    all.push(trace(rig, |rig| {
                        assert_eq!(rig.rx[0].receive(&mut burst), 30)
                    }));
                    all.push(trace(rig, |rig| assert_eq!(rig.tx[0].send(&mut burst), 30)));
                }
                all.push(trace(rig, |rig| assert!(rig.rx[0].arm().unwrap())));
            });
    }
    Setup::new("", "")
        .with(|it| it.tx = TxConfig::new().low_latency(true))
        .run(|rig| {
            all.push(trace(rig, |rig| _ = rig.tx[0].send_now(&input[0]).unwrap()));
        });
    Setup::new("model=cx6dx", "tx_pp=1000")
        .sending(TxOffloads::SCHEDULE)
        .run(|rig| {
            // The port's thread may have read the clock queue just before.
            let reads_clock =
                |it: &Trace| it.events.iter().any(|it| matches!(it, Event::ReadClock(_)));
            let attempt = |_| {
                std::thread::sleep(Duration::from_millis(1));
                trace(rig, |rig| _ = rig.port.clock().unwrap())
            };
            all.push((0..1000).map(attempt).find(reads_clock).unwrap());
        });
    all
}

/// The line of the driver that asked for each of these barriers.
fn by_source_line(places: BTreeSet<usize>) -> BTreeMap<String, BTreeSet<usize>> {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    let mut lines = BTreeMap::<_, BTreeSet<_>>::new();
    for place in places {
        let offset = place.wrapping_sub((&raw const __ehdr_start).addr());
        let mut command = Command::new("aarch64-linux-gnu-addr2line");
        command
            .arg("-ie")
            .arg(std::env::current_exe().unwrap())
            .arg(format!("{offset:#x}"));
        if let [inner, caller, ..] =
            Vec::from_iter(run(&mut command).succeeded().stdout.lines())[..]
            && inner.contains("memory/barrier.rs")
        {
            lines
                .entry(caller[caller.rfind("pmd/src").unwrap()..].to_owned())
                .or_default()
                .insert(place);
        }
    }
    lines
}

#[test]
#[ignore = "scripts/test-arm runs it"]
fn each_is_in_its_place_and_none_can_be_taken_out() {
    let traces = traces();
    let broken = |gone: &BTreeSet<usize>| traces.iter().find_map(|it| broken_rule(it, gone));
    assert_eq!(broken(&BTreeSet::new()), None);

    let place = |event: &Event| match *event {
        Event::Barrier(_, place) => Some(place),
        _ => None,
    };
    let executed = by_source_line(
        traces
            .iter()
            .flat_map(|it| &it.events)
            .filter_map(place)
            .collect(),
    );
    for (line, places) in &executed {
        println!(
            "without {line}, {}",
            broken(places).unwrap_or_else(|| panic!("no rule needs {line}"))
        );
    }
    let mut search = Command::new("grep");
    search
        .args(["-rnoP", r"barrier::(?!prefetch)\w+\(\)", "pmd/src"])
        .current_dir(workspace());
    let found = run(&mut search).succeeded().stdout;
    let written = BTreeSet::from_iter(found.lines().map(|it| it.split(":barrier").next().unwrap()));
    assert_eq!(
        BTreeSet::from_iter(executed.keys().map(String::as_str)),
        written
    );
}
