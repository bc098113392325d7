//! Finding a command's handler, and what all commands have in common.

use std::fmt;

use libc::{EINVAL, EIO, EOPNOTSUPP, EPROTONOSUPPORT};

use super::objects::Class;
use super::request::Request;
use super::{Context, Outcome, require};
use crate::card::caps::Caps;
use crate::card::{Card, Function};

const EXTENDED: u64 = 1 << 31;

/// One command in progress.
pub(super) struct Call<'a> {
    pub card: &'a mut Card,
    pub context: usize,
    pub function: usize,
    pub request: Request<'a>,
    /// What the recording says of the command.
    form: String,
}

type Handler<'a> = fn(&mut Call<'a>) -> Outcome;

impl<'a> Call<'a> {
    pub fn run(card: &'a mut Card, context: usize, request: Request<'a>) -> Outcome {
        let function = card.contexts[context].function;
        require(!card.functions[function].removed, EIO)?;
        let (name, handler) = Self::find(&request)?;
        require(
            card.contexts[context].is_ready || name == "get_context",
            EINVAL,
        )?;

        // A port's index is its function's, for each function's first port.
        let port = &mut card.ports[function];
        if let Some(errno) = port.faults.for_command(name.starts_with("destroy")) {
            port.counters.faults += 1;
            return Err(errno);
        }
        card.tick();
        if name.starts_with("destroy") || name.starts_with("modify") {
            card.drain_sends();
        }
        let mut call = Self {
            card,
            context,
            function,
            request,
            form: name.to_owned(),
        };
        handler(&mut call)?;
        if call.card.journal.recording {
            call.card.journal.commands.insert(call.form);
        }
        Ok(())
    }

    /// The numbers are those of `rdma/ib_user_ioctl_cmds.h` and `rdma/mlx5_user_ioctl_cmds.h`.
    fn find(request: &Request) -> Outcome<(&'static str, Handler<'a>)> {
        Ok(match (request.object, request.method) {
            (0, 0) => return Self::find_written(request.input(2)?),
            (0, 2) => ("query_port", Self::query_port),
            (0, 3) => ("get_context", Self::get_context),
            (0, 4) => ("query_context", Self::query_context),
            (0, 6) => ("query_gid", Self::query_gid),
            (1, 0) => ("destroy_pd", |call| call.destroy(0, Class::Domain)),
            (3, 0) => ("create_cq", Self::create_cq),
            (3, 1) => ("destroy_cq", |call| call.destroy(0, Class::Cq)),
            (4, 0) => ("create_qp", Self::create_qp),
            (4, 1) => ("destroy_qp", |call| call.destroy(0, Class::Qp)),
            (7, 1) => ("destroy_mr", |call| call.destroy(0, Class::Region)),
            (9, 0) => ("destroy_flow", |call| call.destroy(0, Class::Flow)),
            (11, 0) => ("destroy_table", |call| call.destroy(0, Class::Table)),
            (12, 0) => ("create_wq", Self::create_wq),
            (12, 1) => ("destroy_wq", |call| call.destroy(0, Class::Wq)),
            (15, 0) => ("create_counters", Self::create_counters),
            (15, 1) => ("destroy_counters", |call| call.destroy(0, Class::Counters)),
            (15, 2) => ("read_counters", Self::read_counters),
            (16, 0) => ("create_async_file", Self::create_async_file),
            (0x1008, 0x1000) => ("create_uar", Self::create_uar),
            (0x1008, 0x1001) => ("destroy_uar", |call| call.destroy(0x1000, Class::Uar)),
            _ => return Err(EPROTONOSUPPORT),
        })
    }

    /// The older commands of `rdma/ib_user_verbs.h`, which have no method of their own.
    fn find_written(command: u64) -> Outcome<(&'static str, Handler<'a>)> {
        Ok(match (command & !EXTENDED, command & EXTENDED != 0) {
            (1, _) => ("query_device", Self::query_device),
            (3, false) => ("create_pd", Self::create_domain),
            (9, false) => ("create_mr", Self::register),
            (17, false) => ("create_channel", Self::create_channel),
            (25, false) => ("query_qp", Self::query_qp),
            (26, _) => ("modify_qp", Self::modify_qp),
            (50, true) => ("create_flow", Self::create_flow),
            (53, true) => ("modify_wq", Self::modify_wq),
            (55, true) => ("create_table", Self::create_table),
            _ => return Err(EOPNOTSUPP),
        })
    }

    pub fn context(&mut self) -> &mut Context {
        &mut self.card.contexts[self.context]
    }

    pub fn device(&mut self) -> &mut Function {
        &mut self.card.functions[self.function]
    }

    pub fn caps(&self) -> Caps {
        self.card.functions[self.function].caps
    }

    pub fn port(&self, number: u64) -> Outcome<usize> {
        self.card.port_of(self.function, number).ok_or(EINVAL)
    }

    /// Adds a detail to the command's recorded form.
    pub fn note(&mut self, detail: fmt::Arguments) {
        self.form = format!("{} {detail}", self.form);
    }
}
