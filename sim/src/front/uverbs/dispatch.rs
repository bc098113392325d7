//! Finding a command's handler, and what all commands have in common.

use libc::{EINVAL, EIO, EOPNOTSUPP, EPROTONOSUPPORT};

use super::call::Call;
use super::kernel::Card;
use super::request::Request;
use crate::card::caps::Caps;
use crate::front::host::{Outcome, require};

const EXTENDED: u64 = 1 << 31;

type Handler<'a> = fn(&mut Call<'a>) -> Outcome;

pub(crate) fn run<'a>(card: &'a mut Card, context: usize, request: Request<'a>) -> Outcome {
    let function = card.interrupts.contexts[context].function;
    if card.ports[function].faults.removes_in_command() {
        card.inject_fault(function, crate::Fault::Removal);
    }
    let opened = &card.interrupts.contexts[context];
    require(!card.functions[function].removed, EIO)?;
    let (name, handler) = find(&request, card.functions[function].caps)?;
    require(
        opened.transport_domain.is_some() || name == "get_context",
        EINVAL,
    )?;

    let port = &mut card.ports[function];
    if let Some(errno) = port.faults.for_command(name.starts_with("destroy")) {
        port.counters.faults += 1;
        return Err(errno);
    }
    card.interrupts.caller = context;
    card.tick();
    if name.starts_with("destroy") || name.starts_with("modify") {
        card.drain_sends();
    }
    let mut call = Call {
        card,
        context,
        function,
        request,
        form: name.to_owned(),
        needs: Vec::new(),
        pinned_pages: 0,
    };
    handler(&mut call)?;
    if call.card.journal.recording {
        call.card.journal.commands.insert(call.form);
    }
    Ok(())
}

/// The numbers are those of `rdma/ib_user_ioctl_cmds.h` and `rdma/mlx5_user_ioctl_cmds.h`.
fn find<'a>(request: &Request, caps: Caps) -> Outcome<(&'static str, Handler<'a>)> {
    Ok(match (request.object, request.method) {
        (0, 0) => return find_written(request.input(2)?),
        (0, 2) => ("query_port", Call::query_port),
        (0, 3) => ("get_context", Call::get_context),
        (0, 4) => ("query_context", |it| it.describe_context(0x1000)),
        (0, 6) => ("query_gid", Call::query_gid),
        (0, 0x1000) => ("query_switch_port", Call::query_switch_port),
        (1, 0) => ("destroy_pd", Call::destroy),
        (3, 0) => ("create_cq", Call::create_cq),
        (3, 1) => ("destroy_cq", Call::destroy),
        (4, 0) => ("create_qp", Call::create_qp),
        (4, 1) => ("destroy_qp", Call::destroy),
        (7, 1) => ("destroy_mr", Call::destroy),
        (9, 0) => ("destroy_flow", Call::destroy),
        (9, 0x1000) => ("create_matcher_rule", Call::create_matcher_rule),
        (11, 0) => ("destroy_table", Call::destroy),
        (12, 0) => ("create_wq", Call::create_wq),
        (12, 1) => ("destroy_wq", Call::destroy),
        (13, 1) => ("destroy_flow_action", Call::destroy),
        (13, 0x1000) => ("create_modify_header", Call::create_modify_header),
        (13, 0x1001) => ("create_reformat", Call::create_reformat),
        (15, 0) => ("create_counters", Call::create_counters),
        (15, 1) => ("destroy_counters", Call::destroy),
        (15, 2) => ("read_counters", Call::read_counters),
        (16, 0) => ("create_async_file", Call::create_async_file),
        (0x1003, 0x1000) => ("create_matcher", Call::create_matcher),
        (0x1003, 0x1001) => ("destroy_matcher", Call::destroy),
        (0x1007, 0x1000) if caps.rate_limit => ("create_rate", Call::create_rate),
        (0x1007, 0x1001) if caps.rate_limit => ("destroy_rate", Call::destroy),
        (0x1008, 0x1000) => ("create_uar", Call::create_uar),
        (0x1008, 0x1001) => ("destroy_uar", Call::destroy),
        _ if caps.devx => return find_devx(request),
        _ => return Err(EPROTONOSUPPORT),
    })
}

fn find_devx<'a>(request: &Request) -> Outcome<(&'static str, Handler<'a>)> {
    Ok(match (request.object, request.method) {
        (0x1000, 0x1000) => ("devx", Call::devx_general),
        (0x1000, 0x1002) => ("query_eqn", Call::query_eqn),
        (0x1000, 0x1003) => ("subscribe", Call::subscribe),
        (0x1001, 0x1000) => ("create_devx", Call::devx_create),
        (0x1001, 0x1001) => ("destroy_devx", Call::destroy),
        (0x1001, 0x1002) => ("modify_devx", Call::devx_modify),
        (0x1001, 0x1003) => ("query_devx", Call::devx_query),
        (0x1001, 0x1004) => ("query_devx_later", Call::devx_query_later),
        (0x1002, 0x1000) => ("create_umem", Call::create_umem),
        (0x1002, 0x1001) => ("destroy_umem", Call::destroy),
        (0x1004, 0x1000) => ("create_reply_file", Call::create_reply_file),
        (0x1005, 0x1000) => ("create_event_channel", Call::create_event_channel),
        _ => return Err(EPROTONOSUPPORT),
    })
}

/// The older commands of `rdma/ib_user_verbs.h`, which have no method of their own.
fn find_written<'a>(command: u64) -> Outcome<(&'static str, Handler<'a>)> {
    Ok(match (command & !EXTENDED, command & EXTENDED != 0) {
        (1, _) => ("query_device", Call::query_device),
        (3, false) => ("create_pd", Call::create_pd),
        (9, false) => ("create_mr", Call::create_mr),
        (17, false) => ("create_channel", Call::create_channel),
        (25, false) => ("query_qp", Call::query_qp),
        (26, _) => ("modify_qp", Call::modify_qp),
        (50, true) => ("create_flow", Call::create_flow),
        (53, true) => ("modify_wq", Call::modify_wq),
        (55, true) => ("create_table", Call::create_rqt),
        _ => return Err(EOPNOTSUPP),
    })
}
