//! Rules of the repository itself.

use std::path::{Path, PathBuf};

use crate::harness::in_repo;

/// A module imports only from the lines above its own.
const LAYERS: [&[&str]; 8] = [
    &["mcp"],
    &["sampling"],
    &["config", "fair", "telemetry"],
    &["transport", "broker", "store"],
    &["gate"],
    &["proxy", "keeper", "model", "screen", "console", "injector"],
    &["app"],
    &["cli"],
];

pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let layer = |module: &str| {
        LAYERS
            .iter()
            .position(|line| line.contains(&module))
            .unwrap_or_else(|| panic!("`{module}` has no layer"))
    };
    let (source, mut imports) = (in_repo("src"), 0);
    for file in files(&source)
        .into_iter()
        .filter(|file| file.parent() != Some(&source) && file.extension().is_some_and(|kind| kind == "rs"))
    {
        let module = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap();
        for path in std::fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
            let imported = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(
                imported == module || layer(imported) < layer(module),
                "{} imports `{imported}`",
                file.display()
            );
            imports += 1;
        }
    }
    assert!(imports > 50);
}
