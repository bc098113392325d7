//! Each check returns its complaints.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::source::{Crate, Segments};

fn shown(module: &[String]) -> String {
    [&["crate".into()], module].concat().join("::")
}

fn is_in(module: &[String], top: &str) -> bool {
    module.first().is_some_and(|it| it == top)
}

impl Crate {
    /// Outside the module `except`, no identifier or path has any of these words in it.
    pub fn never_names(&self, words: &[&str], except: Option<&str>) -> Vec<String> {
        let mut complaints = Vec::new();
        for (name, module) in &self.modules {
            let paths = module.paths.iter().map(|path| path.join("::"));
            let all: Vec<_> = module.identifiers.iter().cloned().chain(paths).collect();
            let found = |word: &&str| all.iter().find(|it| it.to_lowercase().contains(word));
            if !except.is_some_and(|top| is_in(name, top)) {
                let complaint = |it| format!("{} names {it}", shown(name));
                complaints.extend(words.iter().filter_map(found).map(complaint));
            }
        }
        complaints
    }

    /// No module takes in a file by `#[path]` or `include!`.
    pub fn borrows_no_file(&self) -> Vec<String> {
        let complaint = |it: &Segments| format!("{} takes in a file from elsewhere", shown(it));
        self.borrowers.iter().map(complaint).collect()
    }

    /// The module `top` exists, and uses only those others beneath the root that `may_use` allows.
    pub fn confines(&self, top: &str, may_use: impl Fn(&str) -> bool) -> Vec<String> {
        let mut complaints = Vec::new();
        if !self.modules.keys().any(|it| is_in(it, top)) {
            complaints.push(format!("there is no module {top}"));
        }
        for module in self.modules.keys().filter(|it| is_in(it, top)) {
            for used in self.used_by(module) {
                if used.first().is_some_and(|it| it != top && !may_use(it)) {
                    complaints.push(format!("{} uses {}", shown(module), shown(&used)));
                }
            }
        }
        complaints
    }

    /// The shortest circle through each module that lies on one with its siblings. What a module's
    /// descendants use counts as its own.
    pub fn circles(&self) -> Vec<String> {
        let mut siblings = Siblings::new();
        for module in self.modules.keys() {
            for used in self.used_by(module) {
                if let Some(fork) = module.iter().zip(&used).position(|(a, b)| a != b) {
                    let reason = format!("{} uses {}", shown(module), shown(&used));
                    let edges = siblings.entry(module[..=fork].to_vec()).or_default();
                    edges.entry(used[..=fork].to_vec()).or_insert(reason);
                }
            }
        }
        let all = siblings.keys().filter_map(|it| way_back(&siblings, it));
        let distinct: BTreeSet<_> = all.collect();
        distinct.iter().map(|it| it.join(", and ")).collect()
    }
}

/// The siblings that each module uses, each with one instance of that.
type Siblings = BTreeMap<Segments, BTreeMap<Segments, String>>;

fn way_back<'a>(siblings: &'a Siblings, start: &Segments) -> Option<Vec<&'a str>> {
    let (mut seen, mut ways) = (BTreeSet::new(), VecDeque::from([(start, Vec::new())]));
    while let Some((here, way)) = ways.pop_front() {
        for (next, reason) in siblings.get(here).into_iter().flatten() {
            let mut way = [&way[..], &[reason.as_str()]].concat();
            if next == start {
                way.sort_unstable();
                return Some(way);
            }
            if seen.insert(next) {
                ways.push_back((next, way));
            }
        }
    }
    None
}

#[test]
fn a_forbidden_word_is_found_in_code_and_only_there() {
    let names = |text| Crate::parse(text).never_names(&["ibv_", "hw::verbs"], Some("hw"));
    let in_macro = "mod port { fn f() { assert!(x == IBV_QPS_RTS) } }";
    assert_eq!(names(in_macro), ["crate::port names IBV_QPS_RTS"]);
    let in_tree = "use crate::hw::{Cq, verbs::Context};";
    assert_eq!(names(in_tree), ["crate names crate::hw::verbs::Context"]);
    let harmless = "/// ibv_open_device\n mod hw { mod cq { use x::ibv_cq; } }";
    assert!(names(harmless).is_empty());
}

#[test]
fn a_use_across_layers_is_found_by_any_route() {
    let uses = |body: &str| {
        let others = "pub use queue::Rx; pub use port::*; mod prm { struct Cqe; }
            mod queue { struct Rx; } mod port { struct Port; }";
        let text = format!("{others} mod datapath {{ mod rx {{ {body} }} }}");
        Crate::parse(&text).confines("datapath", |it| it == "prm")
    };
    for body in [
        "use crate::queue::Rx;",
        "use crate::{prm::Cqe, queue::{self as q}};",
        "fn f(_: super::super::queue::Rx) {}",
        "use crate::Rx;",
    ] {
        assert_eq!(uses(body), ["crate::datapath::rx uses crate::queue"]);
    }
    assert_eq!(uses("use crate::Port;").len(), 1);
    assert!(uses("use crate::prm::Cqe; use std::queue;").is_empty());
    assert!(uses("#[cfg(test)] mod tests { use crate::queue::Rx; }").is_empty());
    assert_eq!(Crate::parse("").confines("prm", |_| true).len(), 1);
}

#[test]
fn a_circle_is_found_at_any_level() {
    let circles = |text| Crate::parse(text).circles();
    let through_parent = "mod p { use b::B;
        mod a { use super::B; struct A; } mod b { use super::a::A; struct B; } }";
    assert_eq!(
        circles(through_parent),
        ["crate::p::a uses crate::p::b, and crate::p::b uses crate::p::a"]
    );
    let of_three = "mod a { mod deep { use crate::b::*; } }
        mod b { use crate::c; } mod c { fn f() { crate::a::f() } }";
    assert_eq!(circles(of_three).len(), 1);
    let one_way = "mod a { use crate::{b, c}; } mod b { use crate::c; } mod c {}";
    assert!(circles(one_way).is_empty());
}

#[test]
fn a_file_from_elsewhere_is_found() {
    let borrowed = |text| Crate::parse(text).borrows_no_file().len();
    assert_eq!(borrowed(r#"#[path = "../pmd/src/prm.rs"] mod prm;"#), 1);
    assert_eq!(borrowed(r#"mod a { include!("../pmd/src/prm.rs"); }"#), 1);
    assert_eq!(borrowed("fn include(path: u8) {}"), 0);
}
