use std::io::{ErrorKind, Write};

use crate::error::Result;

/// Unlike `print!`, does not panic if the reader of a pipe has closed it.
pub(super) fn write_stdout(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Escapes the characters of `text` that are not printable, so that a row value cannot control the terminal.
pub(super) fn escape_for_terminal(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}
