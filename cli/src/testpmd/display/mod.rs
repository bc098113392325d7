//! What the commands print. Labels and spacing are testpmd's, because scripts parse them.

pub mod config;
pub mod port;
pub mod stats;

pub fn either(condition: bool, yes: &'static str, no: &'static str) -> &'static str {
    if condition { yes } else { no }
}

pub fn on_off(on: bool) -> &'static str {
    either(on, "on", "off")
}
