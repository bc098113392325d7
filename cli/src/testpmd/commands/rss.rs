//! The RSS hash and its table.

use anyhow::{Context, Result, ensure};

use super::{Command, Words, command, test_port, words};
use crate::output::say;
use crate::testpmd::display;
use crate::testpmd::offloads::rss_names;
use crate::testpmd::session::Session;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("port config all rss level-default|level-outer|level-inner", "Hash a tunnel's outer or inner headers", level),
    command("port config all rss all|default|none|ip|tcp|udp|ipv4|ipv4-tcp|ipv4-udp|ipv6|ipv6-tcp|ipv6-udp", "Choose the packets that are hashed", types),
    command("port config <port> rss reta <(entry,queue)[,...]>", "Change entries of the table", set_table),
    command("port config <port> rss-hash-key <type> <hex>", "Set the key, and the packets that are hashed", key),
    command("show port <port> rss reta [<n>] [<(mask[,...])>]", "Show n entries of the table; each mask picks from 64", show_table),
    command("show port <port> rss-hash [key]", "Show what is hashed, and the key", show_hash),
];

fn level(session: &mut Session, words: &mut Words) -> Result<()> {
    let inner = words.is("level-inner")?;
    for (number, test_port) in &session.ports {
        let able = test_port.port.capabilities().inner_rss;
        ensure!(
            able || !inner,
            "port {number} cannot hash the inner headers of tunnels"
        );
    }
    let mut ports = session.ports.values_mut();
    ports.try_for_each(|test_port| test_port.change_rss(|rss| rss.inner(inner)))
}

fn types(session: &mut Session, words: &mut Words) -> Result<()> {
    let types = words.choose(rss_names())?;
    let mut ports = session.ports.values_mut();
    ports.try_for_each(|test_port| test_port.change_rss(|rss| rss.types(types)))
}

fn key(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, types) = (test_port(session, words)?, words.choose(rss_names())?);
    let key = words.read("<pairs of hexadecimal digits>", words::bytes)?;
    test_port.change_rss(|rss| rss.types(types).key(key))
}

/// Reads `(a,b),(c,d)` or `(a,b,c)` as one run of numbers.
fn bracketed(word: &str) -> Option<Vec<u64>> {
    let inside = word
        .strip_prefix('(')?
        .strip_suffix(')')?
        .replace("),(", ",");
    inside.split(',').map(words::number).collect()
}

fn set_table(session: &mut Session, words: &mut Words) -> Result<()> {
    let test_port = test_port(session, words)?;
    let in_pairs = |word| bracketed(word).filter(|numbers| numbers.len() % 2 == 0);
    let numbers = words.read("pairs such as (0,1),(1,0)", in_pairs)?;
    let (mut table, most) = (
        test_port.port.rss().table.clone(),
        test_port.port.capabilities().max_rss_table,
    );
    ensure!(!table.is_empty(), "the port has no receive queue");
    for pair in numbers.chunks(2) {
        let entry = usize::try_from(pair[0]).ok().filter(|&entry| entry < most);
        let entry = entry.with_context(|| format!("the table has at most {most} entries"))?;
        // A table that is repeated spreads frames as it did before.
        while table.len() <= entry {
            table.extend_from_within(..);
        }
        table[entry] = pair[1].try_into().context("there is no such queue")?;
    }
    test_port.change_rss(|rss| rss.table(table))
}

fn show_table(session: &mut Session, words: &mut Words) -> Result<()> {
    let port = &test_port(session, words)?.port;
    let (table, most) = (&port.rss().table, port.capabilities().max_rss_table);
    let size = words.accept_with("<n>", words::number::<u64>);
    let size = size.map_or(table.len(), |size| size as usize);
    ensure!(size <= most, "the table has at most {most} entries");
    let masks = (!words.is_empty()).then(|| words.read("masks such as (0xff,0xf)", bracketed));
    let masks = masks.unwrap_or(Ok(vec![u64::MAX; size.div_ceil(64)]))?;
    for (entry, queue) in table.iter().cycle().take(size).enumerate() {
        if masks
            .get(entry / 64)
            .is_some_and(|mask| mask >> (entry % 64) & 1 != 0)
        {
            say!("RSS RETA configuration: hash index={entry}, queue={queue}");
        }
    }
    Ok(())
}

fn show_hash(session: &mut Session, words: &mut Words) -> Result<()> {
    display::port::rss_hash(test_port(session, words)?, words.accept("key"));
    Ok(())
}
