//! Chooses the shape of a receive queue from the settings, the pool and the card.

use std::ops::RangeInclusive;

use pollux_ethdev::driver::RxCounters;
use pollux_ethdev::{Error, Result, RxConfig, RxOffloads};

use crate::caps::{Caps, StridingLimits};
use crate::datapath::rx::{LRO_HEADERS, Reading, RxSettings, StatusRule};
use crate::datapath::{Isa, PoolShape};
use crate::devargs::Devargs;
use crate::device::QueueSetup;
use crate::hw::{CqOptions, RqOptions};
use crate::prm::cmd::{LRO_BEFORE_L4, LRO_UNIT};
use crate::prm::{CqLayout, MiniFormat, Striding};

/// An Ethernet header with one VLAN tag.
pub(super) const OVERHEAD: u32 = 18;
const FCS: u32 = 4;
/// The most buffers for one frame.
const MAX_SEGMENTS: u32 = 32;
/// What a pool needs beside a large ring, for bursts, caches and sends.
const SPARE_BUFFERS: u32 = 512;
/// Scatter grows a port's rings only to this fraction of the pool, which other ports may share.
const SCATTER_SHARE: usize = 4;
/// The smallest ring that the library makes.
const MIN_ENTRIES: u32 = 4;

/// What a queue will be.
pub(super) struct RxPlan {
    pub(super) cq: CqOptions,
    pub(super) rq: RqOptions,
    /// The frames, buffers or strides in the ring.
    pub(super) descriptors: u32,
    /// The largest MTU whose frames all fit.
    pub(super) largest_mtu: u32,
    pub(super) settings: RxSettings,
}

impl RxPlan {
    pub(super) fn new(
        setup: &QueueSetup<RxCounters>,
        config: &RxConfig,
        shape: PoolShape,
        name: &str,
    ) -> Result<Self> {
        let (caps, devargs) = (&setup.device.caps, &setup.device.devargs);
        let wants = |offload| setup.config.rx_offloads.contains(offload);
        let keep_fcs = wants(RxOffloads::KEEP_FCS);
        let fcs = if keep_fcs { FCS } else { 0 };
        let lro_bytes = lro_bytes(setup, shape, config.shared, name);
        let segments = frame_segments(setup, shape)?.max(segments_for(shape, lro_bytes));
        let asked = config.descriptors.next_power_of_two();

        let striding = match shape.split.is_on() || config.shared {
            true => None,
            false => striding(setup, longest_frame(setup).max(lro_bytes), name)?,
        };
        let (entries, descriptors, completions) = match striding {
            Some(Striding { log_strides, .. }) => {
                let entries = (asked >> log_strides).max(2);
                (entries, entries << log_strides, entries << log_strides)
            }
            None => {
                let entries = ring_entries(setup, shape, asked, segments, name)?;
                let each = if shape.counts_frames { 1 } else { segments };
                (entries, entries * each, entries)
            }
        };
        if devargs.rxq_pkt_pad_en && !caps.end_padding {
            return Err(Error::unsupported(
                "this card cannot pad frames; leave out rxq_pkt_pad_en",
            ));
        }
        let timestamps = wants(RxOffloads::TIMESTAMP);
        // Only a whole CQE names both the RQ and the WQE.
        let compression = match config.shared {
            true => None,
            false => compression(caps, devargs, striding.is_some(), timestamps, name)?,
        };
        // As in DPDK, a card without the enhanced layout gives the basic one.
        let layout = match devargs.enhanced_compression && caps.enhanced_compression {
            true if compression.is_some() => CqLayout::Enhanced,
            _ => CqLayout::Basic,
        };
        let room = striding.map_or(u32::MAX, Striding::buffer_size);
        Ok(Self {
            cq: CqOptions {
                entries: completions,
                wide_entries: devargs.wide_cqes,
                pad_entries: devargs.wide_cqes && caps.pad_wide_entries,
                compression,
                layout,
                collapsed: false,
                numa_node: setup.numa_node,
            },
            rq: RqOptions {
                entries,
                segments: if striding.is_some() { 1 } else { segments },
                striding,
                vlan_strip: wants(RxOffloads::VLAN_STRIP),
                keep_fcs,
                end_padding: devargs.rxq_pkt_pad_en,
                delay_drop: devargs.delay_drop && caps.delay_drop,
                lro_bytes,
                shared: config.shared,
                numa_node: setup.numa_node,
            },
            descriptors,
            largest_mtu: room.min(shape.room(segments)) - OVERHEAD - fcs,
            settings: RxSettings {
                reading: Reading {
                    rule: StatusRule::new(wants(RxOffloads::CHECKSUM), wants(RxOffloads::RSS_HASH)),
                    trim: if shape.counts_fcs { 0 } else { fcs },
                    format: compression.unwrap_or(MiniFormat::Hash),
                    layout,
                    timestamps,
                    real_time: caps.real_time,
                    lro: lro_bytes > 0,
                    metadata: wants(RxOffloads::METADATA) || setup.config.rx_offloads.decrypts(),
                    log_stride_size: striding.map(|it| it.log_stride_size as u8),
                },
                segments,
                slab: None,
                shared: config.shared,
                isa: if devargs.rx_vec_en && !config.shared {
                    Isa::widest(setup.simd)
                } else {
                    Isa::SCALAR
                },
            },
        })
    }

    /// The name of the burst routine, such as "avx2, compressed".
    pub(super) fn path(&self) -> String {
        let features = [
            (self.rq.striding.is_some(), ", striding"),
            (self.settings.segments > 1, ", scatter"),
            (self.rq.shared, ", shared"),
            (self.rq.lro_bytes > 0, ", LRO"),
            (self.cq.compression.is_some(), ", compressed"),
            (self.cq.layout == CqLayout::Enhanced, ", enhanced"),
        ];
        let used = features
            .into_iter()
            .filter_map(|(used, name)| used.then_some(name));
        used.fold(self.settings.isa.simd().to_string(), |path, name| {
            path + name
        })
    }
}

/// The WQEs of a ring that is not striding, each with so many buffers of the pool.
fn ring_entries(
    setup: &QueueSetup<RxCounters>,
    shape: PoolShape,
    asked: u32,
    segments: u32,
    name: &str,
) -> Result<u32> {
    let (count, mut entries) = (shape.count, (asked / segments).max(MIN_ENTRIES));
    if shape.split.is_on() {
        // Its buffers come from several pools, and a lack shows when the ring is filled.
        return Ok(if shape.counts_frames {
            asked.max(MIN_ENTRIES)
        } else {
            entries
        });
    }
    if shape.counts_frames && entries < asked {
        let queues = usize::from(setup.config.rx_queues.max(1));
        let each = SCATTER_SHARE * queues * segments as usize;
        entries = entries.max(1 << (count / each).clamp(1, asked as usize).ilog2());
        if entries < asked {
            log::warn!(
                "{name}: the ring holds {entries} frames of {segments} buffers; for {asked}, give the pool {} buffers",
                each * asked as usize
            );
        }
    }
    let buffers = entries * segments;
    if count < buffers as usize {
        return Err(Error::invalid(format!(
            "the ring needs {buffers} buffers, and the pool has {count}; use a larger pool or fewer descriptors"
        )));
    }
    let comfortable = (buffers + buffers.min(SPARE_BUFFERS)) as usize;
    if count < comfortable {
        log::warn!(
            "{name}: the ring takes {buffers} of the pool's {count} buffers, so refills may fail; give it {comfortable} or more"
        );
    }
    Ok(entries)
}

fn longest_frame(setup: &QueueSetup<RxCounters>) -> u32 {
    let keep_fcs = setup.config.rx_offloads.contains(RxOffloads::KEEP_FCS);
    u32::from(setup.mtu) + OVERHEAD + if keep_fcs { FCS } else { 0 }
}

/// The most buffers that a frame may have, as a power of two.
fn most_segments(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> u32 {
    let asked = setup.config.rx_offloads.contains(RxOffloads::SCATTER);
    match asked || shape.split.is_on() || setup.device.devargs.rx_scatter_en {
        true => 1 << setup.device.caps.max_segments.min(MAX_SEGMENTS).ilog2(),
        false => 1,
    }
}

/// The buffers for so many bytes, as a power of two.
fn segments_for(shape: PoolShape, bytes: u32) -> u32 {
    (1 + shape.tails_for(bytes) as u32).next_power_of_two()
}

/// The longest frame that LRO may make, or zero. Frames that are not merged are right all the same.
fn lro_bytes(setup: &QueueSetup<RxCounters>, shape: PoolShape, shared: bool, name: &str) -> u32 {
    const LEAST: u32 = LRO_UNIT + LRO_BEFORE_L4;
    let wants = |offload| setup.config.rx_offloads.contains(offload);
    let bytes = shape
        .room(most_segments(setup, shape))
        .min(setup.config.max_lro_bytes.into());
    let obstacle = match shape.data_room {
        _ if !wants(RxOffloads::LRO) => return 0,
        _ if wants(RxOffloads::KEEP_FCS) => "merged segments have no FCS to keep".into(),
        _ if shared => "the queue is shared".into(),
        LRO_HEADERS.. if bytes >= LEAST => return bytes,
        first => format!(
            "it needs {LRO_HEADERS} bytes in a frame's first buffer and {LEAST} in all, and has {first} and {bytes}"
        ),
    };
    log::warn!("{name}: LRO is off, as {obstacle}");
    0
}

/// The largest MTU that a queue of such buffers can be made for.
pub(super) fn fitting_mtu(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> u32 {
    let framing = longest_frame(setup) - u32::from(setup.mtu);
    shape
        .room(most_segments(setup, shape))
        .saturating_sub(framing)
}

/// The buffers that the longest frame needs, as a power of two.
pub(super) fn frame_segments(setup: &QueueSetup<RxCounters>, shape: PoolShape) -> Result<u32> {
    let (mtu, longest) = (setup.mtu, longest_frame(setup));
    let PoolShape {
        headroom,
        data_room,
        ..
    } = shape;
    let (needed, most) = (segments_for(shape, longest), most_segments(setup, shape));
    if needed <= most && data_room > 0 {
        return Ok(needed);
    }
    let (framing, buffer) = (longest - u32::from(mtu), headroom + data_room);
    let fitting_mtu = fitting_mtu(setup, shape);
    let fitting_room = (longest + headroom)
        .div_ceil(most)
        .saturating_sub(headroom)
        .max(1);
    let (limit, way_out) = match most > 1 {
        true => (format!(", of which a frame can have {most}"), ""),
        false => (String::new(), "turn on scatter (rx_scatter_en=1 does), "),
    };
    Err(Error::invalid(format!(
        "a frame needs {} bytes (MTU {mtu} + {framing} of framing + {headroom} of headroom), and the \
         pool's buffers have {buffer}{limit}; {way_out}give them a data room of {fitting_room} after \
         the headroom, or set an MTU of at most {fitting_mtu}",
        longest + headroom
    )))
}

fn striding(setup: &QueueSetup<RxCounters>, longest: u32, name: &str) -> Result<Option<Striding>> {
    let devargs = &setup.device.devargs;
    if !devargs.mprq_en {
        return Ok(None);
    }
    let Some(StridingLimits {
        log_stride_size,
        log_strides,
        log_min_buffer,
    }) = &setup.device.caps.striding
    else {
        return Err(Error::unsupported(
            "this card has no striding queues; leave out mprq_en",
        ));
    };
    if u32::from(setup.config.rx_queues) < devargs.rxqs_min_mprq {
        let least = devargs.rxqs_min_mprq;
        log::info!(
            "{name}: not striding with under {least} queues; set rxqs_min_mprq=1 to force it"
        );
        return Ok(None);
    }
    let within = |log: u32, range: &RangeInclusive<u32>| log.clamp(*range.start(), *range.end());
    let size = within(devargs.mprq_log_stride_size.unwrap_or(11), log_stride_size);
    let least = longest
        .next_power_of_two()
        .ilog2()
        .max(*log_min_buffer)
        .saturating_sub(size);
    let strides = within(
        devargs.mprq_log_stride_num.unwrap_or(6).max(least),
        log_strides,
    );
    let differs = |asked: Option<u32>, chosen| asked.is_some_and(|asked| asked != chosen);
    if differs(devargs.mprq_log_stride_size, size) || differs(devargs.mprq_log_stride_num, strides)
    {
        log::warn!(
            "{name}: using 2^{strides} strides of 2^{size} bytes, to suit the card and the MTU"
        );
    }
    Ok(Some(Striding {
        log_stride_size: size,
        log_strides: strides,
    }))
}

fn compression(
    caps: &Caps,
    devargs: &Devargs,
    striding: bool,
    timestamps: bool,
    name: &str,
) -> Result<Option<MiniFormat>> {
    if !devargs.rxq_cqe_comp_en {
        return Ok(None);
    }
    if timestamps {
        log::info!("{name}: completions are not compressed, as a run would share one timestamp");
        return Ok(None);
    }
    let usual = if striding {
        MiniFormat::StrideIndex
    } else {
        MiniFormat::Hash
    };
    let format = devargs.mini_format.unwrap_or(usual);
    let works = caps.compresses(format) && (!devargs.wide_cqes || caps.compress_wide_entries);
    if !works && devargs.mini_format.is_some() {
        return Err(Error::unsupported(
            "this card, or its back end, cannot compress completions in that format; use rxq_cqe_comp_en=1",
        ));
    }
    Ok(works.then_some(format))
}
