//! The arguments after a device's name. They keep the names and defaults of DPDK's mlx5 driver.

use std::ops::RangeInclusive;

use pollux_ethdev::driver::Arguments;
use pollux_ethdev::{Error, Result, Simd};

use crate::memory::cache_line;
use crate::prm::MiniFormat;
use crate::representors::Representors;

/// The ways to make a port's queues.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BackendChoice {
    /// By the firmware's own commands.
    Devx,
    /// By the kernel's.
    Verbs,
}

/// The settings. One that is `None` is chosen for each queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Devargs {
    /// The back end, from `backend` or `dv_flow_en`. By default it is DevX wherever that works.
    pub backend: Option<BackendChoice>,
    /// A cap on the instruction set, for both directions.
    pub simd: Option<Simd>,
    /// Vector receive routines.
    pub rx_vec_en: bool,
    /// Compressed completions.
    pub rxq_cqe_comp_en: bool,
    /// The format of compressed completions, if `rxq_cqe_comp_en` names one.
    pub mini_format: Option<MiniFormat>,
    /// Whether it asks for the enhanced layout.
    pub enhanced_compression: bool,
    /// Completion entries of 128 bytes, from `rxq_cqe_size`.
    pub wide_cqes: bool,
    /// Padding of received frames to the end of a cache line.
    pub rxq_pkt_pad_en: bool,
    /// Scatter, whether or not the application asks for it.
    pub rx_scatter_en: bool,
    /// Striding receive queues.
    pub mprq_en: bool,
    /// Log2 of the strides in a buffer.
    pub mprq_log_stride_num: Option<u32>,
    /// Log2 of the bytes in a stride.
    pub mprq_log_stride_size: Option<u32>,
    /// Longer frames stay in their strides, where packets can point into them.
    pub mprq_max_memcpy_len: u32,
    /// Striding is used from this many receive queues up.
    pub rxqs_min_mprq: u32,
    /// The bytes that each send descriptor must hold inline.
    pub txq_inline_min: Option<u32>,
    /// The most inline bytes in an ordinary send descriptor.
    pub txq_inline_max: Option<u32>,
    /// The longest packet that is inlined in a multi-packet descriptor.
    pub txq_inline_mpw: Option<u32>,
    /// Inlining is used from this many transmit queues up.
    pub txqs_min_inline: Option<u32>,
    /// Multi-packet send. By default the enhanced kind is on, and the legacy kind off.
    pub txq_mpw_en: Option<bool>,
    /// The nanoseconds between the CQEs of a clock queue, if sends are to be scheduled by one.
    pub tx_pp: Option<u32>,
    /// The nanoseconds by which a scheduled send starts early.
    pub tx_skew: i32,
    /// The least time for which LRO waits for another segment.
    pub lro_timeout_usec: u32,
    /// Log2 of the bytes in a hairpin's buffer.
    pub hp_buf_log_sz: Option<u32>,
    /// Whether a frame waits for a buffer of a receive queue, from bit 0 of `delay_drop`.
    pub delay_drop: bool,
    /// The same for a hairpin, from bit 1.
    pub delay_hairpin_drop: bool,
    /// The representors to open beside the uplink.
    pub representor: Option<Representors>,
}

impl Default for Devargs {
    fn default() -> Self {
        Self {
            backend: None,
            simd: None,
            rx_vec_en: true,
            rxq_cqe_comp_en: true,
            mini_format: None,
            enhanced_compression: false,
            wide_cqes: cache_line() >= 128,
            rxq_pkt_pad_en: false,
            rx_scatter_en: false,
            mprq_en: false,
            mprq_log_stride_num: None,
            mprq_log_stride_size: None,
            mprq_max_memcpy_len: 128,
            rxqs_min_mprq: 12,
            txq_inline_min: None,
            txq_inline_max: None,
            txq_inline_mpw: None,
            txqs_min_inline: None,
            txq_mpw_en: None,
            tx_pp: None,
            tx_skew: 0,
            lro_timeout_usec: 0,
            hp_buf_log_sz: None,
            delay_drop: false,
            delay_hairpin_drop: false,
            representor: None,
        }
    }
}

type Setter = fn(&mut Devargs, &str) -> Result<()>;

const ANY: RangeInclusive<u32> = 0..=65535;
/// What fits in the largest send descriptor.
const INLINE: RangeInclusive<u32> = 0..=960;

#[rustfmt::skip]
const SETTINGS: &[(&str, Setter)] = &[
    ("backend", Devargs::set_backend),
    ("dv_flow_en", Devargs::set_flow_engine),
    ("simd", |to, text| text.parse().map(|level| to.simd = Some(level))),
    ("rx_vec_en", |to, text| switch(text).map(|on| to.rx_vec_en = on)),
    ("rxq_cqe_comp_en", Devargs::set_compression),
    ("rxq_cqe_size", Devargs::set_cqe_size),
    ("rxq_pkt_pad_en", |to, text| switch(text).map(|on| to.rxq_pkt_pad_en = on)),
    ("rx_scatter_en", |to, text| switch(text).map(|on| to.rx_scatter_en = on)),
    ("mprq_en", |to, text| switch(text).map(|on| to.mprq_en = on)),
    ("mprq_log_stride_num", |to, text| number(text, 3..=16).map(|n| to.mprq_log_stride_num = Some(n))),
    ("mprq_log_stride_size", |to, text| number(text, 6..=13).map(|n| to.mprq_log_stride_size = Some(n))),
    ("mprq_max_memcpy_len", |to, text| number(text, 0..=u32::MAX).map(|n| to.mprq_max_memcpy_len = n)),
    ("rxqs_min_mprq", |to, text| number(text, ANY).map(|n| to.rxqs_min_mprq = n)),
    ("txq_inline_min", |to, text| number(text, INLINE).map(|n| to.txq_inline_min = Some(n))),
    ("txq_inline_max", |to, text| number(text, ANY).map(|n| to.txq_inline_max = Some(n))),
    ("txq_inline_mpw", |to, text| number(text, ANY).map(|n| to.txq_inline_mpw = Some(n))),
    ("txqs_min_inline", |to, text| number(text, ANY).map(|n| to.txqs_min_inline = Some(n))),
    ("txq_mpw_en", |to, text| switch(text).map(|on| to.txq_mpw_en = Some(on))),
    ("representor", |to, text| text.parse().map(|list| to.representor = Some(list))),
    ("tx_pp", Devargs::set_tick),
    ("tx_skew", Devargs::set_skew),
    ("lro_timeout_usec", |to, text| number(text, ANY).map(|n| to.lro_timeout_usec = n)),
    ("hp_buf_log_sz", |to, text| number(text, 10..=31).map(|n| to.hp_buf_log_sz = Some(n))),
    ("delay_drop", |to, text| number(text, 0..=3).map(|n| (to.delay_drop, to.delay_hairpin_drop) = (n & 1 != 0, n & 2 != 0))),
];

/// Older names that DPDK still takes.
const RENAMED: &[(&str, &str)] = &[
    ("txq_inline", "txq_inline_max"),
    ("txq_max_inline_len", "txq_inline_mpw"),
];

/// DPDK's arguments that change nothing here, by the reason.
#[rustfmt::skip]
const IGNORED: &[(&str, &[&str])] = &[
    ("flow rules always go in the kernel's root table", &[
        "dv_esw_en", "dv_xmeta_en", "decap_en", "l3_vxlan_en", "lacp_by_user",
        "reclaim_mem_mode", "allow_duplicate_pattern", "fdb_def_rule_en", "repr_matching_en",
        "service_core", "svc_cycle_time", "vf_nl_en",
    ]),
    ("memory is registered as it is needed", &["mr_ext_memseg_en", "mr_mempool_reg_en", "sys_mem_en"]),
    ("set MLX5_SHUT_UP_BF=1 in the environment for a non-cached doorbell", &["sq_db_nc", "tx_db_nc"]),
    ("DPDK ignores it too", &["tx_vec_en", "txqs_max_vec", "txq_mpw_hdr_dseg_en"]),
    ("a failed descriptor is logged, not written to a file", &["max_dump_files_num"]),
];

/// DPDK's arguments that ask for something missing here, unless they have the value given.
const UNSUPPORTED: &[(&str, &str, &str)] = &[
    ("class", "eth", "classes other than eth"),
    ("cmd_fd", "", "imported contexts"),
    ("pd_handle", "", "imported protection domains"),
];

impl Devargs {
    /// Reads the arguments, and logs a notice for each that is ignored.
    pub fn parse(arguments: &Arguments) -> Result<Self> {
        let mut devargs = Self::default();
        for (key, value) in arguments.iter() {
            let about = |error: Error| error.about(format_args!("the device argument {key}"));
            devargs.set(key, value).map_err(about)?;
        }
        Ok(devargs)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let key = RENAMED
            .iter()
            .find(|(old, _)| *old == key)
            .map_or(key, |(_, new)| new);
        if let Some((_, set)) = SETTINGS.iter().find(|(name, _)| *name == key) {
            return set(self, value);
        }
        if let Some((reason, _)) = IGNORED.iter().find(|(_, names)| names.contains(&key)) {
            log::info!("the device argument {key} is ignored: {reason}");
            return Ok(());
        }
        match UNSUPPORTED.iter().find(|(name, ..)| *name == key) {
            Some((_, harmless, _)) if value == *harmless => Ok(()),
            Some((.., feature)) => Err(Error::unsupported(format!(
                "this driver has no {feature}; leave it out"
            ))),
            None => {
                let names: Vec<_> = SETTINGS.iter().map(|(name, _)| *name).collect();
                Err(Error::invalid(format!(
                    "unknown; choose from {}",
                    names.join(", ")
                )))
            }
        }
    }

    fn set_backend(&mut self, text: &str) -> Result<()> {
        self.backend = Some(match text.to_ascii_lowercase().as_str() {
            "devx" => BackendChoice::Devx,
            "verbs" => BackendChoice::Verbs,
            _ => {
                return Err(Error::invalid(format!(
                    "'{text}' is neither devx nor verbs"
                )));
            }
        });
        Ok(())
    }

    /// DPDK's 1 and 2 are two engines for rules, both above DevX. `backend` has the last word.
    fn set_flow_engine(&mut self, text: &str) -> Result<()> {
        if number(text, 0..=2)? == 0 {
            self.backend.get_or_insert(BackendChoice::Verbs);
        }
        Ok(())
    }

    fn set_compression(&mut self, text: &str) -> Result<()> {
        /// DPDK's bit for the enhanced layout.
        const ENHANCED: u32 = 0x80;
        let lower = text.to_ascii_lowercase();
        let (format, enhanced) = match (number(text, ANY), lower.strip_suffix("enhanced")) {
            (Ok(ENHANCED), _) | (_, Some("")) => ("1".into(), true),
            (Ok(value), _) => ((value & !ENHANCED).to_string(), value & ENHANCED != 0),
            (_, Some(rest)) if rest.ends_with('+') => (rest.trim_end_matches('+').into(), true),
            _ => (lower, false),
        };
        self.mini_format = match format.as_str() {
            "0" | "1" => None,
            "hash" => Some(MiniFormat::Hash),
            "checksum" => Some(MiniFormat::Checksum),
            "mark" | "2" => Some(MiniFormat::FlowTag),
            "stride" | "3" => Some(MiniFormat::StrideIndex),
            "headers" | "4" => Some(MiniFormat::Headers),
            _ => {
                return Err(Error::invalid(format!(
                    "'{text}' is no format; choose 0 to 4, hash, checksum, stride, mark or headers, \
                     and add +enhanced for that layout"
                )));
            }
        };
        (self.rxq_cqe_comp_en, self.enhanced_compression) = (format != "0", enhanced);
        Ok(())
    }

    fn set_tick(&mut self, text: &str) -> Result<()> {
        self.tx_pp = (text != "0")
            .then(|| number(text, 500..=1_000_000))
            .transpose()?;
        Ok(())
    }

    fn set_skew(&mut self, text: &str) -> Result<()> {
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |it| (-1, it));
        number(digits, 0..=1_000_000_000).map(|size| self.tx_skew = sign * size as i32)
    }

    fn set_cqe_size(&mut self, text: &str) -> Result<()> {
        match number(text, ANY) {
            Ok(size @ (64 | 128)) => self.wide_cqes = size == 128,
            _ => return Err(Error::invalid(format!("'{text}' is neither 64 nor 128"))),
        }
        Ok(())
    }
}

fn number(text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed
        .ok()
        .filter(|value| range.contains(value))
        .ok_or_else(|| {
            let (least, most) = range.into_inner();
            Error::invalid(format!("'{text}' is not a number from {least} to {most}"))
        })
}

fn switch(text: &str) -> Result<bool> {
    number(text, 0..=1).map(|value| value == 1)
}

#[cfg(test)]
mod tests {
    use pollux_fuzz::{Unstructured, list, text};

    use super::*;

    fn parse(text: &str) -> Result<Devargs> {
        Devargs::parse(&text.parse()?)
    }

    #[test]
    fn a_dpdk_command_line_is_understood() {
        let given = "class=eth,dv_flow_en=0,MPRQ_EN=1,txq_inline=0x80,rxq_cqe_comp_en=0,simd=AVX2";
        let expected = Devargs {
            backend: Some(BackendChoice::Verbs),
            mprq_en: true,
            txq_inline_max: Some(128),
            rxq_cqe_comp_en: false,
            simd: Some(Simd::Avx2),
            ..Devargs::default()
        };
        assert_eq!(parse(given), Ok(expected));
    }

    #[test]
    fn the_manual_names_every_argument() {
        let manual = include_str!("../../docs/devargs.md");
        let names = (SETTINGS.iter().map(|setting| &setting.0))
            .chain(RENAMED.iter().map(|renamed| &renamed.0))
            .chain(IGNORED.iter().flat_map(|ignored| ignored.1))
            .chain(UNSUPPORTED.iter().map(|unsupported| &unsupported.0));
        for name in names {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }

    #[test]
    fn a_refusal_names_the_argument_and_the_way_out() {
        for (text, way_out) in [
            ("mprq=1", "mprq_en"),
            ("backend=dv", "neither devx nor verbs"),
            ("rx_vec_en=yes", "from 0 to 1"),
            ("mprq_log_stride_size=14", "from 6 to 13"),
            ("rxq_cqe_comp_en=5", "stride, mark or headers"),
            ("rxq_cqe_comp_en=hashenhanced", "add +enhanced"),
            ("rxq_cqe_size=96", "64 nor 128"),
            ("representor=[0,x]", "like vf[0,2-5]"),
            ("cmd_fd=3", "leave it out"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            let key = text.split('=').next().unwrap();
            assert!(
                message.contains(key) && message.contains(way_out),
                "{message}"
            );
        }
    }

    /// Mostly real names, with values that are right, nearly right or anything.
    fn argument(input: &mut Unstructured) -> pollux_fuzz::Result<(String, String)> {
        let names: Vec<_> = (SETTINGS.iter().map(|it| it.0))
            .chain(RENAMED.iter().map(|it| it.0))
            .chain(UNSUPPORTED.iter().map(|it| it.0))
            .chain(IGNORED[0].1.iter().copied().take(2))
            .collect();
        let name = match input.ratio(9u8, 10)? {
            true => input.choose(&names)?.to_string(),
            false => text(input, 6)?,
        };
        let (sign, number) = (
            input.choose(&["", "", "-", "+"])?,
            input.arbitrary::<u64>()?,
        );
        let value = match input.int_in_range(0..=8u8)? {
            0..4 => (number % 2).to_string(),
            4 => format!("{sign}{:#x}", number % 256),
            5 => format!("{sign}{}", number >> (number % 64)),
            6 => input
                .choose(&["hash", "stride", "avx2", "eth", "128"])?
                .to_string(),
            7 => list(input, 5, |input| {
                input.choose(&["[", "]", ",", "=", " ", "1"]).copied()
            })?
            .concat(),
            _ => text(input, 6)?,
        };
        Ok((name, value))
    }

    #[test]
    fn fuzz_device_arguments() {
        pollux_fuzz::run(2000, |input| {
            let list = list(input, 3, argument)?;
            let join = |write: fn(&str, &str) -> String| {
                let items = list.iter().map(|(name, value)| write(name, value));
                parse(&items.collect::<Vec<_>>().join(","))
            };
            let plain = join(|name, value| format!("{name}={value}"));
            let untidy = join(|name, value| format!(" {} = {value} ", name.to_ascii_uppercase()));
            assert_eq!(plain.as_ref().ok(), untidy.as_ref().ok());
            match plain {
                Err(error) => assert!(error.to_string().contains("device argument"), "{error}"),
                // Queues shift by these, and size descriptors by the last.
                Ok(devargs) => assert!(
                    devargs.mprq_log_stride_num.unwrap_or(0) <= 16
                        && devargs.mprq_log_stride_size.unwrap_or(0) <= 13
                        && devargs.txq_inline_min.unwrap_or(0) <= 960
                ),
            }
            Ok(())
        });
    }

    #[test]
    fn compression_takes_dpdks_numbers_and_our_names() {
        use MiniFormat::{FlowTag, Hash, Headers};
        for (text, expected) in [
            ("0", (false, None, false)),
            ("2", (true, Some(FlowTag), false)),
            ("0x81", (true, None, true)),
            ("128", (true, None, true)),
            ("0x84", (true, Some(Headers), true)),
            ("Enhanced", (true, None, true)),
            ("hash+enhanced", (true, Some(Hash), true)),
        ] {
            let mut it = Devargs::default();
            it.set_compression(text).unwrap();
            let got = (it.rxq_cqe_comp_en, it.mini_format, it.enhanced_compression);
            assert_eq!(got, expected, "{text}");
        }
    }
}
