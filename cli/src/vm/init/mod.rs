//! The guest's process 1, which `first.sh` starts as `pollux vm-init` once the host's files are there.

mod command;
mod system;

use std::fs::{self, File};
use std::path::Path;
use std::process::{self, ExitCode};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::job::Job;
use super::message::{self, CONTROL_PORT, INPUT_PORT, Kind};

/// What the kernel's command line gives process 1 in a guest of ours.
pub const MARK: &str = "POLLUX_VM";

pub fn run() -> Result<ExitCode> {
    ensure!(
        process::id() == 1 && std::env::var_os(MARK).is_some(),
        "only `pollux vm` runs this, in its guest"
    );
    system::mount_own()?;
    let (control, input) = (open_port(CONTROL_PORT)?, open_port(INPUT_PORT)?);
    message::send(&control, Kind::Booted, &[])?;
    match serve(&control, input) {
        Ok(status) => message::send(&control, Kind::Exited, &[status])?,
        Err(error) => message::send(&control, Kind::Failed, format!("{error:#}").as_bytes())?,
    }
    // The host ends the machine. The kernel would panic if this process ended first.
    loop {
        thread::park();
    }
}

fn serve(control: &File, input: File) -> Result<u8> {
    let job = Job::receive(control)?;
    system::mount_shares(&job.shares)?;
    system::start_cards(&job.mtus)?;
    message::send(control, Kind::Started, &[])?;
    let status = command::run(&job, control, input)?;
    rustix::fs::sync();
    Ok(status)
}

fn open_port(name: &str) -> Result<File> {
    let find = || {
        let mut ports = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten();
        let is_it = |path: &Path| fs::read_to_string(path).is_ok_and(|it| it.trim_end() == name);
        let port = ports.find(|port| is_it(&port.path().join("name")))?;
        let node = Path::new("/dev").join(port.file_name());
        File::options().read(true).write(true).open(node).ok()
    };
    system::wait_for(find).with_context(|| format!("the guest has no virtio port {name}"))
}
