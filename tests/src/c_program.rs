//! C programs on the installed DPDK, built for a test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use pollux_pmd::Simd;

use crate::built::{build, simulator_library, workspace};
use crate::process::run;

/// What `pkg-config` prints for these arguments, as words.
pub fn pkg_config(arguments: &str, search_path: Option<&Path>) -> Vec<String> {
    let mut command = Command::new("pkg-config");
    command.args(arguments.split(' '));
    command.envs(search_path.map(|path| ("PKG_CONFIG_PATH", path)));
    let words = run(&mut command).succeeded().stdout;
    words.split_whitespace().map(String::from).collect()
}

/// The installed DPDK's release, such as `(22, 11)`.
pub fn dpdk_release() -> (u32, u32) {
    let version = pkg_config("--modversion libdpdk", None).remove(0);
    let mut numbers = version.split('.').map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// What `harness.h` prints of a port whose routines have this level.
pub fn routines(level: Simd) -> String {
    format!("receives with {level}, sends with {level}\n")
}

/// Compiles all the C files of a directory into one program, once in each run of the tests.
fn compile(directory: &Path, options: &[&str]) -> PathBuf {
    static COMPILED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let programs = build("--lib").join("c");
    let program = programs.join(directory.file_name().unwrap());
    let mut compiled = COMPILED.lock().expect("an earlier compilation failed");
    if compiled.insert(program.clone()) {
        fs::create_dir_all(programs).unwrap();
        let files = fs::read_dir(directory).expect("scripts/setup installs the sources");
        let files = files.map(|entry| entry.unwrap().path());
        // l3fwd's route parsers are included by its other files.
        let is_unit = |name: &str| name.ends_with(".c") && !name.ends_with("_route_parse.c");
        let named = env::var("TARGET_CC").unwrap_or("cc".into());
        let mut words = named.split(' ');
        let mut compiler = Command::new(words.next().unwrap());
        compiler
            .args(words)
            .args(files.filter(|path| is_unit(&path.to_string_lossy())))
            .args(["-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API", "-o"])
            .arg(&program)
            .args(options)
            .args(pkg_config("--cflags --libs libdpdk", None));
        run(&mut compiler).succeeded();
    }
    program
}

/// The program in a directory of the checkout, which drives the simulator itself.
pub fn with_simulator(directory: &str) -> PathBuf {
    ours(directory, &[&simulator_library().to_string_lossy()])
}

/// The library in a directory of the checkout, to preload behind the simulator.
pub fn to_preload(directory: &str) -> PathBuf {
    ours(directory, &["-shared", "-fPIC"])
}

/// The program in a directory of the checkout, which calls rdma-core and knows no simulator.
pub fn on_rdma_core(directory: &str) -> PathBuf {
    ours(directory, &["-libverbs", "-lmlx5"])
}

fn ours(directory: &str, linking: &[&str]) -> PathBuf {
    let include = format!("-I{}/sim/include", workspace().display());
    let options = [&["-O1", "-Wall", "-Werror", &include], linking].concat();
    compile(&workspace().join(directory), &options)
}

/// One of DPDK's own examples, as it installs them.
pub fn dpdk_example(name: &str) -> PathBuf {
    let prefix = pkg_config("--variable=prefix libdpdk", None).remove(0);
    let examples = format!("{prefix}/share/dpdk/examples");
    compile(
        &Path::new(&examples).join(name),
        &[&format!("-I{examples}/common")],
    )
}

/// The device arguments that let DPDK's own driver run on a card without DevX.
pub fn stock_without_devx() -> &'static str {
    // From 25.07, it by default keeps its send queues in memory that only DevX can register.
    match dpdk_release() >= (25, 7) {
        true => "dv_flow_en=0,txq_mem_algn=0",
        false => "dv_flow_en=0",
    }
}
