//! Generates bindings to the installed DPDK, and compiles the shims.

mod constants;
mod source;

use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

/// `rte_log` is part of `rte_eal` before DPDK 23.11.
const LIBRARIES: &str =
    "rte_security rte_cryptodev rte_ethdev rte_mbuf rte_mempool rte_eal rte_log";
/// DPDK counts buses as drivers, so its pkg-config file leaves them out.
const BUSES: [&str; 3] = ["rte_bus_auxiliary", "rte_bus_pci", "rte_bus_vdev"];

const FUNCTIONS: &str = "shim_.*|rte_(pci|auxiliary)_(un)?register|rte_vdev_register|\
    rte_eth_switch_domain_(alloc|free)|rte_bus_find_by_name|\
    rte_eal_process_type|rte_eal_has_hugepages|rte_mp_(action_register|request_sync|reply)|\
    rte_memzone_(reserve|lookup)|rte_eth_dev_attach_secondary|rte_version.*|\
    rte_thread_is_intr|rte_eal_alarm_set|rte_socket_id|rte_z?malloc_socket|rte_free|\
    rte_log|rte_log_can_log|rte_log_register_type_and_pick_level|\
    rte_eth_dev_(allocated?|release_port|probing_finish|callback_process|close|stop)|\
    rte_eth_pkt_burst_dummy|rte_eth_speed_bitflag|rte_flow_error_set|rte_intr_.*|\
    rte_mem_(event_callback_register|virt2memseg|virt2memseg_list)|rte_mcfg_mem_read_.*|\
    rte_mempool_(walk|event_callback_register|create|free|avail_count)|\
    rte_cryptodev_(allocate_driver|stop|pmd_(create|destroy|probing_finish|get_named_dev))|\
    rte_security_dynfield_register|rte_mbuf_dyn.*|rte_pktmbuf_(pool_create|free_bulk)";
const TYPES: &str = "rte_mbuf_ext_shared_info|rte_pktmbuf_pool_private|rte_flow_ops|\
    rte_security_(ctx|ops)|rte_crypto_(sym_op|op_status|op_sess_type)|\
    rte_flow_action_(rss|age|set_meta|set_tag|raw_(en|de)cap)|rte_flow_query_(count|age)";
const VARIABLES: &str = "rte_mempool_ops_table|rte_eth_devices|rte_eth_fp_ops|\
    rte_flow_dynf_metadata_(offs|mask)|RTE_MBUF_DYN(FIELD|FLAG)_.*_NAME";

fn main() -> ExitCode {
    let outcome = match is_for_docs_rs() {
        true => fs::read_to_string("docs-rs/bindings.rs").map_err(Into::into),
        false => generate(),
    };
    match outcome.and_then(|bindings| install(&bindings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// The first line of the bindings names their release. docs.rs has no DPDK and links nothing, so the
/// package brings bindings for it.
fn install(bindings: &str) -> Result<(), Box<dyn Error>> {
    let release = bindings
        .lines()
        .next()
        .and_then(|it| it.strip_prefix("// "));
    let release = release.and_then(source::release);
    let (year, month) = release.ok_or("DPDK's version is unreadable")?;
    println!("cargo::metadata=release={year}{month:02}");
    println!(
        "cargo::metadata=crypto={}",
        bindings.contains("rte_security_ops")
    );
    let out = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(out.join("bindings.rs"), bindings)?)
}

fn generate() -> Result<String, Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    let dpdk = pkg_config::Config::new()
        .atleast_version("22.11")
        .cargo_metadata(false)
        .probe("libdpdk")?;

    let cflags = Command::new(env::var("PKG_CONFIG").unwrap_or("pkg-config".into()))
        .args(["--cflags", "libdpdk"])
        .output()?;
    let cflags = String::from_utf8(cflags.stdout)?;
    let mut flags: Vec<_> = cflags.split_whitespace().map(String::from).collect();
    flags.extend(["-DALLOW_INTERNAL_API", "-DALLOW_EXPERIMENTAL_API"].map(String::from));
    // Searched last, so that the tree supplies only what is not installed.
    for directory in source::header_directories(&dpdk.version)? {
        flags.push(format!("-idirafter{}", directory.display()));
    }

    let mut shim = cc::Build::new();
    shim.flags(&flags).flag("-fvisibility=hidden").opt_level(2);
    let mut preprocessor = shim.get_compiler().to_command();
    let defines = preprocessor.args(["-dM", "-E", "c/shim.h"]).output()?;
    shim.file("c/shim.c").try_compile("dpdk_shim")?;

    let definitions = constants::definitions(&String::from_utf8(defines.stdout)?);
    let header = format!("#include <shim.h>\n{definitions}");

    for directory in &dpdk.link_paths {
        println!("cargo::rustc-link-search=native={}", directory.display());
    }
    let installed = |name: &&str| dpdk.libs.iter().any(|library| library == name);
    for library in LIBRARIES.split(' ').filter(installed).chain(BUSES) {
        println!("cargo::rustc-link-lib={library}");
    }
    Ok(format!(
        "// {}\n{}",
        dpdk.version,
        bindings(&header, &flags)?
    ))
}

fn bindings(header: &str, flags: &[String]) -> Result<String, bindgen::BindgenError> {
    let bindings = bindgen::builder()
        .header_contents("bound.h", header)
        .clang_args(flags)
        .clang_arg("-Ic")
        .allowlist_function(FUNCTIONS)
        .allowlist_type(TYPES)
        .allowlist_var(VARIABLES)
        .allowlist_var(format!("{}.*", constants::MARK))
        .blocklist_type("rte_mbuf")
        .blocklist_var(format!("{}RTE_ETH_RSS_L3_SRC_ONLY", constants::MARK))
        .opaque_type("_IO_FILE")
        .generate_comments(false)
        .generate_cstr(true)
        .prepend_enum_name(false)
        .derive_debug(false)
        .derive_default(true)
        .merge_extern_blocks(true)
        .use_core()
        .generate()?;
    Ok(bindings.to_string().replace(constants::MARK, ""))
}

/// `scripts/crates` has a variable of its own, as `DOCS_RS` makes other crates ask for nightly Rust.
fn is_for_docs_rs() -> bool {
    ["DOCS_RS", "POLLUX_DOCS_RS"].iter().any(|name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).is_some()
    })
}
