//! Tells `src/release.rs` which DPDK it is built for.

/// The releases that changed something there, as year and month.
const CHANGES: [(u32, u32); 3] = [(24, 3), (25, 11), (26, 7)];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let release = std::env::var("DEP_RTE_ETHDEV_RELEASE").expect("dpdk-sys sets it");
    for (year, month) in CHANGES {
        let name = format!("since_dpdk_{year}_{month:02}");
        println!("cargo::rustc-check-cfg=cfg({name})");
        if release >= format!("{year}{month:02}") {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
