//! With no card to try, we post only what stock posts, or what libmlx5 does.

use std::collections::BTreeSet;

use super::script::Script;
use super::{MODELS, WITHOUT_DEVX, control, follow, receive, transmit};

/// The forms that only we post in these scripts, each explained in docs/dpdk.md.
const ONLY_OURS: &[&str] = &[
    "verb create_devx create_sq flush mpw",
    "verb create_devx create_tis",
    "verb create_uar",
    "verb modify_devx modify_rq from=ready state=reset",
    "verb modify_devx modify_rqt",
    "verb modify_devx modify_sq from=ready state=reset",
    "verb modify_qp state=reset",
    "verb modify_wq state=reset",
    "verb query_devx query_rq",
    "verb query_devx query_sq",
    "verb query_devx query_tis",
    "verb query_qp",
    "verb subscribe events=[4]",
    "verb subscribe events=[5]",
];

/// Any descriptor may ask for a completion, and any rule may have a mark.
fn essence(form: &str) -> String {
    let ignored = [" completion=always", " completion=first-error", "tag/"];
    // Stock's CQEs are as long as its build's cache line, and ours as the processor's.
    let sizes: &[_] = match cfg!(target_arch = "aarch64") {
        true => &[" entry=64", " entry=128", " padded=true", " padded=false"],
        false => &[],
    };
    (ignored.iter().chain(sizes)).fold(form.to_owned(), |form, part| form.replace(part, ""))
}

#[test]
fn we_post_the_commands_and_descriptors_that_stock_posts() {
    // This needs stock on verbs; see `OLDEST_ON_VERBS`.
    let runs_stock = |model: &&str| cfg!(target_arch = "x86_64") || !model.contains("cx4");
    for model in MODELS.into_iter().filter(runs_stock) {
        let mut script = receive::offloads();
        script
            .then(control::rules().0.text())
            .then(transmit::plain().text());
        script.then(transmit::offloads().text());
        script.then(transmit::tunnels(!model.contains("cx4")).text());
        let forms = |script: &Script, spec: &str, devargs: &str, ours| {
            let recording = follow(script, spec, devargs, ours).recording;
            recording.into_iter().map(|form| essence(&form))
        };
        let (mut stock, mut ours) = (BTreeSet::new(), BTreeSet::new());
        // On DevX we post some of what stock posts on verbs too.
        let has_devx = !model.contains(WITHOUT_DEVX);
        let on_verbs = match has_devx {
            true => &format!("{WITHOUT_DEVX},{model}"),
            false => model,
        };
        for devargs in ["", "txq_mpw_en=0"] {
            stock.extend(forms(
                &script,
                on_verbs.trim_end_matches(','),
                devargs,
                false,
            ));
            ours.extend(forms(&script, model, devargs, true));
        }
        if has_devx {
            stock.extend(forms(
                &script,
                model,
                transmit::inlining_for_stock(model),
                false,
            ));
            stock.extend(forms(&transmit::plain(), model, "txq_mpw_en=0", false));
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
