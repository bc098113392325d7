//! The direction of the dependencies, as docs/architecture.md gives it. This reads the sources, and
//! builds none of them: `cargo test -p pollux-layers`.

mod checks;
mod source;

use std::env;
use std::path::Path;

use source::Crate;

const LIBRARIES: [&str; 7] = [
    "dpdk_sys",
    "pollux_ethdev",
    "pollux_mempool",
    "pollux_pmd",
    "pollux_sim",
    "rdma_core_sys",
    "rte_net_pollux",
];

/// Each crate's root, and which of the libraries it may name.
#[rustfmt::skip]
const PRODUCT: [(&str, &[&str]); 6] = [
    ("mempool/src/lib.rs", &[]),
    ("ethdev/src/lib.rs", &["pollux_mempool"]),
    ("pmd/src/lib.rs", &["pollux_mempool", "pollux_ethdev", "rdma_core_sys"]),
    ("dpdk/src/lib.rs", &["pollux_mempool", "pollux_ethdev", "pollux_pmd", "dpdk_sys"]),
    ("cli/src/main.rs", &["pollux_mempool", "pollux_ethdev", "pollux_pmd", "pollux_sim"]),
    ("sim/src/lib.rs", &["pollux_sim"]),
];

const OTHER_ROOTS: [&str; 6] = [
    "sys/dpdk-sys/build/main.rs",
    "sys/dpdk-sys/src/lib.rs",
    "tests/fuzz/src/lib.rs",
    "tests/src/bin/compare/main.rs",
    "tests/src/lib.rs",
    "tests/tests/e2e/main.rs",
];

fn read(root: &str) -> Crate {
    let here = env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    Crate::read(&Path::new(&here).join("../..").join(root))
}

#[track_caller]
fn require_none(complaints: Vec<String>) {
    assert!(complaints.is_empty(), "\n{}\n", complaints.join("\n"));
}

fn in_crate(root: &str, complaints: Vec<String>) -> impl Iterator<Item = String> {
    complaints
        .into_iter()
        .map(move |it| format!("{root}: {it}"))
}

#[test]
fn crates_depend_one_way_and_the_simulator_on_none() {
    let check = |(root, allowed): (&'static str, &[&str])| {
        let mut others = LIBRARIES.to_vec();
        others.retain(|it| !allowed.contains(it));
        in_crate(root, read(root).never_names(&others, None))
    };
    require_none(PRODUCT.into_iter().flat_map(check).collect());
    require_none(read("sim/src/lib.rs").borrows_no_file());
}

#[test]
fn ethdev_and_mempool_name_nothing_of_mlx5() {
    for root in ["ethdev/src/lib.rs", "mempool/src/lib.rs"] {
        let words = ["mlx5", "connectx", "ibv_", "wqe", "cqe"];
        require_none(in_crate(root, read(root).never_names(&words, None)).collect());
    }
}

#[test]
fn the_data_path_rests_only_on_formats_and_memory() {
    let pmd = read("pmd/src/lib.rs");
    let complaints = [
        pmd.confines("prm", |_| false),
        pmd.confines("memory", |it| it == "prm"),
        pmd.confines("datapath", |it| it == "prm" || it == "memory"),
    ];
    require_none(complaints.concat());
}

#[test]
fn only_hw_names_rdma_core() {
    let words = ["rdma_core_sys", "ibv_", "mlx5dv", "hw::verbs"];
    require_none(read("pmd/src/lib.rs").never_names(&words, Some("hw")));
}

#[test]
fn the_simulated_card_knows_no_front() {
    let sim = read("sim/src/lib.rs");
    let complaints = [
        sim.never_names(&["uverbs"], Some("front")),
        sim.confines("card", |it| it != "front"),
    ];
    require_none(complaints.concat());
}

#[test]
fn no_siblings_import_each_other_in_a_circle() {
    let roots = PRODUCT.map(|it| it.0).into_iter().chain(OTHER_ROOTS);
    let circles = roots.flat_map(|root| in_crate(root, read(root).circles()));
    require_none(circles.collect());
}
