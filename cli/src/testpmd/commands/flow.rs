//! `flow`: a port's rules, by testpmd's numbers for them.

use anyhow::{Context, Result};
use pollux_ethdev::flow::Count;
use pollux_pmd::diagnosis::Intrusion;

use super::{Command, Words, command, port, rule, test_port};
use crate::output::say;
use crate::testpmd::display::either;
use crate::testpmd::session::Session;
use crate::testpmd::test_port::{Flow, TestPort};

const CREATE: &str = "flow create|validate <port> <rule...>";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command(CREATE, "Add or try a rule: [priority N] ingress pattern ITEM / ... / end actions ACTION / ... / end\n    \
        Items: eth vlan ipv4 ipv6 tcp udp vxlan gre gre_key, each with FIELD is|spec|mask|prefix VALUE\n    \
        Actions: queue index N, rss [queues N... end] [types T... end] [key HEX] [level N], drop, mark id N, count", create),
    command("flow list <port>", "List the rules", list),
    command("flow query <port> <n> count [reset]", "Show what a rule has counted", query),
    command("flow destroy <port> rule <n> [<rule-n...>]", "Destroy rules", destroy),
    command("flow flush <port>", "Destroy every rule", flush),
    command("flow isolate <port> 0|1|false|true|off|on|no|yes", "Take only what rules match, and leave the rest to the kernel", isolate),
];

/// Reads a rule for its syntax alone, if the command has one.
pub fn check(usage: &str, values: &[&str]) -> Result<()> {
    if usage == CREATE {
        _ = rule::parse(&mut Words::new(&values[2..]))?;
    }
    Ok(())
}

fn create(session: &mut Session, words: &mut Words) -> Result<()> {
    let take_over = session.take_over;
    let (creates, test_port) = (words.is("create")?, test_port(session, words)?);
    let (rule, summary) = rule::parse(words)?;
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
        priority: rule.priority,
        count_at_reset: Count::default(),
    };
    test_port.flows.insert(number, flow);
    say!("Flow rule #{number} created");
    Ok(())
}

fn list(session: &mut Session, words: &mut Words) -> Result<()> {
    let mut flows: Vec<_> = test_port(session, words)?.flows.iter().collect();
    flows.sort_by_key(|(_, flow)| flow.priority);
    if !flows.is_empty() {
        say!("ID\tGroup\tPrio\tAttr\tRule");
    }
    for (number, flow) in flows {
        say!("{number}\t0\t{}\ti--\t{}", flow.priority, flow.summary);
    }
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
    let hits = now.packets.saturating_sub(then.packets);
    let bytes = now.bytes.saturating_sub(then.bytes);
    say!("COUNT:\n hits_set: 1\n bytes_set: 1\n hits: {hits}\n bytes: {bytes}");
    if words.accept("reset") {
        flow.count_at_reset = now;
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
