//! With no card to try, we post only what stock posts, or what libmlx5 does.

use std::collections::BTreeSet;

use super::{MODELS, control, follow_both, receive, transmit};

/// The forms that only we post in these scripts, each explained in docs/dpdk.md.
const ONLY_OURS: &[&str] = &[
    "verb create_uar",
    "verb modify_qp state=reset",
    "verb modify_wq state=reset",
    "verb query_qp",
];

/// Any descriptor may ask for a completion, and any rule may have a mark.
fn essence(form: &str) -> String {
    let ignored = [" completion=always", " completion=first-error", "tag/"];
    ignored
        .iter()
        .fold(form.to_owned(), |form, part| form.replace(part, ""))
}

#[test]
fn we_post_the_commands_and_descriptors_that_stock_posts() {
    for model in MODELS {
        let mut script = receive::offloads();
        script
            .then(control::rules().0.text())
            .then(transmit::plain().text());
        script.then(transmit::offloads().text());
        script.then(transmit::tunnels(!model.contains("cx4")).text());
        let [mut stock, mut ours] = [BTreeSet::new(), BTreeSet::new()];
        for devargs in ["", "txq_mpw_en=0"] {
            for (forms, run) in [&mut stock, &mut ours]
                .into_iter()
                .zip(follow_both(&script, model, devargs))
            {
                forms.extend(run.recording.iter().map(|form| essence(form)));
            }
        }
        assert!(ours.len() > 15, "{ours:#?}");
        let explained = |form: &&String| ONLY_OURS.iter().any(|known| form.starts_with(known));
        let unexplained: Vec<_> = ours
            .difference(&stock)
            .filter(|form| !explained(form))
            .collect();
        assert!(unexplained.is_empty(), "on {model:?}: {unexplained:#?}");
    }
}
