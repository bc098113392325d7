//! Plain packets: unchained, of the usual pool, and asking for checksums at most. Each run that asks
//! for the same ones goes in an eMPW.

use super::empw::{Empw, MAX_PACKETS};
use super::offload::checksums_only;
use super::rules::Rules;
use super::runs::{self, Runs};
use super::state::TxState;
use super::wqe::EthWords;
use crate::datapath::buffers::{Origin, Rows, Segment, TxBuffers};
use crate::datapath::simd::Level;
use crate::prm::MultiPacket;

/// So many runs in one burst bring the next to `varied`. Half as many keep it there.
pub(super) const MANY_RUNS: usize = 6;

/// Takes rows for as long as they are plain and fit, and returns their bytes. The last eMPW stays
/// open. With `INLINE`, short packets are copied into it.
#[inline(always)]
pub(super) fn send<B: TxBuffers, L: Level, const INLINE: bool>(
    state: &mut TxState,
    buffers: &mut B,
    rows: &mut Rows<B::Burst>,
    empw: &mut Empw,
) -> u64 {
    // A lone packet is inlined in a WQE of its own kind.
    let lone = INLINE && rows.left() == 1 && !empw.is_open();
    let Some(origin) = origin(state, buffers, rows) else {
        return 0;
    };
    if state.rules.multi != MultiPacket::Enhanced || lone || state.in_flight.room() == 0 {
        return 0;
    }
    let bytes = match INLINE {
        true => runs::copy(state, buffers, &Plain(origin), rows, empw),
        false => point::<B, L>(state, &origin, rows, empw),
    };
    if !origin.recyclable {
        state.in_flight.mark_mixed();
    }
    bytes
}

/// Where most of the rows come from. That becomes the pool to recycle to.
#[inline(always)]
pub(super) fn origin<B: TxBuffers>(
    state: &mut TxState,
    buffers: &mut B,
    rows: &Rows<B::Burst>,
) -> Option<Origin<B::Pattern>> {
    if rows.left() == 0 {
        return None;
    }
    // SAFETY: the rows hold packets, and there is one at least.
    unsafe {
        let origin = buffers.origin(rows.burst, rows.next..rows.end)?;
        state.in_flight.recycle_to(origin.pool);
        Some(origin)
    }
}

/// The key of the eMPW for packets that ask for this, if they are plain.
#[inline(always)]
fn key<B: TxBuffers>(rules: &Rules, asked: u64) -> Option<EthWords> {
    match asked {
        0 => Some(EthWords::default()),
        _ => checksums_only::<B>(rules, asked),
    }
}

struct Plain<B: TxBuffers>(Origin<B::Pattern>);

impl<B: TxBuffers> Runs<B> for Plain<B> {
    type Run = B::Pattern;

    #[inline(always)]
    fn origin(&self) -> &Origin<B::Pattern> {
        &self.0
    }

    #[inline(always)]
    unsafe fn start(
        &self,
        _: &B,
        rules: &Rules,
        burst: B::Burst,
        row: usize,
    ) -> Option<(EthWords, B::Pattern)> {
        // SAFETY: the row holds a packet.
        let asked = unsafe { B::asked(&self.0.pattern, burst, row) };
        Some((key::<B>(rules, asked)?, B::narrow(&self.0.pattern, asked)))
    }

    #[inline(always)]
    unsafe fn member(
        &self,
        _: &B,
        run: &B::Pattern,
        burst: B::Burst,
        row: usize,
    ) -> Option<Segment> {
        // SAFETY: the row holds a packet.
        unsafe { B::alike(run, burst, row) }
    }
}

/// Gives each packet a pointer. There is a row, and room for it in flight.
#[inline(always)]
fn point<B: TxBuffers, L: Level>(
    state: &mut TxState,
    origin: &Origin<B::Pattern>,
    rows: &mut Rows<B::Burst>,
    empw: &mut Empw,
) -> u64 {
    let (sq, in_flight, rules) = (&mut state.sq, &mut state.in_flight, &state.rules);
    let (burst, mut row, mut bytes, mut runs) = (rows.burst, rows.next, 0, 1);
    let end = row + rows.left().min(in_flight.room());
    // SAFETY: the rows hold packets, and there is room in flight for those before `end`. They are all
    // staged, and each that is passed is held.
    unsafe {
        in_flight.stage_all(B::buffers(burst).add(row), end - row);
        let mut asked = B::asked(&origin.pattern, burst, row);
        while let Some(key) = key::<B>(rules, asked) {
            empw.set_key(sq, in_flight, key);
            if !empw.admit(sq, in_flight, 1, MAX_PACKETS) {
                break;
            }
            let (pattern, start) = (B::narrow(&origin.pattern, asked), row);
            let (run, stop) = (
                Origin { pattern, ..*origin },
                end.min(row + empw.vacancies()),
            );
            row = empw.point_to_alike::<B, L>(&run, rules.longest, burst, row..stop, &mut bytes);
            in_flight.hold_staged(row - start);
            if row == end {
                break;
            }
            let before = std::mem::replace(&mut asked, B::asked(&origin.pattern, burst, row));
            if row < stop {
                if asked == before {
                    break;
                }
                runs += 1;
                state.varied = L::VECTOR && runs >= MANY_RUNS;
            }
            // With every turn starting on a closed eMPW, the compiler drops the two closings above.
            empw.close(sq, in_flight);
        }
    }
    rows.next = row;
    bytes
}
