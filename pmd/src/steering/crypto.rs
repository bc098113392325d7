//! The entries that lead frames through the crypto engines. Nothing here touches the card.
//!
//! A sent frame that asks for protection has the port's tag in its metadata. The guard, ahead of all
//! rules, takes it to a group in which it is encrypted, or else dropped. A received frame is decrypted in
//! one group and judged in the next, and then goes on in [`DECRYPTED_GROUP`].

use pollux_ethdev::crypto::{AssociationId, DECRYPTED_GROUP, MacsecConfig};
use pollux_ethdev::driver::{Association, Transform, verdict};
use pollux_ethdev::flow::{Ethernet, Layers, Masked, Transport};
use pollux_ethdev::{Error, MacAddress, Result, RxOffloads};

use super::plan::{Counting, Entry, Fate, LAST_LEVEL, Target};
use crate::caps::FlowCaps;
use crate::hw::{
    Edits, Engine, FlowTable, LEVELS_PER_PRIORITY, METADATA_REGISTER, Pattern, has_register,
};

/// The groups above those of rules.
const ENGINES: u32 = DECRYPTED_GROUP + 1;
const ESP_VERDICT: u32 = DECRYPTED_GROUP + 2;
const MACSEC_VERDICT: u32 = DECRYPTED_GROUP + 3;

const MACSEC: u16 = 0x88e5;
/// The bits of a SecTAG's TCI, beside the association's number.
const END_STATION: u8 = 0x40;
const HAS_SCI: u8 = 0x20;
const ENCRYPTED: u8 = 0x0c;
const NUMBER: u8 = 0x03;

fn entry(egress: bool, group: u32, pattern: Pattern, edits: Edits, fate: Fate) -> Entry {
    Entry {
        table: FlowTable { egress, group },
        level: 0,
        pattern,
        target: Target {
            fate,
            edits,
            counting: Counting::None,
        },
        tag: None,
    }
}

/// Drops what no other entry of a group takes.
fn backstop(egress: bool, group: u32) -> Entry {
    Entry {
        level: LAST_LEVEL,
        ..entry(egress, group, Pattern::ANY, Edits::default(), Fate::Drop)
    }
}

fn sent_with(metadata: Masked<u32>, layers: Layers, caps: &FlowCaps) -> Pattern {
    Pattern::of(
        &Layers {
            metadata: Some(metadata),
            ..layers
        },
        true,
        caps.of(true),
    )
}

/// What must be there for as long as an SQ could hold a frame with this tag, in the order of making.
pub(super) fn guard(tag: u32, caps: &FlowCaps) -> Vec<Entry> {
    let tagged = sent_with(
        Masked::new(tag, !AssociationId::MASK),
        Layers::default(),
        caps,
    );
    vec![
        backstop(true, MACSEC_VERDICT),
        entry(
            true,
            MACSEC_VERDICT,
            Pattern::ANY.with_good_number(),
            Edits::default(),
            Fate::Send,
        ),
        backstop(true, ENGINES),
        entry(true, 0, tagged, Edits::default(), Fate::Jump(ENGINES)),
    ]
}

/// What judges the frames of all inbound associations.
pub(super) fn verdicts(offloads: RxOffloads) -> Vec<Entry> {
    let (onwards, mut entries) = (Fate::Jump(DECRYPTED_GROUP), Vec::new());
    entries.extend(offloads.decrypts().then(|| backstop(false, ENGINES)));
    if offloads.contains(RxOffloads::IPSEC) {
        let report = Edits::reporting_syndrome(verdict::FAILURE);
        entries.push(entry(
            false,
            ESP_VERDICT,
            Pattern::ANY,
            report,
            onwards.clone(),
        ));
    }
    if offloads.contains(RxOffloads::MACSEC) {
        entries.push(backstop(false, MACSEC_VERDICT));
        for (tci, length) in [(HAS_SCI, 16), (0, 8)] {
            let good = Pattern::ANY
                .with_good_number()
                .with_good_icv()
                .with_sectag([tci, HAS_SCI], None);
            entries.push(entry(
                false,
                MACSEC_VERDICT,
                good,
                Edits::removing_sectag(length),
                onwards.clone(),
            ));
        }
    }
    entries
}

/// The headers by which an association knows its frames.
pub(super) fn layers(association: &Association) -> Result<Layers> {
    let mut layers = Layers::sort(association.pattern)?;
    let is_plain = Layers {
        outer: layers.outer,
        ..Layers::default()
    } == layers;
    let outer = &mut layers.outer;
    match (association.transform, &mut outer.transport) {
        _ if !is_plain => {
            return Err(Error::unsupported(
                "an association matches only a frame's outer headers",
            ));
        }
        (Transform::Esp { spi, .. }, Some(Transport::Esp(esp)))
            if esp.spi.matches(spi) && outer.network.is_some() =>
        {
            esp.spi = spi.into();
        }
        (Transform::Esp { .. }, _) => {
            return Err(Error::invalid(
                "an ESP association matches an IP header, and then ESP with its own SPI",
            ));
        }
        (Transform::Macsec(_), _) if association.egress => {}
        (Transform::Macsec(_), _) if outer.network.is_none() => {
            outer.ethernet = Some(outer.ethernet.unwrap_or_default().ethertype(MACSEC));
        }
        (Transform::Macsec(_), _) => {
            return Err(Error::invalid(
                "a received MACsec frame shows only its Ethernet header",
            ));
        }
    }
    Ok(layers)
}

fn sectag(config: &MacsecConfig) -> Vec<u8> {
    let tci = if config.send_sci {
        HAS_SCI
    } else {
        END_STATION
    };
    let tci = tci | (u8::from(config.encrypt) * ENCRYPTED) | config.number;
    // The card fills in the short length and the packet number.
    let whole = [
        &MACSEC.to_be_bytes()[..],
        &[tci],
        &[0; 5],
        &config.sci.to_be_bytes(),
    ]
    .concat();
    whole[..config.tag_len()].to_vec()
}

/// An association's own entries. All but one in the root table belong to it alone.
pub(super) fn entries(
    association: &Association,
    engine: Engine,
    tag: u32,
    caps: &FlowCaps,
) -> Result<Vec<Entry>> {
    let (mut layers, id) = (layers(association)?, association.id.to_bits());
    let at_engine = |pattern, edits, fate| Entry {
        level: u16::from(association.priority) * LEVELS_PER_PRIORITY,
        ..entry(association.egress, ENGINES, pattern, edits, fate)
    };
    if association.egress {
        let (edits, fate) = match &association.transform {
            Transform::Esp { .. } => (Edits::encrypting(engine, None), Fate::Send),
            Transform::Macsec(it) => (
                Edits::encrypting(engine, Some(sectag(it))),
                Fate::Jump(MACSEC_VERDICT),
            ),
        };
        return Ok(vec![at_engine(
            sent_with((tag | id).into(), layers, caps),
            edits,
            fate,
        )]);
    }
    let received = |layers: &Layers| Pattern::of(layers, false, caps.of(false));
    let decrypt = |pattern, next| {
        // Nothing else is left to tell a MACsec frame's association by.
        let for_rules = next == MACSEC_VERDICT && has_register(caps.of(false), METADATA_REGISTER);
        at_engine(
            pattern,
            Edits::decrypting(engine, verdict::PRESENT | id, for_rules),
            Fate::Jump(next),
        )
    };
    let take = |pattern| entry(false, 0, pattern, Edits::default(), Fate::Jump(ENGINES));
    let Transform::Macsec(config) = association.transform else {
        return Ok(vec![
            decrypt(received(&layers), ESP_VERDICT),
            take(received(&layers)),
        ]);
    };
    let mut any = Layers::default();
    any.outer.ethernet = Some(Ethernet::new().ethertype(MACSEC));
    let tci = |bit| [bit | config.number, HAS_SCI | NUMBER];
    let with_sci = received(&layers).with_sectag(tci(HAS_SCI), Some(config.sci));
    let mut entries = vec![decrypt(with_sci, MACSEC_VERDICT), take(received(&any))];
    if config.is_of_end_station() {
        let [source @ .., _, _] = config.sci.to_be_bytes();
        layers.outer.ethernet = layers
            .outer
            .ethernet
            .map(|it| it.source(MacAddress(source)));
        entries.push(decrypt(
            received(&layers).with_sectag(tci(0), None),
            MACSEC_VERDICT,
        ));
    }
    Ok(entries)
}
