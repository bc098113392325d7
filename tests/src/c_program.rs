//! C programs on the installed DPDK, built for a test.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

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

/// Compiles all the C files of a directory into one program, once in each run of the tests.
fn compile(directory: &Path, options: &[String]) -> PathBuf {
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
        let mut compiler = Command::new("cc");
        compiler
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
    let library = simulator_library();
    let options = [
        "-O1".into(),
        "-Wall".into(),
        "-Werror".into(),
        format!("-I{}/sim/include", workspace().display()),
        library.display().to_string(),
    ];
    compile(&workspace().join(directory), &options)
}

/// One of DPDK's own examples, as Debian ships it.
pub fn dpdk_example(name: &str) -> PathBuf {
    let examples = "/usr/share/dpdk/examples";
    compile(
        &Path::new(examples).join(name),
        &[format!("-I{examples}/common")],
    )
}
