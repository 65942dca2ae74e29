//! Python, whose libraries write and read files independently of Ferryline.

use std::path::Path;
use std::process::Command;

use super::servers::get_required_env;

/// Runs `script` in `directory`, and returns its output without the final line break.
#[track_caller]
pub fn run_python_in(directory: &Path, script: &str) -> String {
    let mut command = Command::new(get_required_env("TEST_PYTHON"));
    let output = command.args(["-X", "utf8", "-c", script]).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}
