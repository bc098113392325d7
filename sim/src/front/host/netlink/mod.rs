//! Netlink, for simulated and real interfaces on the same socket.

mod message;
mod network;
mod rdma;
mod route;
mod socket;

use std::os::fd::RawFd;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CAPPED, NLM_F_MULTIPART, NLMSG_DONE, NLMSG_ERROR};

use super::Outcome;
use message::{Answer, Reply, Request, emit};
pub(super) use route::{announce, change};
pub(crate) use socket::Socket;
use socket::{bound_port, send_to_kernel};

impl Socket {
    /// Takes a datagram from the program. `None` leaves all of it to the real kernel.
    pub fn send(&self, fd: RawFd, datagram: &[u8]) -> Option<Outcome> {
        let answer = |request| match self.is_rdma {
            true => (rdma::answer(&request), request),
            false => (route::answer(&request), request),
        };
        let answers: Vec<_> = Request::split(datagram).map(answer).collect();
        if !self.is_rdma && answers.iter().all(|it| matches!(it.0, Ok(Answer::Pass))) {
            return None;
        }
        let reply = |(answer, request)| self.reply(fd, &request, answer);
        Some(answers.into_iter().try_for_each(reply))
    }

    fn reply(&self, fd: RawFd, request: &Request, answer: Outcome<Answer>) -> Outcome {
        let mut header = request.header;
        header.port_number = bound_port(fd);
        let dump = |replies: &[Reply]| {
            // Eight at a time fit the one-page buffer that the humblest reader has.
            replies.chunks(8).try_for_each(|chunk| {
                let parts = chunk.iter().map(|it| it.encode(header, NLM_F_MULTIPART));
                self.deliver(fd, parts.flatten().collect())
            })
        };
        let conclude = |error: i32| {
            let payload = [&(-error).to_ne_bytes()[..], &emit(&request.header)].concat();
            self.deliver(fd, Reply(NLMSG_ERROR, payload).encode(header, NLM_F_CAPPED))
        };
        match answer {
            Err(error) => conclude(error),
            Ok(Answer::Pass) => send_to_kernel(fd, request.bytes),
            Ok(Answer::Done(reply)) => {
                reply.map_or(Ok(()), |reply| self.deliver(fd, reply.encode(header, 0)))?;
                request.has(NLM_F_ACK).then_some(0).map_or(Ok(()), conclude)
            }
            Ok(Answer::Dump(mut replies)) => {
                replies.push(Reply(NLMSG_DONE, vec![0; 4]));
                dump(&replies)
            }
            Ok(Answer::DumpAndPass(first)) => dump(&first).and(send_to_kernel(fd, request.bytes)),
        }
    }
}
