//! Tells the code which DPDK it is built for.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(since_dpdk_24_03)");
    let release = std::env::var("DEP_RTE_ETHDEV_RELEASE").expect("dpdk-sys sets it");
    if release.as_str() >= "2403" {
        println!("cargo::rustc-cfg=since_dpdk_24_03");
    }
}
