//! Pools, packets and bursts, through the safe interface.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::{io, iter, thread};

use pollux_mempool::driver::head;
use pollux_mempool::{Burst, Error, Packet, Pool, TxFlags, TxOffload};
use procfs::process::{Process, VmFlags};

fn pool(buffers: usize) -> Pool {
    Pool::builder()
        .buffers(buffers)
        .data_room(128)
        .build()
        .unwrap()
}

fn numbered(pool: &Pool, count: u8) -> Burst {
    let mut burst = Burst::new(32);
    (0..count).for_each(|n| {
        burst
            .push(pool.packet(&vec![n; 60 + usize::from(n) * 20]).unwrap())
            .unwrap()
    });
    burst
}

/// The kernel's flags for the mapping that holds `address`.
fn mapping_flags(address: usize) -> VmFlags {
    let mut mappings = Process::myself().unwrap().smaps().unwrap().into_iter();
    let mapping = mappings.find(|it| (it.address.0..it.address.1).contains(&(address as u64)));
    mapping.unwrap().extension.vm_flags
}

#[test]
fn every_buffer_can_be_taken_once() {
    let pool = pool(100);
    let mut packets: Vec<Packet> = iter::from_fn(|| pool.alloc().ok()).collect();
    assert!(matches!(pool.alloc(), Err(Error::Exhausted)));
    packets.sort_by_key(|packet| packet.data().as_ptr());
    packets.dedup_by_key(|packet| packet.data().as_ptr());
    assert_eq!(packets.len(), 100);
    drop(packets);
    assert_eq!(pool.available(), 100);
}

#[test]
fn packets_are_freed_on_another_thread() {
    let pool = pool(256);
    let (sender, receiver) = mpsc::sync_channel::<Packet>(64);
    let consumer = thread::spawn(move || {
        for (n, packet) in receiver.into_iter().enumerate() {
            assert_eq!(packet.data(), n.to_ne_bytes());
        }
    });
    (0..20_000usize).for_each(|n| sender.send(pool.packet(&n.to_ne_bytes()).unwrap()).unwrap());
    drop(sender);
    consumer.join().unwrap();
    assert_eq!(pool.available(), 256);
}

#[test]
fn a_packet_outlives_its_pool_in_memory_that_children_do_not_get() {
    let packet = pool(64).packet(b"still here").unwrap();
    assert!(mapping_flags(packet.data().as_ptr().addr()).contains(VmFlags::DC));
    assert_eq!(packet.data(), b"still here");
}

#[test]
fn a_closed_pool_gets_back_what_threads_cached() {
    let pool = pool(64);
    let inner = pool.inner().clone();
    let packet = pool.alloc().unwrap();
    drop(pool);
    assert!(!inner.is_finished());
    drop(packet);
    assert!(inner.is_finished());
}

#[test]
fn long_frames_are_chained_and_trimmed() {
    let pool = pool(16);
    let frame: Vec<u8> = (0..1000).map(|n| n as u8).collect();
    let mut packet = pool.packet(&frame).unwrap();
    assert_eq!(
        (packet.to_vec(), packet.segments().count()),
        (frame.clone(), 8)
    );
    packet.truncate(256);
    packet.trim_front(14).unwrap();
    packet.prepend(2).unwrap().copy_from_slice(&frame[12..14]);
    assert_eq!(
        (packet.to_vec(), packet.len()),
        (frame[12..256].to_vec(), 244)
    );
    assert_eq!(pool.available(), 14);
}

#[test]
fn a_failed_change_leaves_the_packet_as_it_was() {
    let pool = pool(4);
    let mut packet = pool.packet(&[7; 100]).unwrap();
    assert!(matches!(
        packet.extend_from_slice(&[0; 600]),
        Err(Error::Exhausted)
    ));
    assert_eq!(
        packet.prepend(129).unwrap_err().to_string(),
        "129 bytes are needed, but the packet's headroom has 128"
    );
    assert!(packet.append(29).is_err() && packet.trim_front(101).is_err());
    assert_eq!((packet.to_vec(), pool.available()), (vec![7; 100], 3));
}

#[test]
fn impossible_pools_are_refused_with_their_limits() {
    let refusal = |builder: pollux_mempool::PoolBuilder| builder.build().unwrap_err().to_string();
    assert_eq!(
        refusal(Pool::builder().data_room(70_000)),
        "the pool's data room is 70000; choose from 64 to 65280"
    );
    assert!(refusal(Pool::builder().buffers(0)).contains("buffer count is 0"));
    assert!(
        refusal(Pool::builder().buffers(1 << 26).data_room(65_000)).contains("fewer or smaller")
    );
}

#[test]
fn a_burst_returns_mixed_packets_to_their_own_pools() {
    let (first, second) = (pool(64), pool(64));
    let mut burst = numbered(&first, 8);
    burst.push(second.packet(&[8; 60]).unwrap()).unwrap();
    burst.retain(|frame, _| frame[0] % 2 == 0);
    assert_eq!(burst.lengths(), [60, 100, 140, 180, 60]);
    assert_eq!(
        burst.frames().map(<[u8]>::len).collect::<Vec<_>>(),
        [60, 100, 128, 128, 60]
    );
    burst.fill(&second, 64).unwrap();
    assert_eq!(second.available(), 64 - 28);
    drop(burst);
    assert_eq!((first.available(), second.available()), (64, 64));
}

#[test]
fn an_edit_survives_in_the_burst() {
    let pool = pool(64);
    let mut burst = numbered(&pool, 3);
    burst.edit(1, |packet| {
        packet.prepend(4).unwrap().fill(9);
        packet.set_tx_offload(TxOffload::new().vlan(5));
    });
    let edited = burst.drain().nth(1).unwrap();
    assert_eq!(
        (&edited.data()[3..5], edited.tx_offload().vlan_tci),
        (&[9, 1][..], 5)
    );
    assert_eq!(pool.available(), 63);
}

#[test]
fn a_panic_in_a_callback_loses_no_buffer() {
    let pool = pool(64);
    let mut burst = numbered(&pool, 8);
    catch_unwind(AssertUnwindSafe(|| {
        burst.edit(2, |packet| {
            *packet = pool.alloc().unwrap();
            panic!("in edit")
        })
    }))
    .unwrap_err();
    assert_eq!(burst.lengths()[2], 0);
    catch_unwind(AssertUnwindSafe(|| burst.retain(|frame, _| frame[0] == 1))).unwrap_err();
    assert_eq!(burst.lengths(), [80]);
    drop(burst);
    assert_eq!(pool.available(), 64);
}

fn odd_rows(burst: &mut Burst) -> Vec<usize> {
    // SAFETY: the columns are only read.
    let (rows, heads) = (0..burst.len(), &unsafe { burst.columns() }.heads);
    rows.filter(|&row| heads[row] & head::ODD != 0).collect()
}

#[test]
fn only_the_odd_packet_is_odd() {
    let (usual, other) = (pool(64), pool(64));
    for stranger in 0..8 {
        let mut burst = Burst::new(8);
        let pools = (0..8).map(|row| if row == stranger { &other } else { &usual });
        burst.extend(pools.map(|pool| pool.packet(&[0; 60]).unwrap()));
        assert_eq!(odd_rows(&mut burst), [stranger]);
    }
    let checksums = TxOffload::new().with(TxFlags::IP_CHECKSUM | TxFlags::TCP_CHECKSUM);
    let requests = [
        checksums,
        checksums.headers(14, 20, 32),
        checksums.vlan(1),
        checksums.with(TxFlags::IPV6).headers(26, 48, 20),
    ];
    let (mut burst, mut requests) = (Burst::new(4), requests.into_iter());
    let ask = |packet: &mut Packet| packet.set_tx_offload(requests.next().unwrap());
    burst.fill_from(&usual, &[0; 60], ask).unwrap();
    assert_eq!(odd_rows(&mut burst), [2]);
    burst.edit(2, |packet| packet.set_tx_offload(checksums));
    assert_eq!(odd_rows(&mut burst), []);
}

#[test]
fn a_clone_takes_no_buffer_and_can_be_written_while_the_pool_is_empty() {
    let pool = pool(1);
    let mut packet = pool.packet(&[7; 100]).unwrap();
    let clones = iter::repeat_with(|| packet.share().unwrap());
    let mut clones: Vec<_> = clones.take(10_000).collect();
    for (number, clone) in clones.iter_mut().enumerate() {
        clone.push_header(&number.to_ne_bytes()).unwrap();
    }
    drop(pool);
    for (number, clone) in clones.iter().enumerate() {
        assert_eq!(
            clone.data(),
            [&number.to_ne_bytes()[..], &[7; 100]].concat()
        );
    }
    let place = packet.data().as_ptr();
    assert_eq!(
        packet.data_mut().as_ptr(),
        place,
        "its only owner needs no copy"
    );
}

#[test]
fn clones_are_written_and_freed_on_several_threads() {
    let pool = pool(512);
    thread::scope(|threads| {
        let consumer = |writes: bool| {
            let (sender, receiver) = mpsc::sync_channel::<Packet>(64);
            let pool = &pool;
            threads.spawn(move || {
                for (n, mut packet) in receiver.into_iter().enumerate() {
                    assert_eq!(packet.data(), n.to_ne_bytes());
                    if writes {
                        packet.data_mut().fill(0xff);
                    }
                }
                pool.flush_cache();
            });
            sender
        };
        let consumers = [false, true].map(consumer);
        for n in 0..20_000_usize {
            let mut packet = pool.packet(&n.to_ne_bytes()).unwrap();
            consumers
                .iter()
                .for_each(|it| it.send(packet.share().unwrap()).unwrap());
        }
    });
    assert_eq!(pool.available(), 512);
}

#[test]
#[should_panic = "a burst of 1 is full"]
fn extending_a_burst_too_far_is_not_silent() {
    let pool = pool(4);
    Burst::new(1).extend([pool.alloc().unwrap(), pool.alloc().unwrap()]);
}

#[test]
fn an_error_becomes_an_io_error_of_its_kind() {
    let pool = pool(1);
    let mut packet = pool.alloc().unwrap();
    let errors = [pool.alloc().unwrap_err(), packet.trim_front(1).unwrap_err()];
    let [empty, short] = errors.map(io::Error::from);
    assert_eq!(empty.kind(), io::ErrorKind::OutOfMemory);
    assert_eq!(short.kind(), io::ErrorKind::InvalidInput);
    assert!(empty.to_string().starts_with("the pool is empty"));
}
