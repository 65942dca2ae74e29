//! Syntax checks that both JSON formats apply to a record.

use crate::data::count_json_values;
use crate::error::{Error, Result};
use crate::format::text::{TextInput, count_line_breaks, line_error};
use crate::limits::MAX_RECORD_DEPTH;

/// Consumes whitespace, and returns the next byte without consuming it.
pub fn skip_whitespace(input: &mut TextInput<'_>) -> Result<Option<u8>> {
    loop {
        let buffered = input.buffered();
        let remainder = buffered.trim_ascii_start();
        let next_byte = remainder.first().copied();
        let is_complete = next_byte.is_some() || input.is_eof();
        // A final CR stays in the buffer, so that it is counted together with an LF that follows.
        let length = buffered.len() - remainder.len() - usize::from(!is_complete && buffered.ends_with(b"\r"));
        let line_break_count = count_line_breaks(&buffered[..length]);
        input.consume(length, line_break_count)?;
        if is_complete {
            return Ok(next_byte);
        }
        input.fill_buffer()?;
    }
}

/// `line` is the line on which `record` starts.
pub fn validate_record(record: &str, line: u64) -> Result<()> {
    // Skipping is the fastest validation, but it accepts an unpaired surrogate, which no later reader could decode.
    let may_have_surrogate = record.contains("\\ud") || record.contains("\\uD");
    let result = match may_have_surrogate {
        true => count_json_values(record).map(drop),
        false => serde_json::from_str::<serde::de::IgnoredAny>(record).map(drop),
    };
    result.map_err(|error| syntax_error(&error, line))
}

/// For a record that starts on `line`. The parser's message for a syntax error quotes nothing from the input.
pub fn syntax_error(error: &serde_json::Error, line: u64) -> Error {
    // The parser's position is relative to the record, so it is replaced by the line in the file.
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let reason = message.strip_suffix(&position).unwrap_or(&message);
    line_error(line + error.line().saturating_sub(1) as u64, format!("is not valid JSON: {reason}."))
}

pub fn depth_error(line: u64) -> Error {
    Error::LimitExceeded(format!("The record on line {line} is nested deeper than the limit of {MAX_RECORD_DEPTH}."))
}
