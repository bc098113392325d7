//! Queues and ports in an event loop: tokio's, or one over their descriptors.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use pollux_pmd::{AsyncRxQueue, Burst, ErrorKind, PortConfig};
use pollux_sim::Fault;
use pollux_tests::frames;
use pollux_tests::rig::Rig;
use tokio::task::yield_now;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

fn is_readable(source: impl AsFd) -> bool {
    let mut asked = libc::pollfd {
        fd: source.as_fd().as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the call is given one entry, and told so.
    unsafe { libc::poll(&mut asked, 1, 0) == 1 }
}

#[tokio::test]
async fn a_task_is_woken_for_every_frame_however_often_it_is_cancelled_and_for_a_removal() {
    let mut rig = Rig::started("", &PortConfig::new().interrupts(true));
    let mut queue = AsyncRxQueue::new(rig.rx.remove(0)).unwrap();
    let mut burst = Burst::new(1);
    for round in 0..300 {
        let frame = frames::udp(rig.mac(), round, &[0; 32]);
        let arrive = async || {
            yield_now().await;
            rig.card.cable().inject(&frame);
            rig.card.0.settle();
        };
        // In these rounds the interrupt comes for a call that is then dropped.
        let cancels = round % 3 == 0;
        if cancels {
            tokio::select! {
                biased;
                early = queue.receive(&mut burst) => panic!("{early:?}"),
                () = arrive() => {}
            }
        }
        let receive = timeout(PATIENCE, queue.receive(&mut burst));
        let (count, ()) = tokio::join!(receive, async {
            if !cancels {
                arrive().await
            }
        });
        assert_eq!(count.unwrap(), Ok(1));
        assert_eq!(queue.receive(&mut burst).await, Ok(0), "a full burst");
        assert_eq!(burst.pop().unwrap().data(), frame);
    }
    let remove = async {
        yield_now().await;
        rig.card.cable().fault(Fault::Removal);
    };
    let (outcome, ()) = tokio::join!(timeout(PATIENCE, queue.receive(&mut burst)), remove);
    assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Removed);
}

#[tokio::test]
async fn a_queue_that_always_has_frames_lets_other_tasks_run() {
    let mut rig = Rig::started("", &PortConfig::new().interrupts(true));
    let mut queue = AsyncRxQueue::new(rig.rx.remove(0)).unwrap();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        rig.card
            .cable()
            .inject(&frames::udp(rig.mac(), 0, &[0; 32]));
        rig.card.0.settle();
        assert_eq!(queue.receive(&mut Burst::new(1)).await, Ok(1));
    }
    assert!(other.is_finished());
}

#[test]
fn ports_and_queues_are_their_descriptors() {
    let mut rig = Rig::started("", &PortConfig::new().interrupts(true));
    assert!(rig.rx[0].arm().unwrap() && !is_readable(&rig.rx[0]));
    rig.deliver(&frames::udp(rig.mac(), 0, &[0; 32]));
    assert!(is_readable(&rig.rx[0]));
    assert_eq!(rig.port.as_raw_fd(), rig.port.event_fd().as_raw_fd());

    let mut polled = Rig::started("", &PortConfig::new());
    assert!(is_readable(&polled.rx[0]));
    let refusal = AsyncRxQueue::new(polled.rx.remove(0)).unwrap_err();
    assert!(refusal.to_string().contains("interrupts(true)"));
}
