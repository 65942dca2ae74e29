//! Builds the console and the explorer into `OUT_DIR/site`, which `src/http/pages.rs` embeds.
//! npm works on a copy in `OUT_DIR`, since the source tree may be read-only.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SKIP: &str = "FERRYLINE_SKIP_WEB";
/// What the bundler reads, in `web/`.
const SOURCES: [&str; 5] = ["package.json", "package-lock.json", "build.js", "src", "examples"];
/// Where `web/fallback/graphiql.html` gets GraphiQL.
const CDN: &str = "https://cdn.jsdelivr.net/npm/";

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-env-changed={SKIP}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let site = out.join("site");
    remove(&site)?;
    match reason_to_skip() {
        None => {
            println!("cargo:rustc-env=FERRYLINE_EXPLORER_CDN=");
            bundle(&out.join("web"), &site)
        }
        Some(reason) => {
            println!("cargo:warning={reason}, so the console is left out and /graphiql will load from a CDN.");
            println!("cargo:rustc-env=FERRYLINE_EXPLORER_CDN={CDN}");
            fall_back(&site)
        }
    }
}

fn reason_to_skip() -> Option<String> {
    if env::var_os(SKIP).is_some_and(|value| !value.is_empty()) {
        return Some(format!("{SKIP} is set"));
    }
    let missing = ["node", "npm"].into_iter().find(|tool| Command::new(tool).arg("--version").output().is_err())?;
    println!("cargo:rerun-if-env-changed=PATH");
    Some(format!("{missing} was not found"))
}

fn bundle(work: &Path, site: &Path) -> io::Result<()> {
    for source in SOURCES {
        take(source, &work.join(source))?;
    }
    let lock = fs::read(work.join("package-lock.json"))?;
    let installed = work.join("node_modules/.installed-lock");
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        let flags = ["--omit=dev", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"];
        run(Command::new("npm").arg("ci").args(flags).current_dir(work))?;
        fs::write(installed, lock)?;
    }
    run(Command::new("node").arg("build.js").arg(site).current_dir(work))
}

fn fall_back(site: &Path) -> io::Result<()> {
    take("fallback", site)?;
    take("src/token.js", &site.join("assets/token.js"))?;
    println!("cargo:rerun-if-changed=web/examples");
    let mut files = fs::read_dir("web/examples")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let examples = files.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?;
    // Rust's escapes are JavaScript's too.
    fs::write(site.join("assets/examples.js"), format!("export default {examples:?};"))
}

/// Replaces `target` with a copy of a file or folder of `web/`, and watches the original.
fn take(source: &str, target: &Path) -> io::Result<()> {
    println!("cargo:rerun-if-changed=web/{source}");
    remove(target)?;
    copy(&Path::new("web").join(source), target)
}

fn copy(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        return fs::read_dir(source)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&source.join(&name), &target.join(&name))
        });
    }
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Unlike `fs::copy`, this leaves a read-only mode behind.
    fs::write(target, fs::read(source)?)
}

fn remove(folder: &Path) -> io::Result<()> {
    if folder.is_dir() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn run(command: &mut Command) -> io::Result<()> {
    // Cargo would read standard output as instructions.
    if command.stdout(io::stderr()).status()?.success() {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "The web build failed. It needs Node 26 or later and the npm registry; set {SKIP}=1 to build without it."
    )))
}
