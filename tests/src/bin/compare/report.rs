//! The table, in Markdown, and the same as JSON.

use serde_json::{Value, json};

use crate::measure::{Figures, Outcome};

pub const HEADING: &str = "\
| On the simulator: cycles a packet | Stock | Plugin | Ratio | Native | Ratio | Plugin: verbs over DevX | Stock against itself | Stock's best |
|---|---:|---:|---:|---:|---:|---:|---:|---|";

pub fn line(outcome: &Outcome) -> String {
    let Outcome { row, stock, .. } = outcome;
    let cost = |it: &Figures| match row.free_running {
        true => format!(
            "{:.1} ±{:.1} ({:.1} Mpps in bursts of {:.0})",
            it.cycles, it.spread, it.mpps, it.burst
        ),
        false => format!("{:.1} ±{:.1}", it.cycles, it.spread),
    };
    let ours = |it: &Figures| format!("{} | **{:.2}**", cost(it), it.ratio);
    let devargs = match outcome.stock_devargs.as_str() {
        "" => "default".into(),
        devargs => format!("`{devargs}`"),
    };
    format!(
        "| {} | {} | {} | {} | {} | {:.2} | {devargs} |",
        row.name,
        cost(stock),
        ours(&outcome.plugin),
        outcome.native.as_ref().map_or("|".into(), ours),
        if outcome.row.verbs {
            format!("{:.2}", outcome.verbs_against_devx)
        } else {
            "-".into()
        },
        outcome.stock_against_itself
    )
}

pub fn json(outcomes: &[Outcome]) -> Value {
    let row = |outcome: &Outcome| {
        let figures = |it: Figures| json!({"cycles": it.cycles, "spread": it.spread, "mpps": it.mpps, "burst": it.burst, "ratio": it.ratio});
        json!({
            "name": outcome.row.name,
            "stock": figures(outcome.stock),
            "stock_devargs": outcome.stock_devargs,
            "stock_against_itself": outcome.stock_against_itself,
            "plugin": figures(outcome.plugin),
            "verbs_against_devx": outcome.row.verbs.then_some(outcome.verbs_against_devx),
            "native": outcome.native.map(figures),
        })
    };
    json!({"simulated": true, "rows": outcomes.iter().map(row).collect::<Vec<_>>()})
}
