//! An installed kernel, and its modules.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::tools;

const MODULES: &str = "/lib/modules";
const PACKAGES: &str = "linux-image-amd64 (on Ubuntu, linux-image-generic)";

/// What the guest needs to reach the host's files and streams.
const BOOT_DRIVERS: [&str; 5] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
];
pub const CARD_DRIVERS: [&str; 3] = ["mlx5_core", "mlx5_ib", "ib_uverbs"];

pub struct Kernel {
    release: String,
    /// Each module's file, and then the files that it needs, of which the last is loaded first.
    dependencies: String,
    built_in: String,
}

impl Kernel {
    /// The one named, or else the newest that has all the drivers.
    pub fn find(release: Option<&str>) -> Result<Self> {
        if let Some(release) = release {
            return Self::open(release).with_context(|| format!("cannot boot kernel {release}"));
        }
        let entries = fs::read_dir(MODULES).into_iter().flatten().flatten();
        let mut releases =
            Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
        releases.sort_by_key(|release| numbers(release));
        let mut flaws = String::new();
        for release in releases.iter().rev() {
            match Self::open(release) {
                Ok(kernel) => return Ok(kernel),
                Err(flaw) => flaws += &format!(" ({release}: {flaw:#})"),
            }
        }
        bail!("{MODULES} has no kernel for the guest{flaws}; install the package {PACKAGES}")
    }

    fn open(release: &str) -> Result<Self> {
        let list = |name| tools::read(&Path::new(MODULES).join(release).join(name));
        let kernel = Self {
            release: release.to_owned(),
            dependencies: String::from_utf8(list("modules.dep")?)?,
            built_in: String::from_utf8(list("modules.builtin")?)?,
        };
        for driver in BOOT_DRIVERS.iter().chain(&CARD_DRIVERS) {
            kernel.files_of(driver)?;
        }
        let image = kernel.in_boot("vmlinuz");
        fs::metadata(&image).with_context(|| image.display().to_string())?;
        Ok(kernel)
    }

    fn in_boot(&self, name: &str) -> PathBuf {
        format!("/boot/{name}-{}", self.release).into()
    }

    /// An option that it was built with, such as `HZ`.
    pub fn option(&self, name: &str) -> Option<String> {
        let all = fs::read_to_string(self.in_boot("config")).ok()?;
        let prefix = format!("CONFIG_{name}=");
        all.lines()
            .find_map(|it| it.strip_prefix(&prefix))
            .map(Into::into)
    }

    /// In the order of loading. A driver that is built in has none.
    fn files_of(&self, driver: &str) -> Result<Vec<&str>> {
        let is_it = |file: &str| {
            let name = file.rsplit('/').next().and_then(|it| it.split_once(".ko"));
            name.is_some_and(|it| it.0.replace('-', "_") == driver)
        };
        let mut lines = self
            .dependencies
            .lines()
            .filter_map(|it| it.split_once(':'));
        match lines.find(|line| is_it(line.0)) {
            Some((file, needs)) => Ok(needs.split_whitespace().rev().chain([file]).collect()),
            None if self.built_in.lines().any(is_it) => Ok(Vec::new()),
            None => bail!("it has no module {driver}"),
        }
    }

    /// The modules that must be loaded before the host's files can be seen, unpacked and in order.
    pub fn boot_modules(&self) -> Result<Vec<Vec<u8>>> {
        let mut files = Vec::new();
        for driver in BOOT_DRIVERS {
            let mut further = self.files_of(driver)?;
            further.retain(|file| !files.contains(file));
            files.extend(further);
        }
        let directory = Path::new(MODULES).join(&self.release);
        let load = |file| tools::unpack(tools::read(&directory.join(file))?);
        files.into_iter().map(load).collect()
    }

    /// What QEMU boots. An emulated kernel takes seconds to unpack itself, so that is done here if
    /// it has the PVH entry, by which QEMU can start the result.
    pub fn image(&self) -> Result<Vec<u8>> {
        let path = self.in_boot("vmlinuz");
        let image = fs::read(&path).map_err(|error| match (error.kind(), path.display()) {
            (ErrorKind::PermissionDenied, path) => {
                anyhow!("only root can read {path}; run `sudo chmod a+r {path}`")
            }
            (_, path) => anyhow!("cannot read {path}: {error}"),
        })?;
        let packed = payload(&image).filter(|_| self.option("PVH").is_some());
        let unpacked = packed.and_then(|it| tools::unpack(it.to_vec()).ok());
        Ok(unpacked
            .filter(|it| it.starts_with(b"\x7fELF"))
            .unwrap_or(image))
    }
}

/// The packed kernel inside a bzImage, by the header of Linux's boot protocol.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let setup_sectors = usize::from(*image.get(0x1f1)?) + 1;
    let start = setup_sectors * 512 + word(0x248)?;
    // Its last word is the unpacked size.
    image.get(start..)?.get(..word(0x24c)?.checked_sub(4)?)
}

fn numbers(release: &str) -> Vec<u32> {
    let parts = release.split(|it: char| !it.is_ascii_digit());
    parts.filter_map(|it| it.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_their_numbers() {
        assert!(numbers("6.12.0-9-amd64") > numbers("6.8.0-100-generic"));
        assert!(numbers("6.1.0-10-amd64") > numbers("6.1.0-9-amd64"));
    }

    #[test]
    fn a_module_comes_after_those_that_it_needs() {
        let kernel = Kernel {
            release: String::new(),
            dependencies: "a/x-9p.ko.zst:\nfs/9p.ko.zst: net/9pnet.ko.zst fs/netfs.ko.zst\n".into(),
            built_in: "drivers/virtio-pci.ko\n".into(),
        };
        let files = ["fs/netfs.ko.zst", "net/9pnet.ko.zst", "fs/9p.ko.zst"];
        assert_eq!(kernel.files_of("9p").unwrap(), files);
        assert!(kernel.files_of("virtio_pci").unwrap().is_empty());
        let lack = kernel.files_of("mlx5_ib").unwrap_err();
        assert_eq!(lack.to_string(), "it has no module mlx5_ib");
    }
}
