//! Not even a comment outside the front speaks of the kernel's verbs interface.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file under `directory` whose path or text has `word`, in any case.
fn files_with(directory: &Path, word: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    let search = |path: PathBuf| {
        if path.is_dir() {
            return files_with(&path, word);
        }
        let text = format!("{path:?} {}", fs::read_to_string(&path).unwrap());
        Vec::from_iter(text.to_lowercase().contains(word).then_some(path))
    };
    paths.flat_map(search).collect()
}

#[test]
fn only_the_front_names_uverbs() {
    let (inside, outside): (Vec<_>, Vec<_>) = files_with("src".as_ref(), "uverbs")
        .into_iter()
        .partition(|path| path.starts_with("src/front"));
    assert!(!inside.is_empty() && outside.is_empty(), "{outside:?}");
}
