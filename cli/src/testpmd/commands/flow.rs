//! `flow`: a port's rules, by testpmd's numbers for them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use pollux_ethdev::flow::{Count, Rule};
use pollux_pmd::diagnosis::Intrusion;

use super::rule::{self, Known};
use super::{Command, Words, command, port, test_port};
use crate::output::say;
use crate::testpmd::display::either;
use crate::testpmd::session::{Session, Tunnels};
use crate::testpmd::test_port::{Flow, Indirect, TestPort};

const CREATE: &str = "flow create|validate <port> <rule...>";
const PREPARE: &str = "set raw_encap|raw_decap|vxlan|vxlan-with-vlan|vxlan-tos-ttl|nvgre|nvgre-with-vlan <headers...>";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command(CREATE, "Add or try a rule: [group N] [priority N] ingress|egress pattern ITEM / ... / end actions ACTION / ... / end\n    \
        An item is a header, then FIELD is|spec|last|mask|prefix VALUE for each field. Tab lists the items and the actions", create),
    command("flow list <port>", "List the rules", list),
    command("flow query <port> <n> count [reset]", "Show what a rule has counted", query),
    command("flow query <port> <n> age", "Show for how long no frame has matched a rule", query_age),
    command("flow aged <port> [destroy]", "List the rules that have reached their timeouts", aged),
    command("flow destroy <port> rule <n> [<rule-n...>]", "Destroy rules", destroy),
    command("flow flush <port>", "Destroy every rule", flush),
    command("flow isolate <port> 0|1|false|true|off|on|no|yes", "Take only what rules match, and leave the rest to the kernel", isolate),
    command("flow indirect_action <port> create <action...>", "Make what rules share as `indirect N`: [action_id N] action count|rss ... / end", create_indirect),
    command("flow indirect_action <port> update <n> action rss <settings...>", "Change shared RSS", update_indirect),
    command("flow indirect_action <port> query <n>", "Show what a shared counter has counted", query_indirect),
    command("flow indirect_action <port> destroy action_id <n>", "Destroy an indirect action", destroy_indirect),
    command(PREPARE, "Give the headers for the actions of that name: [INDEX] ITEM / ... / end_set for the raw ones, and\n    \
        ip-version ipv4|ipv6 vni|tni N udp-src N udp-dst N ip-src A ip-dst A vlan-tci N eth-src M eth-dst M for the others", prepare),
];

/// Reads a rule or a tunnel's headers for their syntax alone, if the command has any.
pub fn check(usage: &str, values: &[&str]) -> Result<()> {
    let (tunnels, indirect) = (&mut Tunnels::default(), &BTreeMap::new());
    match usage {
        CREATE => rule::parse(
            &mut Words::new(&values[2..]),
            &Known {
                tunnels,
                indirect,
                flag: 0,
            },
        )
        .map(drop),
        PREPARE => rule::prepare(tunnels, &mut Words::new(values)),
        _ => Ok(()),
    }
}

fn prepare(session: &mut Session, words: &mut Words) -> Result<()> {
    rule::prepare(&mut session.tunnels, words)
}

fn create(session: &mut Session, words: &mut Words) -> Result<()> {
    let take_over = session.take_over;
    let (creates, number) = (words.is("create")?, port(words)?);
    let flag = session.test_port(number)?.port.capabilities().max_flow_mark;
    let (tunnels, indirect) = (&session.tunnels, &session.ports[&number].indirect);
    let (rule, summary) = rule::parse(
        words,
        &Known {
            tunnels,
            indirect,
            flag,
        },
    )?;
    let test_port = session.test_port(number)?;
    if !creates {
        test_port.port.validate_flow(&rule)?;
        say!("Flow rule validated");
        return Ok(());
    }
    // A port that already takes everything has been permitted to.
    if test_port.port.filters().isolated || !test_port.port.is_started() {
        take_over.permit(&test_port.port, Intrusion::Rule(&rule))?;
    }
    let number = test_port
        .flows
        .last_key_value()
        .map_or(0, |last| last.0 + 1);
    let flow = Flow {
        id: test_port.port.add_flow(&rule)?,
        summary,
        count_at_reset: Count::default(),
    };
    test_port.flows.insert(number, flow);
    say!("Flow rule #{number} created");
    Ok(())
}

fn attributes(rule: &Rule) -> String {
    format!(
        "{}\t{}\t{}",
        rule.group,
        rule.priority,
        either(rule.egress, "-e-", "i--")
    )
}

fn list(session: &mut Session, words: &mut Words) -> Result<()> {
    let TestPort { flows, port, .. } = test_port(session, words)?;
    let mut rows = Vec::new();
    for (number, flow) in flows {
        let rule = port.flow(flow.id)?;
        let row = format!("{number}\t{}\t{}", attributes(&rule), flow.summary);
        rows.push(((rule.group, rule.priority), row));
    }
    rows.sort_by_key(|row| row.0);
    if !rows.is_empty() {
        say!("ID\tGroup\tPrio\tAttr\tRule");
    }
    rows.iter().for_each(|row| say!("{}", row.1));
    Ok(())
}

fn missing(number: u32) -> String {
    format!("Flow rule #{number} not found; `flow list PORT` shows the rules")
}

fn query(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, number) = (test_port(session, words)?, words.number()?);
    let flow = test_port
        .flows
        .get_mut(&number)
        .with_context(|| missing(number))?;
    let (now, then) = (test_port.port.flow_count(flow.id)?, flow.count_at_reset);
    say_count("COUNT", now, then);
    if words.accept("reset") {
        flow.count_at_reset = now;
    }
    Ok(())
}

fn say_count(title: &str, now: Count, then: Count) {
    let hits = now.packets.saturating_sub(then.packets);
    let bytes = now.bytes.saturating_sub(then.bytes);
    say!("{title}:\n hits_set: 1\n bytes_set: 1\n hits: {hits}\n bytes: {bytes}");
}

fn query_age(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, number) = (test_port(session, words)?, words.number()?);
    let flow = test_port
        .flows
        .get(&number)
        .with_context(|| missing(number))?;
    let age = test_port.port.flow_age(flow.id)?;
    let (aged, idle) = (u8::from(age.aged), age.idle.as_secs());
    say!(
        "AGE:\n aged: {aged}\n sec_since_last_hit_valid: {}\n sec_since_last_hit: {idle}",
        1 - aged
    );
    Ok(())
}

fn aged(session: &mut Session, words: &mut Words) -> Result<()> {
    let port = port(words)?;
    let test_port = session.test_port(port)?;
    let ids = test_port.port.aged_flows();
    say!("Port {port} total aged flows: {}", ids.len());
    if ids.is_empty() {
        return Ok(());
    }
    say!("{:20}\tID\tGroup\tPrio\tAttr", "Type");
    let aged = test_port
        .flows
        .iter()
        .filter(|it| ids.binary_search(&it.1.id).is_ok());
    let aged = Vec::from_iter(aged.map(|(&number, flow)| (number, flow.id)));
    for &(number, id) in &aged {
        say!(
            "{:20}\t{number}\t{}\t",
            "Flow",
            attributes(&test_port.port.flow(id)?)
        );
    }
    if words.accept("destroy") {
        aged.iter().try_for_each(|it| remove(test_port, it.0))?;
        say!("{} flows destroyed", aged.len());
    }
    Ok(())
}

fn remove(test_port: &mut TestPort, number: u32) -> Result<()> {
    if let Some(flow) = test_port.flows.get(&number) {
        test_port.port.remove_flow(flow.id)?;
        test_port.flows.remove(&number);
    }
    Ok(())
}

fn destroy(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, mut numbers) = (test_port(session, words)?, vec![words.number()?]);
    while words.accept("rule") {
        numbers.push(words.number()?);
    }
    words.end()?;
    for &number in &numbers {
        test_port
            .flows
            .get(&number)
            .with_context(|| missing(number))?;
    }
    for number in numbers {
        remove(test_port, number)?;
        say!("Flow rule #{number} destroyed");
    }
    Ok(())
}

fn flush(session: &mut Session, words: &mut Words) -> Result<()> {
    let test_port = test_port(session, words)?;
    while let Some(&number) = test_port.flows.keys().next() {
        remove(test_port, number)?;
    }
    Ok(())
}

fn isolate(session: &mut Session, words: &mut Words) -> Result<()> {
    let (number, take_over) = (port(words)?, session.take_over);
    let on = ["1", "true", "on", "yes"]
        .iter()
        .any(|word| words.accept(word));
    let port = &mut session.test_port(number)?.port;
    if !on && port.is_started() {
        take_over.check(port)?;
    }
    port.set_isolated(on)?;
    let state = either(on, "now restricted", "not restricted anymore");
    say!("Ingress traffic on port {number} is {state} to the defined flow rules");
    Ok(())
}

fn create_indirect(session: &mut Session, words: &mut Words) -> Result<()> {
    let TestPort { port, indirect, .. } = test_port(session, words)?;
    let mut number = indirect
        .last_key_value()
        .map_or(0, |last| last.0.wrapping_add(1));
    loop {
        if words.accept("action_id") {
            number = words.number()?;
        } else if !(words.accept("ingress") || words.accept("egress")) {
            break;
        }
    }
    words.require("action")?;
    let is_rss = words.choose([("count", false), ("rss", true)])?;
    let rss = is_rss.then(|| rule::rss(words)).transpose()?;
    end_of_action(words)?;
    if indirect.contains_key(&number) {
        bail!("Indirect action #{number} is already assigned; destroy it first");
    }
    let made = match rss {
        Some(rss) => Indirect::Rss(port.add_shared_rss(&rss)?),
        None => Indirect::Counter(port.add_counter()?),
    };
    indirect.insert(number, made);
    say!("Indirect action #{number} created");
    Ok(())
}

fn end_of_action(words: &mut Words) -> Result<()> {
    words.require("/")?;
    words.require("end")?;
    words.end()
}

fn update_indirect(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, number) = (test_port(session, words)?, words.number()?);
    let rss = rule::rss(words)?;
    end_of_action(words)?;
    let Indirect::Rss(id) = Indirect::find(&test_port.indirect, number)? else {
        bail!("Indirect action #{number} is a counter; only rss can be updated");
    };
    test_port.port.set_shared_rss(id, &rss)?;
    say!("Indirect action #{number} updated");
    Ok(())
}

fn query_indirect(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, number) = (test_port(session, words)?, words.number()?);
    let Indirect::Counter(id) = Indirect::find(&test_port.indirect, number)? else {
        bail!("Indirect action #{number} is rss; only a counter can be queried");
    };
    say_count(
        "Indirect COUNT action",
        test_port.port.counter(id)?,
        Count::default(),
    );
    Ok(())
}

fn destroy_indirect(session: &mut Session, words: &mut Words) -> Result<()> {
    let (test_port, number) = (test_port(session, words)?, words.number()?);
    match Indirect::find(&test_port.indirect, number)? {
        Indirect::Counter(id) => test_port.port.remove_counter(id)?,
        Indirect::Rss(id) => test_port.port.remove_shared_rss(id)?,
    }
    test_port.indirect.remove(&number);
    say!("Indirect action #{number} destroyed");
    Ok(())
}
