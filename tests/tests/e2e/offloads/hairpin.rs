//! Frames that turn round in the card.

use pollux_pmd::flow::{Action, Ipv4, Rule, Udp};
use pollux_pmd::{ErrorKind, Pool, PortConfig, Rss, RxConfig};
use pollux_sim::{Loss, Simulator};
use pollux_tests::flows::Flow;
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::rig::Card;
use pollux_tests::setup::Setup;

pub fn to_queue(port: u16, queue: u16) -> Rule {
    Rule::new(Action::Queue(queue))
        .matching(Ipv4::new())
        .matching(Udp::new().destination(port))
}

#[test]
fn a_rules_frames_leave_by_the_linked_port_and_all_others_reach_the_host() {
    let card =
        Card(Simulator::stepped(&["".parse().unwrap(), "min_inline=18".parse().unwrap()]).unwrap());
    let cables = card.0.ports();
    cables.iter().for_each(|it| it.keep(1 << 20));
    let [mut input, output] = [0, 1].map(|it| pollux_pmd::open(cables[it].pci_address()).unwrap());
    input.configure(&PortConfig::new().rx_queues(3)).unwrap();
    input.set_promiscuous(true).unwrap();
    let pool = Pool::builder().build().unwrap();
    let rx = [0, 2].map(|index| input.rx_queue(index, &pool, &RxConfig::new()).unwrap());
    let (hairpin, mut rx) = (input.hairpin_queue(1).unwrap(), rx);
    input.add_flow(&to_queue(53, 1)).unwrap();
    input.start().unwrap();
    let turned = Flow::udp_to(53).frame(STRANGER_MAC);
    let sent = || {
        cables[0].inject(&turned);
        card.0.settle();
        [0, 1].map(|it| cables[it].take_sent())
    };
    assert_eq!(sent().map(|it| it.len()), [0, 0]);
    let link = output.link_hairpin(&hairpin).unwrap();
    assert_eq!(
        input.link_hairpin(&hairpin).unwrap_err().kind(),
        ErrorKind::WrongState
    );
    assert_eq!(sent(), [vec![], vec![turned.clone()]]);
    drop(link);
    let _link = input.link_hairpin(&hairpin).unwrap();
    assert_eq!(sent(), [vec![turned.clone()], vec![]]);

    Flow::assorted(60).for_each(|it| cables[0].inject(&it.frame(STRANGER_MAC)));
    card.0.settle();
    let waiting = rx.each_mut().map(|it| it.pending());
    assert!(
        waiting[0] + waiting[1] == 60 && !waiting.contains(&0),
        "{waiting:?}"
    );
    let mixed = input.set_rss(&Rss::new().table([0, 1])).unwrap_err();
    assert!(mixed.to_string().contains("cannot mix"), "{mixed}");

    (0..2000).for_each(|_| cables[0].inject(&turned));
    card.0.settle();
    let missed = cables[0].counters().lost(Loss::OutOfBuffer);
    assert!(missed > 0 && missed == input.stats().dropped.ring_empty);
    assert_eq!(cables[0].take_sent().len() as u64, 2000 - missed);
}

#[test]
fn a_port_without_hairpins_says_so() {
    for (spec, devargs, cause) in [
        ("model=cx4lx", "", "ConnectX-5"),
        ("", "backend=verbs", "DevX"),
        ("", "hp_buf_log_sz=25", "at most 20"),
    ] {
        Setup::new(spec, devargs).run(|rig| {
            rig.port.stop().unwrap();
            rig.rx.clear();
            let error = rig.port.hairpin_queue(0).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        });
    }
}
