//! Starting, stopping, waiting and leaving.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{Command, TOPICS, Words, all, command};
use crate::output::say;
use crate::testpmd::forwarding;
use crate::testpmd::life_cycle::{self, wait_until};
use crate::testpmd::script::Script;
use crate::testpmd::session::Session;
use crate::values::seconds;

const DEEPEST_SCRIPT: usize = 8;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("start [tx_first] [<n>]", "Start forwarding, perhaps after sending n bursts on each stream", start),
    command("stop", "Stop forwarding, and show its statistics", |session, _| forwarding::stop(session)),
    command("watch", "Show the live view, until q", |session, _| life_cycle::watch(session, |_| false)),
    command("sleep <seconds>", "Let forwarding go on for this long", sleep),
    command("wait", "Let forwarding go on until the simulator's rx= files are read", wait),
    command("load <file>", "Run the commands in a file", load),
    command("help [<topic...>]", "List the commands of a topic, or those that begin with some words", help),
    command("quit", "Close the ports, and leave", quit),
];

fn start(session: &mut Session, words: &mut Words) -> Result<()> {
    let bursts = match (words.accept("tx_first"), words.is_empty()) {
        (false, _) => 0,
        (true, true) => 1,
        (true, false) => words.number()?,
    };
    forwarding::start(session, bursts)
}

fn sleep(session: &mut Session, words: &mut Words) -> Result<()> {
    let (length, began) = (seconds(words.word()?)?, Instant::now());
    wait_until(session, |_| began.elapsed() >= length);
    Ok(())
}

fn wait(session: &mut Session, _: &mut Words) -> Result<()> {
    ensure!(
        session.reads_files(),
        "nothing would end the wait: start forwarding on every port that has an rx= file, or use sleep"
    );
    wait_until(session, |session| {
        session.files_are_read() || !session.is_forwarding()
    });
    Ok(())
}

fn load(session: &mut Session, words: &mut Words) -> Result<()> {
    let path = words.word()?;
    if session.script_depth >= DEEPEST_SCRIPT {
        // Going on could take for ever, in a file that loads itself several times.
        session.quit = true;
    }
    ensure!(
        !session.quit,
        "command files nest over {DEEPEST_SCRIPT} deep; does {path} load itself?"
    );
    session.protect(path.as_ref())?;
    let all_ran = Script::read(path.as_ref(), true)?.run(session, super::run);
    ensure!(all_ran, "some commands of {path} failed");
    Ok(())
}

fn quit(session: &mut Session, _: &mut Words) -> Result<()> {
    session.quit = true;
    Ok(())
}

fn help(_: &mut Session, words: &mut Words) -> Result<()> {
    let asked: Vec<_> = std::iter::from_fn(|| words.word().ok()).collect();
    let asked = asked.join(" ").to_lowercase();
    let topics = TOPICS.map(|topic| topic.0).join(", ");
    if asked.is_empty() {
        say!("Help is available for these topics: {topics}, all.");
        say!(
            "Type `help TOPIC`, or the start of a command, as in `help port config`. Tab completes."
        );
        return Ok(());
    }
    let commands: Vec<_> = match TOPICS.iter().find(|topic| topic.0 == asked) {
        Some(topic) => topic.1.iter().collect(),
        None => (all().filter(|it| asked == "all" || it.usage.starts_with(&asked))).collect(),
    };
    ensure!(
        !commands.is_empty(),
        "no command begins like that; the topics are {topics}"
    );
    for Command { usage, help, .. } in commands {
        say!("{usage}\n    {help}");
    }
    Ok(())
}
