//! Tells `src/release.rs` which DPDK it is built for, and the rest whether that has its crypto libraries.

/// The releases that changed something there, as year and month.
const CHANGES: [(u32, u32); 4] = [(23, 7), (24, 3), (25, 11), (26, 7)];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let release = std::env::var("DEP_RTE_ETHDEV_RELEASE").expect("dpdk-sys sets it");
    println!("cargo::rustc-check-cfg=cfg(dpdk_has_crypto)");
    if std::env::var("DEP_RTE_ETHDEV_CRYPTO").is_ok_and(|it| it == "true") {
        println!("cargo::rustc-cfg=dpdk_has_crypto");
    }
    for (year, month) in CHANGES {
        let name = format!("since_dpdk_{year}_{month:02}");
        println!("cargo::rustc-check-cfg=cfg({name})");
        if release >= format!("{year}{month:02}") {
            println!("cargo::rustc-cfg={name}");
        }
    }
}
