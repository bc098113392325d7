//! The guest's machine. All that QEMU is given is a descriptor, so no file is left behind.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pollux_sim::{PciCards, Qemu};

use super::init::MARK;
use super::kernel::Kernel;
use super::message::{CONTROL_PORT, INPUT_PORT};
use super::{initramfs, tools};
use crate::cores;

/// Enough for a panic's whole trace.
const KEPT_LINES: usize = 60;

pub struct Machine<'a> {
    pub kernel: Kernel,
    /// In MiB.
    pub memory: u32,
    pub cpus: u8,
    pub kvm: bool,
    pub shares: &'a [PathBuf],
}

pub struct Guest {
    pub control: UnixStream,
    pub input: UnixStream,
    qemu: Qemu,
    console: JoinHandle<String>,
}

impl Machine<'_> {
    pub fn start(self, cards: PciCards) -> Result<Guest> {
        let mut command = Command::new(tools::program("qemu-system-x86_64", "qemu-system-x86")?);
        command.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
        ]);
        self.add_processors(&mut command)?;
        let mut lent = Vec::<OwnedFd>::new();
        let mut lend = |descriptor: OwnedFd| {
            lent.push(descriptor);
            lent[lent.len() - 1].as_raw_fd()
        };

        let initramfs = initramfs::build(&self.kernel)?;
        for (option, bytes) in [("-kernel", self.kernel.image()?), ("-initrd", initramfs)] {
            let number = lend(tools::memory_file(&bytes)?.into());
            command.args([option, &format!("/proc/self/fd/{number}")]);
        }
        command.args(["-append", &self.kernel_arguments()]);

        add_directory(&mut command, "host,readonly=on", "/".as_ref());
        for (index, share) in self.shares.iter().enumerate() {
            add_directory(&mut command, &format!("share{index}"), share);
        }

        command.args(["-device", "virtio-serial-pci,max_ports=3"]);
        let mut add_port = |name: &str| {
            let (ours, theirs) = UnixStream::pair()?;
            let number = lend(theirs.into());
            command.args(["-chardev", &format!("socket,id={name},fd={number}")]);
            command.args([
                "-device",
                &format!("virtserialport,chardev={name},name={name}"),
            ]);
            anyhow::Ok(ours)
        };
        let (control, input) = (add_port(CONTROL_PORT)?, add_port(INPUT_PORT)?);

        // QEMU's own complaints go with the kernel's.
        let (console, writer) = std::io::pipe()?;
        command.args(["-serial", "stdio"]).stdin(Stdio::null());
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Guest {
            control,
            input,
            qemu: cards.plug_into(command, lent)?,
            console: thread::spawn(|| last_lines(BufReader::new(console))),
        })
    }

    /// While one processor waits for a card, QEMU throws away another's writes to it. So no two
    /// may run at once.
    fn add_processors(&self, command: &mut Command) -> Result<()> {
        let (accelerator, model, count) = match self.kvm {
            true => ("kvm", "host", 1),
            // Five levels of page tables, and copying byte by byte, are slow to emulate.
            false => (
                "tcg,thread=single",
                "max,la57=off,erms=off,fsrm=off",
                self.cpus,
            ),
        };
        if self.kvm {
            let opened = File::options().read(true).write(true).open("/dev/kvm");
            opened.context("cannot open /dev/kvm; join the group kvm, or leave --kvm out")?;
        }
        let size = format!("{}M", self.memory);
        let memory = format!("memory-backend-memfd,id=ram,size={size},share=on");
        command
            .args(["-machine", "microvm,pcie=on,rtc=on,memory-backend=ram"])
            .args([
                "-accel",
                accelerator,
                "-cpu",
                model,
                "-smp",
                &count.to_string(),
            ])
            .args(["-m", &size, "-object", &memory]);
        Ok(())
    }

    fn kernel_arguments(&self) -> String {
        // A busy host spoils the guest's own measures of time, and the boot then hangs.
        let kilohertz = time_stamp_kilohertz();
        let mut clock = format!("no_timer_check tsc=reliable tsc_early_khz={kilohertz}");
        if let Some(hertz) = self
            .kernel
            .option("HZ")
            .and_then(|it| it.parse::<u128>().ok())
        {
            clock += &format!(" lpj={}", kilohertz * 1000 / hertz.max(1));
        }
        // With its default profile, mlx5_ib spends seconds on 7,000 spare keys for each card.
        let shortcuts = "mitigations=off init_on_alloc=0 cryptomgr.notests mlx5_core.prof_sel=1";
        let huge_pages = self.memory / 4 / 2;
        format!(
            "console=ttyS0 panic=-1 reboot=t {clock} {shortcuts} hugepages={huge_pages} {MARK}=1"
        )
    }
}

impl Guest {
    /// Ends QEMU. Says whether the cards' files were written, and what the console showed last.
    pub fn end(self, went_well: bool) -> (Result<()>, String) {
        let written = self.qemu.finish(went_well).map_err(Into::into);
        (written, self.console.join().unwrap_or_default())
    }
}

/// `name` is the mount tag, with any further options after it.
fn add_directory(command: &mut Command, name: &str, path: &Path) {
    let mut option =
        format!("local,security_model=none,multidevs=remap,id={name},path=").into_bytes();
    for &byte in path.as_os_str().as_bytes() {
        // QEMU reads two commas as one that belongs to the value.
        option.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b',')));
    }
    let tag = name.split(',').next().unwrap_or(name);
    command.arg("-fsdev").arg(OsString::from_vec(option));
    command.args([
        "-device",
        &format!("virtio-9p-pci,fsdev={tag},mount_tag={tag}"),
    ]);
}

fn last_lines(console: impl BufRead) -> String {
    let mut lines = VecDeque::new();
    for line in console.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
        log::info!("guest: {line}");
        lines.drain(..lines.len().saturating_sub(KEPT_LINES - 1));
        lines.push_back(line);
    }
    Vec::from(lines).join("\n")
}

/// The guest's counter runs at the host's rate.
fn time_stamp_kilohertz() -> u128 {
    // Of several readings, the one that the scheduler disturbed least.
    let read_both = || {
        let reading = |_| (cores::cycles(), Instant::now(), cores::cycles());
        let best = (0..8).map(reading).min_by_key(|it| it.2.wrapping_sub(it.0));
        best.map(|it| (it.0, it.1)).expect("there are readings")
    };
    let start = read_both();
    thread::sleep(Duration::from_millis(20));
    let end = read_both();
    u128::from(end.0.wrapping_sub(start.0)) * 1_000_000 / (end.1 - start.1).as_nanos()
}
