//! The port's kernel interface, which keeps the link, the MTU and the card's counters.

mod changes;
mod ethtool;
mod groups;
mod netlink;
mod rdma;
mod route;

use std::io;

pub(crate) use changes::{Changes, Listening};
pub(crate) use ethtool::pause;
pub(crate) use netlink::LinkNews;
pub(crate) use netlink_packet_route::link::LinkFlags;
use pollux_ethdev::{Error, Link, Module, Pause, Result};
pub(crate) use rdma::RdmaDevice;
pub(crate) use route::{Interface, Route};

/// An interface. It is known by its index, since it may be renamed.
#[derive(Debug, Clone)]
pub(crate) struct Netdev {
    index: u32,
    /// For messages only.
    name: String,
    /// Adds the likely cause to an error.
    explain: fn(Error) -> Error,
}

impl Netdev {
    pub fn new(index: u32, name: &str, explain: fn(Error) -> Error) -> Self {
        Self {
            index,
            name: name.to_owned(),
            explain,
        }
    }

    pub fn state(&self) -> Result<Interface> {
        self.judge("read its state", Interface::with_index(self.index))
    }

    /// The link of the interface, which was just found in this state.
    pub fn link(&self, state: &Interface) -> Result<Link> {
        let up = state.flags.contains(LinkFlags::Running);
        self.judge("read its link settings", ethtool::link(&state.name, up))
    }

    pub fn speeds(&self) -> Result<Vec<u32>> {
        self.by_name("read its link settings", ethtool::speeds)
    }

    pub fn pause(&self) -> Result<Pause> {
        self.by_name("read its pause settings", ethtool::pause)
    }

    pub fn module(&self) -> Result<Module> {
        self.by_name("describe its module", ethtool::module)
    }

    pub fn read_module(&self, offset: u32, data: &mut [u8]) -> Result<()> {
        self.by_name("read its module", |name| {
            ethtool::read_module(name, offset, data)
        })
    }

    pub fn counters<'a>(&self, wanted: &[&'a str]) -> Result<Vec<(&'a str, u64)>> {
        self.by_name("read its counters", |name| ethtool::counters(name, wanted))
    }

    fn by_name<T>(&self, action: &str, call: impl FnOnce(&str) -> io::Result<T>) -> Result<T> {
        self.judge(action, call(&self.state()?.name))
    }

    fn judge<T>(&self, action: &str, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| {
            let error = Error::system(format_args!("cannot {action}"), &cause);
            (self.explain)(error).about(&self.name)
        })
    }
}
