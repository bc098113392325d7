//! What our DPDK driver does beyond what the differential test can ask of both.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pollux_tests::built::{self, on_simulator, workspace};
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::process::{Running, run};
use pollux_tests::setup::{levels, widest};
use pollux_tests::{c_program, dpdk, frames};

fn program(name: &str, devargs: &str) -> Command {
    let mut command = Command::new(c_program::with_simulator(&format!("tests/c/{name}")));
    dpdk::with_plugin(command.arg("")).args(["-a", &format!("7f:00.0,{devargs}")]);
    command
}

#[test]
fn every_kind_of_pool_and_buffer_comes_out_whole() {
    for level in levels() {
        let mut command = program("memory", &format!("simd={level}"));
        let outcome = run(&mut command).succeeded().printed("rte_extmem_register");
        outcome.printed(&c_program::routines(level));
    }
}

fn changing_memory(case: &str) {
    run(program("changing_memory", "").env("CASE", case)).succeeded();
}

#[test]
fn external_memory_that_is_registered_anew_gets_a_new_key() {
    changing_memory("external");
}

#[test]
fn a_heap_that_is_added_anew_gets_a_new_key_though_dpdk_tells_nothing() {
    changing_memory("heap");
}

#[test]
fn a_page_that_dpdk_frees_is_unpinned_at_once() {
    changing_memory("pages");
}

#[test]
fn queues_stop_and_recover_and_events_reach_the_application() {
    let outcome = run(&mut program("events", "")).succeeded();
    outcome.printed(&c_program::routines(widest()));
}

#[test]
fn a_removed_port_can_be_closed_from_its_own_callback() {
    run(program("events", "").env("CLOSE_IN_CALLBACK", "1")).succeeded();
}

#[test]
fn ports_are_found_by_address_and_keep_their_rules_apart() {
    let mut command = Command::new(c_program::with_simulator("tests/c/two_ports"));
    let devices = [0, 1].map(|port| format!("--vdev=net_pollux{port},pci=7f:00.{port}"));
    run(dpdk::with_plugin(&mut command)
        .arg("--no-pci")
        .args(devices))
    .succeeded();
}

#[test]
fn the_build_refuses_a_source_tree_of_another_version() {
    // Through cargo, another tree would have the other tests' plugin built anew.
    let outputs = fs::read_dir(built::build("--lib").join("build")).unwrap();
    let script = outputs
        .map(|entry| entry.unwrap().path().join("build-script-main"))
        .filter(|path| path.exists() && path.to_string_lossy().contains("dpdk-sys-"))
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap();
    let installed = c_program::pkg_config("--modversion libdpdk", None).remove(0);
    let other_patch = format!("{}.99", installed.rsplit_once('.').unwrap().0);
    let tree = tempfile::tempdir().unwrap();
    for (version, any_patch_level, remedy) in [
        ("21.11.0", "true", "-Ddpdk_source"),
        (&other_patch, "", "-Ddpdk_any_patch_level=true"),
    ] {
        fs::write(tree.path().join("VERSION"), format!("{version}\n")).unwrap();
        let outcome = run(Command::new(&script)
            .env("DPDK_SOURCE", tree.path())
            .env("DPDK_ANY_PATCH_LEVEL", any_patch_level));
        assert_eq!(outcome.status.code(), Some(1), "{}", outcome.stderr);
        let cause = format!("is DPDK {version}, but the installed library is {installed}");
        outcome.printed(&cause).printed(remedy);
    }
}

#[test]
fn meson_installs_a_driver_that_links_statically() {
    let input = frames::mixed(5000, 6);
    let scratch = Scratch::with_input(&input);
    let (build, prefix) = (scratch.path("build"), scratch.path("prefix"));
    built::build("--lib");
    // Selecting the tests too keeps cargo from building everything anew with fewer features.
    let (wrapper, machine) = (scratch.path("cargo"), scratch.path("native.ini"));
    fs::write(
        &wrapper,
        "#!/bin/sh\nexec cargo \"$@\" --workspace --test e2e --lib --bins\n",
    )
    .unwrap();
    fs::write(
        &machine,
        format!("[binaries]\ncargo = '{}'", wrapper.display()),
    )
    .unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let mut setup = Command::new("meson");
    setup.args(["setup", "--buildtype=debug", "--libdir=lib", "--prefix"]);
    run(setup
        .args([&prefix, &build, workspace()])
        .arg("--native-file")
        .arg(machine))
    .succeeded();
    let mut install = built::outside_cargo("meson");
    Running::spawn(install.args(["install", "-C"]).arg(&build))
        .finish()
        .succeeded();
    for file in ["bin/pollux", "lib/libpollux_sim.so"] {
        assert!(prefix.join(file).exists(), "no {file}");
    }
    let plugin = fs::read(prefix.join("lib/librte_net_pollux.so")).unwrap();
    assert!(!plugin.windows(10).any(|bytes| bytes == b"pollux_sim"));

    let search_path = prefix.join("lib/pkgconfig");
    let flags = c_program::pkg_config("--static --cflags --libs pollux-dpdk", Some(&search_path));
    let mut compiler = Command::new("cc");
    compiler
        .args(["-Wall", "-Werror", "-o"])
        .arg(scratch.path("reflect"));
    run(compiler
        .arg(workspace().join("examples/c/reflect.c"))
        .args(flags))
    .succeeded();
    fs::remove_dir_all(prefix).unwrap();

    let mut command = on_simulator(
        &["rx=in.pcap,tx=out.pcap,release=go"],
        scratch.path("reflect"),
    );
    command
        .current_dir(&scratch)
        .args(dpdk::eal_options())
        .args(["-a", "7f:00.0"]);
    let mut reflect = Running::spawn(&mut command);
    scratch.release_on(&mut reflect, "reflecting on port 0");
    reflect.wait_until("reflecting everything", |_| scratch.output_is_complete());
    reflect
        .interrupt()
        .succeeded()
        .printed("net_pollux reflected 5000 frames");
    assert_same(&scratch.take_output(), &input);
}
