//! What is measured. Each row changes one thing from the first.

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    /// A work of `tests/c/bench`, or [`L3FWD`].
    pub work: &'static str,
    /// With the FCS; 0 is IMIX.
    pub frame: u32,
    pub burst: u32,
    pub descriptors: u32,
    pub queues: u32,
    pub runs: &'static str,
    /// RSS hashes and checksum status.
    pub rx_offloads: bool,
    pub fast_free: bool,
    pub free_running: bool,
    pub non_cached_doorbell: bool,
    /// For every contender.
    pub devargs: &'static str,
    /// The simulator's SPEC, and device arguments for the plugin alone.
    pub card: &'static str,
    pub own_devargs: &'static str,
    /// A cap for ours.
    pub simd: &'static str,
    /// Other device arguments that may suit the row. Stock is given the best of them, on the better
    /// of DevX and verbs.
    pub stock_choices: &'static [&'static str],
    /// Whether `pollux bench` can do it.
    pub native: bool,
    /// Whether verbs can. If not, DevX runs in its place.
    pub verbs: bool,
}

const FIRST: Row = Row {
    name: "64 bytes, long runs",
    work: "io",
    frame: 64,
    burst: 32,
    descriptors: 256,
    queues: 1,
    runs: "long",
    rx_offloads: true,
    fast_free: true,
    free_running: false,
    non_cached_doorbell: false,
    devargs: "",
    card: "",
    own_devargs: "",
    simd: "avx512",
    stock_choices: &[""],
    native: true,
    verbs: true,
};

impl Row {
    /// Every way to run stock, as device arguments.
    pub fn stock_contenders(&self) -> Vec<String> {
        let on_verbs = |choice: &str| -> String {
            format!("dv_flow_en=0,{choice}")
                .trim_end_matches(',')
                .into()
        };
        let both = |&choice: &&str| [choice.into(), on_verbs(choice)];
        let ways = self.stock_choices.iter().flat_map(both);
        ways.step_by(if self.verbs { 1 } else { 2 }).collect()
    }
}

pub const L3FWD: &str = "l3fwd";

/// As DPDK's l2fwd runs.
const BARE: Row = Row {
    rx_offloads: false,
    native: false,
    ..FIRST
};

/// Stock's striding queue attaches long frames to their mbufs, which rules fast free out.
const STRIDING: Row = Row {
    devargs: "mprq_en=1,rxqs_min_mprq=1",
    descriptors: 2048,
    fast_free: false,
    stock_choices: VECTOR_OR_NOT,
    ..FIRST
};

const EMPW_OR_NOT: &[&str] = &["", "txq_mpw_en=0"];
const VECTOR_OR_NOT: &[&str] = &["", "rx_vec_en=0"];
/// From eight queues up, both drivers copy short packets into descriptors, to spare a real card.
const NO_INLINING: &str = "txqs_min_inline=255";

#[rustfmt::skip]
pub const ALL: &[Row] = &[
    FIRST,
    Row { name: "short runs", runs: "short", ..FIRST },
    Row { name: "no compression", runs: "off", ..FIRST },
    Row { name: "enhanced compression, ours only", card: "model=cx6dx", own_devargs: "rxq_cqe_comp_en=enhanced", native: false, ..FIRST },
    Row { name: "no fast free", fast_free: false, ..FIRST },
    Row { name: "no compression or fast free", runs: "off", fast_free: false, ..FIRST },
    Row { name: "no Rx offloads", ..BARE },
    Row { name: "no Rx offloads or compression", runs: "off", ..BARE },
    Row { name: "no Rx offloads or fast free", fast_free: false, ..BARE },
    Row { name: "no Rx offloads, compression or fast free", runs: "off", fast_free: false, ..BARE },
    Row { name: "capped at AVX2", simd: "avx2", ..FIRST },
    Row { name: "capped at SSE", simd: "sse", ..FIRST },
    Row { name: "free-running", free_running: true, ..FIRST },
    Row { name: "non-cached doorbell", non_cached_doorbell: true, ..FIRST },
    Row { name: "512 bytes", frame: 512, ..FIRST },
    Row { name: "1518 bytes", frame: 1518, ..FIRST },
    Row { name: "IMIX", frame: 0, ..FIRST },
    // Stock's vector routine receives nothing in bursts of under four.
    Row { name: "bursts of 1", burst: 1, stock_choices: &["rx_vec_en=0"], ..FIRST },
    Row { name: "bursts of 4", burst: 4, stock_choices: VECTOR_OR_NOT, ..FIRST },
    Row { name: "bursts of 64", burst: 64, stock_choices: &["", "sq_db_nc=2"], ..FIRST },
    Row { name: "rings of 4096", descriptors: 4096, ..FIRST },
    Row { name: "Rx only", work: "rx", ..FIRST },
    Row { name: "Tx only", work: "tx", ..FIRST },
    Row { name: "MAC swap", work: "macswap", ..FIRST },
    Row { name: "16 queues", queues: 16, devargs: NO_INLINING, ..FIRST },
    Row { name: "16 queues, inlining", queues: 16, ..FIRST },
    Row { name: "16 queues, rings of 4096", queues: 16, descriptors: 4096, devargs: NO_INLINING, ..FIRST },
    Row { name: "an empty poll", work: "empty", stock_choices: VECTOR_OR_NOT, ..FIRST },
    Row { name: "scatter, 9018 bytes", frame: 9018, descriptors: 1024, fast_free: false, native: false, ..FIRST },
    Row { name: "striding queue", ..STRIDING },
    Row { name: "striding queue, 1518 bytes", frame: 1518, ..STRIDING },
    Row { name: "checksum offload", work: "checksum", ..FIRST },
    Row { name: "offloads that differ", work: "mixed", stock_choices: EMPW_OR_NOT, native: false, ..FIRST },
    Row { name: "VLAN insertion", work: "vlan", stock_choices: EMPW_OR_NOT, native: false, ..FIRST },
    Row { name: "TSO, 4 segments", work: "tso", native: false, ..FIRST },
    Row { name: "LRO, 8 segments, Rx only", work: "lro", descriptors: 1024, native: false, verbs: false, ..FIRST },
    Row { name: "DPDK's l3fwd", work: L3FWD, native: false, ..FIRST },
    Row { name: "router", work: "router", ..FIRST },
    Row { name: "router, software checksums", work: "router-software", ..FIRST },
    Row { name: "generator", work: "generator", ..FIRST },
];
