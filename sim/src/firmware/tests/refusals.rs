//! Each rule of firmware's, by a command that breaks only that one.

use super::super::Status::{self, *};
use super::super::field::Field;
use super::*;
use crate::Model;

const RST: u32 = 0;
const RDY: u32 = 1;
const ERR: u32 = 3;

fn bench(model: Model) -> Bench {
    Bench::new(Caps::of(model, false, None))
}

impl Bench {
    #[track_caller]
    fn refuses(&mut self, command: Message, status: Status, words: &str) {
        let (before, command) = (self.holdings(), command.with(header::UID, self.uid));
        let mut reply = [0xff; 16];
        let refusal = execute(&mut self.card, 0, &command, &mut reply).unwrap_err();
        assert!(
            refusal.status == status && refusal.reason.contains(words),
            "{refusal}"
        );
        let told = [header::STATUS, header::SYNDROME, header::NUMBER].map(|it| it.get(&reply));
        assert_eq!(told, [status as u32, refusal.syndrome(), 0]);
        assert_eq!(self.holdings(), before);
    }

    fn with_each(&mut self, status: Status, cases: &[(Kind, Field, u64, &str)]) {
        for &(kind, field, value, words) in cases {
            self.refuses(self.maker(kind).with(field, value), status, words);
        }
    }
}

#[test]
fn a_command_must_be_known_whole_and_from_a_user() {
    let mut bench = bench(Model::Cx5);
    bench.refuses(Message::about(0x7777, 0), BadOperation, "no such command");
    bench.refuses(
        Message::about(cq::CREATE_CQ, 0),
        BadInputLength,
        "cut short",
    );
    bench.refuses(new_user(0), BadOperation, "only the kernel");
    bench.uid += 1;
    bench.refuses(bench.maker(Kind::Pd), BadParameter, "no user context");
}

#[test]
fn fields_out_of_range_are_refused() {
    use Kind::{Cq, Mkey, Rq, Rqt, Sq, Tir, Umem};
    let mut bench = bench(Model::Cx5);
    #[rustfmt::skip]
    bench.with_each(BadParameter, &[
        (Umem, keys::umem::OFFSET, 4096, "beyond the first"),
        (Mkey, keys::LENGTH, (UMEM_PAGES << 12) + 1, "too small"),
        (Mkey, keys::MODE, 0, "only the kernel"),
        (Mkey, keys::MODE, 2, "too small"),
        (Cq, cq::LOG_SIZE, 23, "too many"),
        (Cq, cq::LOG_SIZE, 11, "too small"),
        (Cq, cq::ENTRY_SIZE, 3, "size of CQE"),
        (Cq, cq::UMEM_OFFSET, 32, "misaligned"),
        (Cq, cq::RECORD, 2, "misaligned"),
        (Cq, cq::RECORD, (UMEM_PAGES << 12) - 4, "too small"),
        (Rq, wq::STATE, 1, "in reset"),
        (Rq, wq::TYPE, 0, "type of RQ"),
        (Rq, wq::LOG_DEPTH, 16, "too deep"),
        (Rq, wq::LOG_WQE_BYTES, 3, "that size"),
        (Sq, wq::LOG_WQE_BYTES, 5, "WQEBBs"),
        (Sq, sq::TIS_COUNT, 2, "one TIS"),
        (Rqt, tir::SIZE, 3, "power of two"),
        (Rqt, tir::MAX_SIZE, 1, "up to its greatest"),
        (Rqt, tir::MAX_SIZE, 4096, "too large"),
        (Tir, tir::FUNCTION, 3, "hash function"),
        (Tir, tir::INNER, 1 << 5, "cannot hash"),
    ]);
    let short_lists = [
        (Rqt, tir::SIZE, 4, "shorter"),
        (Umem, keys::umem::PAGES, 17, "shorter"),
    ];
    bench.with_each(BadInputLength, &short_lists);
    bench.refuses(
        bench.change(tir::MODIFY_TIR, Tir, 1 << 3),
        BadParameter,
        "cannot be changed",
    );
    bench.refuses(set_rate(RATE, u32::MAX), BadParameter, "out of range");

    let read_only = bench.run(new_umem(0)).unwrap().into();
    let writers = [
        (Cq, cq::UMEM, read_only, "write"),
        (Mkey, keys::UMEM, read_only, "write"),
    ];
    bench.with_each(BadParameter, &writers);
    bench
        .run(bench.maker(Sq).with(wq::UMEM, read_only))
        .unwrap();
    bench.clear();
}

#[test]
fn a_model_refuses_what_it_lacks() {
    let striding = |bench: &Bench, log_strides: u32| {
        let command = bench.maker(Kind::Rq).with(wq::TYPE, wq::CYCLIC_STRIDING);
        let command = command.with(rq::LOG_STRIDE_SIZE, 5u32);
        command.with(
            rq::LOG_STRIDES,
            log_strides.wrapping_sub(rq::USUAL_LOG_STRIDES),
        )
    };
    let [mut cx4, mut lx, mut cx5] = [Model::Cx4, Model::Cx4Lx, Model::Cx5].map(bench);
    cx4.refuses(striding(&cx4, 9), BadParameter, "type of RQ");
    lx.refuses(striding(&lx, 8), BadParameter, "too few strides");
    lx.run(striding(&lx, 9)).unwrap();
    cx5.run(striding(&cx5, 3)).unwrap();
    cx5.refuses(
        striding(&cx5, 3).with(rq::LOG_STRIDE_SIZE, 4u32),
        BadParameter,
        "too small",
    );
    let wide = cx4.maker(Kind::Cq).with(cq::ENTRY_SIZE, 1u32);
    cx4.refuses(wide.with(cq::COMPRESS, true), BadParameter, "128-byte");
    let sends = [
        (Kind::Sq, sq::ALLOW_MPW, 1, "multi-packet"),
        (Kind::Sq, sq::ALLOW_SWP, 1, "parser"),
    ];
    cx4.with_each(BadParameter, &sends);
    let mut vf = Bench::new(Caps::of(Model::Cx5, true, None));
    vf.refuses(set_rate(RATE, 1000), BadOperation, "no rate limits");
}

#[test]
fn a_reference_must_be_of_the_right_kind_and_the_users_own() {
    use Kind::*;
    let mut bench = bench(Model::Cx5);
    let (pd, first_user) = (bench.the(Pd).into(), bench.uid);
    let wrong = [
        (Cq, cq::EQN),
        (Cq, cq::UMEM),
        (Rq, wq::CQN),
        (Sq, sq::TIS),
        (Tir, tir::RQTN),
    ];
    bench.with_each(
        BadResource,
        &wrong.map(|(kind, field)| (kind, field, pd, "does not exist")),
    );

    bench.uid = KERNEL;
    let kernels_counter = bench.run(bench.maker(QueueCounter)).unwrap();
    bench.uid = bench.run(new_user(0)).unwrap() as u16;
    for kind in [Mkey, Cq, Tis, Rq, Rqt, Tir] {
        bench.refuses(bench.maker(kind), BadResource, "another user");
    }
    bench.refuses(bench.movement(Rq, RST, RDY), BadResource, "another user");
    bench.refuses(
        Message::about(tir::DESTROY_TIR, bench.the(Tir)),
        BadResource,
        "another user",
    );
    bench.refuses(bench.maker(Sq), BadOperation, "right to send");

    bench.uid = first_user;
    bench
        .run(bench.maker(Rq).with(rq::COUNTER, kernels_counter))
        .unwrap();
    let theft = Message::about(rq::DEALLOC_Q_COUNTER, kernels_counter);
    bench.refuses(theft, BadResource, "another user");
    bench.clear();
}

#[test]
fn what_is_in_use_cannot_be_destroyed() {
    let mut bench = bench(Model::Cx5);
    bench.uid = KERNEL;
    for (kind, opcode) in TEARDOWN {
        if ![Kind::Tir, Kind::Sq, Kind::Mkey].contains(&kind) {
            bench.refuses(
                Message::about(opcode, bench.the(kind)),
                BadResourceState,
                "still uses",
            );
        }
    }
    bench.clear();
}

#[test]
fn a_modify_names_the_current_state() {
    for (kind, query) in [(Kind::Rq, rq::QUERY_RQ), (Kind::Sq, sq::QUERY_SQ)] {
        let mut bench = bench(Model::Cx5);
        bench.refuses(
            bench.movement(kind, RDY, RST),
            BadResourceState,
            "not in the state",
        );
        bench.refuses(bench.movement(kind, RST, ERR), BadParameter, "cannot go");
        bench.refuses(bench.movement(kind, RST, 2), BadParameter, "no such state");
        for (from, to) in [(RST, RDY), (RDY, RDY), (RDY, ERR)] {
            bench.run(bench.movement(kind, from, to)).unwrap();
            let reply = bench.reply(Message::about(query, bench.the(kind))).unwrap();
            assert_eq!(wq::STATE.get(&reply), to);
        }
        bench.refuses(bench.movement(kind, ERR, RDY), BadParameter, "cannot go");
        bench.refuses(
            bench.movement(kind, RDY, RDY),
            BadResourceState,
            "not in the state",
        );
        // As the kernel does, which has not heard of the error.
        bench.run(bench.movement(kind, RDY, RST)).unwrap();
    }
}

#[test]
fn an_edited_rqt_moves_its_tirs_and_its_references() {
    let mut bench = bench(Model::Cx5);
    let (old, new) = (
        bench.the(Kind::Rq),
        bench.run(bench.maker(Kind::Rq)).unwrap(),
    );
    let edit = |bench: &Bench, rqs: &[u32]| {
        let command = bench.change(tir::MODIFY_RQT, Kind::Rqt, 1);
        let command = command.with(tir::SIZE, rqs.len() as u32);
        command.and_list(rqs.iter().map(|it| it.to_be_bytes()))
    };
    bench.refuses(edit(&bench, &[new; 8]), BadParameter, "up to its greatest");
    bench.refuses(edit(&bench, &[new, 7]), BadResource, "does not exist");
    bench.run(edit(&bench, &[old, new, new, old])).unwrap();
    let (rqt, rqs) = (&bench.card.tirs[0].rqt, &bench.card.rqs);
    assert_eq!(
        [4, 5, 6, 7].map(|hash| rqs[rqt.rq(hash)].context.number),
        [old, new, new, old]
    );

    bench.run(edit(&bench, &[new])).unwrap();
    let reply = bench
        .reply(Message::about(tir::QUERY_RQT, bench.the(Kind::Rqt)))
        .unwrap();
    assert_eq!((tir::SIZE.get(&reply), tir::MAX_SIZE.get(&reply)), (1, 4));
    assert_eq!(
        reply[tir::BYTES..][..8],
        [new.to_be_bytes(), [0; 4]].concat()
    );
    bench.refuses(
        Message::about(rq::DESTROY_RQ, new),
        BadResourceState,
        "still uses",
    );
    bench.run(Message::about(rq::DESTROY_RQ, old)).unwrap();
    bench.clear();
}
