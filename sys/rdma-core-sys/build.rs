//! Generates the bindings from the installed headers, with a C shim for each inline function.

use std::error::Error;
use std::path::PathBuf;

/// All of these are in rdma-core 32 (2020), so no particular release or OFED is needed.
const FUNCTIONS: &[&str] = &[
    "ibv_(get|free)_device_list|ibv_get_device_name|ibv_(open|close)_device",
    "ibv_query_(device_ex|rt_values_ex)|___ibv_query_port",
    "ibv_(get|ack)_async_event|ibv_event_type_str",
    "ibv_(alloc|dealloc)_(pd|td)|ibv_alloc_parent_domain|ibv_reg_mr_iova2|ibv_dereg_mr",
    "ibv_(create|destroy)_comp_channel|ibv_get_cq_event|ibv_ack_cq_events",
    "ibv_destroy_cq|ibv_(create|modify|destroy)_wq|ibv_(create|destroy)_rwq_ind_table",
    "ibv_create_qp_ex|ibv_(modify|query|destroy)_qp|ibv_modify_qp_rate_limit",
    "ibv_(create|destroy)_flow|ibv_(create|destroy|read)_counters|ibv_attach_counters_point_flow",
    "ibv_qp_to_qp_ex|ibv_wr_(start|send|set_sge|abort)",
    "mlx5dv_((open|query)_device|set_context_attr|get_clock_info|init_obj|create_(cq|wq|qp))",
    "mlx5dv_((create|destroy)_flow_matcher|create_flow|pp_(alloc|free))",
    "mlx5dv_create_flow_action_(modify_header|packet_reformat)|ibv_destroy_flow_action",
    "mlx5dv_devx_(general_cmd|obj_(create|modify|query|destroy)|(qp|wq)_query|ind_tbl_modify)",
    "_mlx5dv_query_port",
    "mlx5dv_devx_(umem_(reg|dereg)|(alloc|free)_uar|query_eqn)",
    "mlx5dv_devx_((create|destroy)_event_channel|subscribe_devx_event|get_event)",
];

/// Types that are passed as integers or through void pointers, so that no function names them.
const TYPES: &[&str] = &[
    "ibv_(access_flags|device_cap_flags|raw_packet_caps|values_mask|read_counters_flags)",
    "ibv_(wq_(flags|attr_mask|init_attr_mask)|qp_(attr_mask|init_attr_mask))",
    "ibv_rx_hash_(fields|function_flags)|ibv_flow_(spec_.*|flags)",
    "mlx5dv_(context_(comp_mask|flags)|ctx_allocators|obj_type|qp_create_flags|qp_comp_mask)",
    "mlx5dv_((cq|wq|qp)_init_attr_(mask|flags)|cqe_comp_res_format)",
    "mlx5_ib_uapi_query_port_flags",
    "mlx5dv_(sw_parsing_offloads|tunnel_offloads|context_attr_flags)",
    "ibv_qp_create_send_ops_flags|mlx5_ib_uapi_uar_alloc_type",
];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    if is_for_docs_rs() {
        // It has no rdma-core and links nothing, so the package brings bindings for it.
        std::fs::copy("docs-rs/bindings.rs", out.join("bindings.rs"))?;
        println!("cargo::rustc-env=LIBRARY_VERSIONS=none");
        return Ok(());
    }
    let find = |name, link| {
        let found = pkg_config::Config::new().cargo_metadata(link).probe(name);
        found.map_err(|error| {
            eprintln!("{error}");
            format!(
                "{name} is missing: install libibverbs-dev (Debian) or rdma-core-devel (Fedora)"
            )
        })
    };
    let mlx5 = find("libmlx5", false)?;
    let includes = mlx5.include_paths.iter();
    let shims = out.join("shims");
    bindgen::builder()
        .header("wrapper.h")
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_function(FUNCTIONS.join("|"))
        .allowlist_type(TYPES.join("|"))
        .allowlist_var("IBV_LINK_LAYER_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .wrap_static_fns(true)
        .wrap_static_fns_path(&shims)
        .wrap_static_fns_suffix("_pollux_shim")
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    cc::Build::new()
        .file(shims.with_extension("c"))
        .include(".")
        .includes(&mlx5.include_paths)
        .warnings_into_errors(true)
        .extra_warnings(false)
        .compile("rdma_core_shims");
    // The libraries come after the shims, which need them.
    find("libmlx5", true)?;
    let verbs = find("libibverbs", true)?;
    println!(
        "cargo::rustc-env=LIBRARY_VERSIONS=libibverbs {}, libmlx5 {}",
        verbs.version, mlx5.version
    );
    Ok(())
}

/// `scripts/crates` has a variable of its own, as `DOCS_RS` makes other crates ask for nightly Rust.
fn is_for_docs_rs() -> bool {
    ["DOCS_RS", "POLLUX_DOCS_RS"].iter().any(|name| {
        println!("cargo::rerun-if-env-changed={name}");
        std::env::var_os(name).is_some()
    })
}
