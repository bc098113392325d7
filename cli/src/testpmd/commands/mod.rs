//! The commands. Each is one row, whose usage line drives parsing, completion and help alike.
//!
//! In a usage line `a|b` is a choice, `<x>` a value, `[x]` optional and `<x...>` the rest. A
//! command's function gets the words that vary, and reads all of them before it changes anything.

mod control;
mod filters;
mod flow;
mod offload;
mod ports;
mod rss;
mod rule;
mod set;
mod show;
mod words;

use anyhow::{Result, bail};
use words::{END, Expected, Words};

use super::script::split;
use super::session::Session;
use super::test_port::TestPort;

struct Command {
    usage: &'static str,
    help: &'static str,
    run: fn(&mut Session, &mut Words) -> Result<()>,
}

const fn command(
    usage: &'static str,
    help: &'static str,
    run: fn(&mut Session, &mut Words) -> Result<()>,
) -> Command {
    Command { usage, help, run }
}

/// The topics of `help`, and their commands.
const TOPICS: [(&str, &[Command]); 8] = [
    ("control", control::COMMANDS),
    ("display", show::COMMANDS),
    ("config", set::COMMANDS),
    ("ports", ports::COMMANDS),
    ("rss", rss::COMMANDS),
    ("offloads", offload::COMMANDS),
    ("filters", filters::COMMANDS),
    ("flows", flow::COMMANDS),
];

fn all() -> impl Iterator<Item = &'static Command> {
    TOPICS.iter().flat_map(|topic| topic.1)
}

pub fn run(session: &mut Session, line: &str) -> Result<()> {
    let words = split(line);
    if words.is_empty() {
        return Ok(());
    }
    let (command, values) = find(&words)?;
    (command.run)(session, &mut Words::new(&values))
}

/// What may follow the whole words of `line`.
pub fn next_words(line: &str) -> Vec<String> {
    // No command takes this word, so the refusal lists all that one would take there.
    const PROBE: &str = "\0";
    let mut words = split(line);
    words.push(PROBE);
    let outcome = find(&words).and_then(|(command, values)| flow::check(command.usage, &values));
    match outcome.map_err(anyhow::Error::downcast) {
        Err(Ok(Expected { choices, found })) if found.as_deref() == Some(PROBE) => choices,
        _ => Vec::new(),
    }
}

fn find<'a>(words: &[&'a str]) -> Result<(&'static Command, Vec<&'a str>)> {
    let mut misses = Vec::new();
    for command in all() {
        match fit(command.usage, words) {
            Ok(values) => return Ok((command, values)),
            Err(miss) => misses.push(miss),
        }
    }
    let furthest = misses.iter().map(|miss| miss.0).max().unwrap_or(0);
    misses.retain(|miss| miss.0 == furthest);
    let mut choices: Vec<_> =
        (misses.into_iter().flat_map(|miss| miss.1).map(String::from)).collect();
    choices.sort();
    choices.dedup();
    let found = words.get(furthest).map(|&word| word.into());
    bail!(Expected { choices, found })
}

/// The words that vary, or else where the usage stops fitting and what it takes there.
fn fit<'a>(
    usage: &'static str,
    words: &[&'a str],
) -> Result<Vec<&'a str>, (usize, Vec<&'static str>)> {
    let mut values = Vec::new();
    let mut used = 0;
    for part in usage.split(' ') {
        let (optional, bare) = (part.starts_with('['), part.trim_matches(['[', ']']));
        if bare.ends_with("...>") && (optional || used < words.len()) {
            values.extend(&words[used..]);
            return Ok(values);
        }
        match words.get(used) {
            Some(word) if bare.split('|').any(|choice| admits(choice, word)) => {
                values.extend(part.contains(['[', '<', '|']).then_some(word));
                used += 1;
            }
            None if optional => break,
            _ => {
                return Err((
                    used,
                    bare.split('|').chain(optional.then_some(END)).collect(),
                ));
            }
        }
    }
    if used < words.len() {
        return Err((used, vec![END]));
    }
    Ok(values)
}

fn admits(choice: &str, word: &str) -> bool {
    match choice {
        "<port>" | "<queue>" | "<n>" => words::number::<u64>(word).is_some(),
        _ if choice.starts_with('<') => word != "\0",
        _ => choice.eq_ignore_ascii_case(word),
    }
}

/// Reads `<port>`.
fn port(words: &mut Words) -> Result<usize> {
    words.number::<u16>().map(usize::from)
}

/// Reads `<port>|all`.
fn ports(session: &mut Session, words: &mut Words) -> Result<Vec<usize>> {
    if words.accept("all") {
        return Ok(session.numbers());
    }
    let number = port(words)?;
    session.test_port(number).map(|_| vec![number])
}

/// Reads `<port>`, and finds it.
fn test_port<'a>(session: &'a mut Session, words: &mut Words) -> Result<&'a mut TestPort> {
    session.test_port(port(words)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str) -> String {
        find(&split(line)).err().unwrap().to_string()
    }

    #[test]
    fn a_wrong_command_says_what_was_expected() {
        assert_eq!(
            refusal("set promisc all maybe"),
            "Bad arguments: expected one of off, on, not `maybe`"
        );
        assert_eq!(refusal("set burst"), "Bad arguments: expected <n> next");
        assert!(refusal("stop now").contains("<end of line>, not `now`"));
    }

    #[test]
    fn completion_follows_usages_and_flow_rules() {
        assert_eq!(next_words("clear "), ["fwd", "port"]);
        assert_eq!(next_words("START "), [END, "tx_first"]);
        let rule = "flow create 0 ingress pattern eth / udp ";
        assert_eq!(next_words(rule), ["src", "dst", "/"]);
        assert!(next_words("nonsense ").is_empty());
    }

    #[test]
    fn no_usage_hides_a_later_one() {
        for command in all() {
            let example = |part: &'static str| match part.trim_matches(['[', ']']).split('|').next()
            {
                Some(keyword) if !keyword.starts_with('<') => keyword,
                _ => "1",
            };
            let words: Vec<_> = command.usage.split(' ').map(example).collect();
            assert_eq!(find(&words).unwrap().0.usage, command.usage);
        }
    }
}
