//! Reads a crate into modules, and follows its paths. It works on tokens, so that it sees inside
//! macros too. Comments, and whatever is compiled only for tests, are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. A module's are counted from the crate's root.
pub type Segments = Vec<String>;

const ITEMS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];

#[derive(Default)]
pub struct Module {
    /// Every path of several segments, as it is written.
    pub paths: BTreeSet<Segments>,
    pub identifiers: BTreeSet<String>,
    items: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Segments, Module>,
    /// The modules that compile a file from elsewhere, which is not read.
    pub borrowers: BTreeSet<Segments>,
}

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|it| !matches!(it, TokenTree::Group(_)) && it.to_string() == text)
}

fn inside(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    match token? {
        TokenTree::Group(group) if group.delimiter() == delimiter => Some(tokens(group.stream())),
        _ => None,
    }
}

fn is_for_tests(attribute: &[TokenTree]) -> bool {
    let condition = inside(attribute.get(1), Delimiter::Parenthesis).unwrap_or_default();
    is(attribute.first(), "cfg") && is(condition.first(), "test")
}

/// How many tokens the item, field or statement at the start has.
fn item_length(tokens: &[TokenTree]) -> usize {
    let ends = |it| is(Some(it), ";") || inside(Some(it), Delimiter::Brace).is_some();
    tokens
        .iter()
        .position(ends)
        .map_or(tokens.len(), |at| at + 1)
}

/// Reads the path or `use` tree at the start, and returns its length in tokens. `found` gets each
/// whole path, and the name that a `use` gives it.
fn read_path(
    tokens: &[TokenTree],
    mut path: Segments,
    found: &mut dyn FnMut(Segments, String),
) -> usize {
    let mut at = 0;
    loop {
        if let Some(list) = inside(tokens.get(at), Delimiter::Brace) {
            for branch in list.split(|it| is(Some(it), ",")) {
                read_path(branch, path.clone(), found);
            }
            return at + 1;
        }
        match tokens.get(at) {
            Some(TokenTree::Ident(name)) if name == "self" && !path.is_empty() => {}
            Some(TokenTree::Ident(name)) => path.push(name.to_string()),
            star if is(star, "*") => path.push("*".into()),
            None => return at,
            _ => break,
        }
        at += 1;
        if !(is(tokens.get(at), ":") && is(tokens.get(at + 1), ":")) {
            break;
        }
        at += 2;
    }
    let renamed = tokens.get(at + 1).filter(|_| is(tokens.get(at), "as"));
    let name = renamed.map(TokenTree::to_string).or(path.last().cloned());
    found(path, name.unwrap_or_default());
    at
}

impl Crate {
    pub fn read(root: &Path) -> Self {
        let mut it = Self::default();
        it.add_file(root, &[], root.parent().unwrap());
        it
    }

    /// A crate in one text, whose modules are written inline.
    pub fn parse(text: &str) -> Self {
        let mut it = Self::default();
        it.add(&tokens(text.parse().unwrap()), &[], Path::new(""));
        it
    }

    fn add_file(&mut self, file: &Path, module: &[String], directory: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|it| panic!("{file:?}: {it}"));
        self.add(&tokens(text.parse().unwrap()), module, directory);
    }

    /// `directory` has the files of the module's children.
    fn add(&mut self, mut rest: &[TokenTree], name: &[String], directory: &Path) {
        self.modules.entry(name.to_vec()).or_default();
        while let Some(first) = rest.first() {
            let attribute =
                inside(rest.get(1), Delimiter::Bracket).filter(|_| is(Some(first), "#"));
            let length = match (first, rest.get(1), attribute) {
                (_, _, Some(attribute)) if is_for_tests(&attribute) => item_length(rest),
                (_, _, Some(attribute)) if is(attribute.first(), "path") => {
                    self.borrowers.insert(name.to_vec());
                    item_length(rest)
                }
                _ if is(Some(first), "include") && is(rest.get(1), "!") => {
                    self.borrowers.insert(name.to_vec());
                    1
                }
                (TokenTree::Ident(word), Some(TokenTree::Ident(child)), _) if word == "mod" => {
                    let directory = directory.join(child.to_string());
                    let child = [name, &[child.to_string()]].concat();
                    let alone = directory.with_extension("rs");
                    match inside(rest.get(2), Delimiter::Brace) {
                        Some(body) => self.add(&body, &child, &directory),
                        None if alone.exists() => self.add_file(&alone, &child, &directory),
                        None => self.add_file(&directory.join("mod.rs"), &child, &directory),
                    }
                    3
                }
                (TokenTree::Ident(_), ..) => self.modules.get_mut(name).unwrap().add(rest),
                (TokenTree::Group(group), ..) => {
                    self.add(&tokens(group.stream()), name, directory);
                    1
                }
                _ => 1,
            };
            rest = &rest[length..];
        }
    }

    /// The modules that `module` uses: each that one of its paths ends in, or is passed on by.
    pub fn used_by(&self, module: &Segments) -> BTreeSet<Segments> {
        let mut used = BTreeSet::new();
        for path in &self.modules[module].paths {
            let end = self.follow(module.clone(), path, &mut used, 0);
            used.extend(end);
        }
        used
    }

    /// The module that a path names, or that has the item. There is none for another crate's.
    fn follow(
        &self,
        mut here: Segments,
        path: &[String],
        passed: &mut BTreeSet<Segments>,
        depth: usize,
    ) -> Option<Segments> {
        // `use log::log` and globs of globs lead round and round.
        const DEEPEST: usize = 8;
        for (place, segment) in path.iter().enumerate() {
            let (module, child) = (&self.modules[&here], [&here, &path[place..=place]].concat());
            match segment.as_str() {
                _ if depth > DEEPEST => return None,
                "crate" => here.clear(),
                "super" => _ = here.pop(),
                "self" => {}
                _ if self.modules.contains_key(&child) => here = child,
                name if name == "*" || module.items.contains(name) => break,
                name => {
                    let by_glob = |glob: &Segments| [glob, &path[place..]].concat();
                    let onward = match module.imports.get(name) {
                        Some(import) => vec![[import, &path[place + 1..]].concat()],
                        None => module.globs.iter().map(by_glob).collect(),
                    };
                    // An item that a macro makes is found no further than this.
                    if place > 0 && (depth == 0 || module.imports.contains_key(name)) {
                        passed.insert(here.clone());
                    }
                    let mut onward = onward.iter();
                    return onward.find_map(|it| self.follow(here.clone(), it, passed, depth + 1));
                }
            }
        }
        Some(here)
    }
}

impl Module {
    /// Notes what starts with an identifier, and returns its length in tokens.
    fn add(&mut self, tokens: &[TokenTree]) -> usize {
        let is_use = is(tokens.first(), "use");
        if ITEMS.iter().any(|it| is(tokens.first(), it)) {
            self.items.extend(tokens.get(1).map(TokenTree::to_string));
        }
        let mut note = |path: Segments, name: String| {
            self.identifiers.extend(path.iter().cloned());
            match path.split_last() {
                Some((last, parent)) if is_use && last == "*" => self.globs.push(parent.to_vec()),
                Some(_) if is_use => _ = self.imports.insert(name, path.clone()),
                _ => {}
            }
            self.paths.extend((path.len() > 1).then_some(path));
        };
        let start = usize::from(is_use);
        start + read_path(&tokens[start..], Vec::new(), &mut note)
    }
}
