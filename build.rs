//! Has the linker put the functions that run at start-up side by side.
//!
//! Linux maps 64 KiB around each page of code that is touched. Scattered over the program, those functions
//! would keep several times their size resident in every idle sidecar. `scripts/startup-functions` lists them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LIST: &str = "startup-functions.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={LIST}");
    // Cargo says `release` for every profile that inherits from it.
    if variable("PROFILE") != "release" || variable("CARGO_CFG_TARGET_OS") != "linux" {
        return Ok(());
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    if !links_with_lld(&out)? {
        println!("cargo::warning=the linker is not LLD, so an idle Sluice will hold a few MiB more");
        return Ok(());
    }
    let script = out.join("startup.ld");
    fs::write(&script, linker_script(&fs::read_to_string(LIST)?))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}

/// Each function has a section of its own, named after it. A pattern that matches none is ignored, so a list
/// that is out of date costs only memory.
fn linker_script(list: &str) -> String {
    // They lead `.text`, and the rest follows. Valgrind would not name the functions of any other section.
    let mut script = String::from("SECTIONS { .text : {\n");
    // A rule for each paragraph keeps what a sidecar runs apart from what only embedded workers run.
    for paragraph in list.split("\n\n") {
        let patterns = paragraph.lines().filter(|line| !line.starts_with('#'));
        // Code that runs once, such as a lock's initialiser, is often marked as cold.
        let sections: String = patterns.map(|name| format!(".text.{name} .text.unlikely.{name}\n")).collect();
        if !sections.is_empty() {
            script += &format!("*(\n{sections})\n");
        }
    }
    script + "} } INSERT BEFORE .init;\n"
}

/// GNU ld takes minutes over so many patterns, and gold rejects the script. The target, Cargo's settings and
/// the C compiler all have a say in the linker, so this links an empty program and looks for LLD's signature.
fn links_with_lld(out: &Path) -> io::Result<bool> {
    const SIGNATURE: &[u8] = b"Linker: LLD";
    let (source, program) = (out.join("probe.rs"), out.join("probe"));
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source).arg("-o").arg(&program).args(["--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    Ok(rustc.output()?.status.success()
        && fs::read(program)?.windows(SIGNATURE.len()).any(|bytes| bytes == SIGNATURE))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
