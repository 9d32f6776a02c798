//! Rules of the repository itself.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::imports::{Import, imports};
use crate::harness::in_repo;

/// In each of these folders, a module imports only from the lines above its own.
const LAYERS: [(&str, &[&[&str]]); 2] = [
    (
        "",
        &[
            &["mcp"],
            &["domain"],
            &["protocol"],
            &["limits"],
            &["config", "telemetry"],
            &["net", "codec"],
            &["oauth"],
            &["transport", "broker", "store"],
            &["gate"],
            &["relay", "keeper", "model", "screen", "hooks", "console", "cluster"],
            &["direct", "replay", "advice", "desktop"],
            &["app"],
            &["cli"],
        ],
    ),
    (
        "relay",
        &[
            &["state"],
            &["output"],
            &["driver"],
            &["upstream"],
            &["doors"],
            &["dispatch"],
            &["bridge"],
            &["routes"],
            &["front"],
        ],
    ),
];

pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The deepest folder that holds both ends of an import, and the entry of that folder for each end.
fn within_folder(Import { from, to }: &Import) -> (String, &str, &str) {
    let depth = from.iter().zip(to).take_while(|(from, to)| from == to).count();
    let [from_entry, to_entry] = [from, to].map(|module| module.get(depth).map_or("mod", String::as_str));
    (from[..depth].join("/"), from_entry, to_entry)
}

/// For each folder that has any, the imports between its files and subfolders that lie on a cycle.
fn cycles(imports: &BTreeSet<Import>) -> BTreeMap<String, BTreeSet<(&str, &str)>> {
    let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
    for (folder, from, to) in imports.iter().map(within_folder) {
        folders.entry(folder).or_default().insert((from, to));
    }
    folders.retain(|_, edges| {
        loop {
            let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
            let before = edges.len();
            edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
            if edges.len() == before {
                return before > 0;
            }
        }
    });
    folders
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let imports = imports(&in_repo("src"));
    assert!(imports.len() > 500);
    for import in &imports {
        let (folder, from, to) = within_folder(import);
        let Some((_, lines)) = LAYERS.iter().find(|(name, _)| *name == folder) else { continue };
        let line = |module| {
            let line = lines.iter().position(|line| line.contains(&module));
            line.unwrap_or_else(|| panic!("`{module}` has no layer in src/{folder}"))
        };
        assert!(line(to) < line(from), "{} imports {}", import.from.join("/"), import.to.join("/"));
    }
}

#[test]
fn no_file_or_folder_is_in_an_import_cycle() {
    assert_eq!(cycles(&imports(&in_repo("src"))), BTreeMap::new());
}

#[test]
fn a_cycle_is_found_through_a_folder_a_reexport_or_a_method() {
    let cases: [(&[(&str, &str)], _); 3] = [
        (&[("a.rs", "use super::b::y::Y;"), ("b/x.rs", "fn f() { crate::a::g() }"), ("b/y.rs", "")], ""),
        (
            &[
                ("b/mod.rs", "pub use x::*; pub use self::y::Y;"),
                ("b/x.rs", "use super::Y; pub struct X;"),
                ("b/y.rs", "use super::{X}; pub struct Y;"),
            ],
            "b",
        ),
        (
            &[
                ("b/x.rs", "pub struct X; fn f(x: X) { x.next_step() }"),
                ("b/y.rs", "use super::x::X; impl X { pub fn next_step(self) {} }"),
            ],
            "b",
        ),
    ];
    for (sources, folder) in cases {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("b")).unwrap();
        for (path, text) in [("lib.rs", ""), ("b/mod.rs", "")].iter().chain(sources) {
            std::fs::write(root.path().join(path), text).unwrap();
        }
        assert_eq!(cycles(&imports(root.path())).into_keys().collect::<Vec<_>>(), [folder]);
    }
}

#[test]
fn the_relays_state_has_no_io_no_lock_and_no_clock() {
    let sources = files(&in_repo("src/relay/state"));
    assert!(sources.len() > 10);
    for file in sources.iter().filter(|file| !file.parent().unwrap().ends_with("tests")) {
        let text = std::fs::read_to_string(file).unwrap().replace("tokio::time::Instant;", "");
        for word in
            ["async ", "tokio", "futures", "Mutex", "RwLock", "::now()", ".elapsed()", "std::io", "std::fs"]
        {
            assert!(!text.contains(word), "{} has `{word}`", file.display());
        }
    }
}
