//! Finds the source tree that holds DPDK's driver headers, which distributions do not install.

use std::path::{Path, PathBuf};
use std::{env, fs};

const HEADER_DIRECTORIES: [&str; 7] = [
    "lib/cryptodev",
    "lib/eal/include",
    "lib/ethdev",
    "lib/security",
    "drivers/bus/auxiliary",
    "drivers/bus/pci",
    "drivers/bus/vdev",
];

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The year and month of a version such as `22.11.4`.
pub fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

/// The directories of the driver headers that belong to the `installed` version.
pub fn header_directories(installed: &str) -> Result<Vec<PathBuf>, String> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let tree = variable("DPDK_SOURCE").map_or(workspace.join(".dpdk-source"), PathBuf::from);
    let remedy = format!(
        "Run scripts/setup, or name a source tree of DPDK {installed} \
         with DPDK_SOURCE or meson's -Ddpdk_source"
    );
    let version_file = tree.join("VERSION");
    println!("cargo::rerun-if-changed={}", version_file.display());
    let version = fs::read_to_string(&version_file).map_err(|error| {
        let file = version_file.display();
        format!("DPDK's driver headers are missing ({file}: {error}). {remedy}")
    })?;
    let version = version.trim();

    let mismatch = format!(
        "{} is DPDK {version}, but the installed library is {installed}. {remedy}",
        tree.display()
    );
    if release(version) != release(installed) {
        return Err(mismatch);
    }
    if version != installed && variable("DPDK_ANY_PATCH_LEVEL").as_deref() != Some("true") {
        return Err(format!(
            "{mismatch}. If you know that their driver headers agree, \
             set DPDK_ANY_PATCH_LEVEL=true or meson's -Ddpdk_any_patch_level=true"
        ));
    }
    Ok(HEADER_DIRECTORIES.map(|path| tree.join(path)).into())
}
