//! Commands that are nearly right never panic, and leave nothing behind.

use pollux_fuzz::{Result, Unstructured};

use super::*;
use crate::Model;

fn sound_command(bench: &Bench, input: &mut Unstructured) -> Result<Message> {
    let (kind, destroy) = *input.choose(&TEARDOWN)?;
    let (queue, states) = (*input.choose(&[Kind::Rq, Kind::Sq])?, [0, 1, 3]);
    let numbers = [vec![0], bench.numbers(kind)].concat();
    let (number, mask) = (*input.choose(&numbers)?, input.int_in_range(0..=31u32)?);
    Ok(match input.int_in_range(0..=11u8)? {
        0..5 => bench.maker(kind),
        5 => Message::about(destroy, number),
        // For most kinds this is the query.
        6 => Message::new(destroy + 1, 32).with(header::NUMBER, number),
        7 => (bench.movement(queue, *input.choose(&states)?, *input.choose(&states)?))
            .with(wq::CHANGES, mask & mask >> 1)
            .with(rq::COUNTER, number),
        8 => (bench.change(tir::MODIFY_TIR, Kind::Tir, mask))
            .with(tir::RQTN, number)
            .with(tir::LOOPBACK_UNICAST, input.arbitrary::<bool>()?),
        9 => (bench
            .change(tir::MODIFY_RQT, Kind::Rqt, 1)
            .with(tir::SIZE, mask % 5))
        .and_list([number.to_be_bytes(); 4]),
        10 => set_rate(mask % 3, mask / 3),
        // Rings by lists of pages, as the kernel gives them.
        _ => (bench.maker(*input.choose(&[Kind::Rq, Kind::Sq])?))
            .with(wq::UMEM_VALID, false)
            .with(wq::RECORD_UMEM_VALID, false)
            .and_list((0..4u64).map(|page| (page << 12).to_be_bytes())),
    })
}

/// Changes a few bytes, but not the opcode, and perhaps cuts the command short.
fn damage(command: Message, input: &mut Unstructured) -> Result<Vec<u8>> {
    let mut bytes = command.to_vec();
    for _ in 0..input.int_in_range(0..=3u8)? {
        // Most fields lie in the first 140 bytes.
        let last = *input.choose(&[140, 140, usize::MAX])?;
        let at = input.int_in_range(2..=last.min(bytes.len() - 1))?;
        bytes[at] = *input.choose(&[0, 1, 0x80, 0xff, bytes[at] ^ 1, bytes[at] ^ 0x18])?;
    }
    if input.ratio(1u8, 16)? {
        bytes.truncate(input.choose_index(bytes.len())?);
    }
    Ok(bytes)
}

#[test]
fn fuzz_firmware_commands() {
    pollux_fuzz::run(1500, |input| {
        let mut bench = Bench::new(Caps::of(*input.choose(Model::ALL)?, false, None));
        for _ in 0..50 {
            let uid = *input.choose(&[bench.uid, bench.uid, KERNEL])?;
            let command = damage(sound_command(&bench, input)?.with(header::UID, uid), input)?;
            let mut reply = vec![0; *input.choose(&[0, 16, 300])?];
            let before = bench.holdings();
            if execute(&mut bench.card, 0, &command, &mut reply).is_err() {
                assert_eq!(bench.holdings(), before);
            }
            // No table of the card's is left naming what has gone.
            bench.card.step();
            for (_, tir) in &bench.card.tirs {
                assert!((0..4).all(|hash| bench.card.rqs.contains(tir.rqt.rq(hash))));
            }
        }
        bench.clear();
        Ok(())
    });
}
