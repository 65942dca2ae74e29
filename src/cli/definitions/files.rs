//! Finds and parses the files of a document.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytes;

use super::json::parse_json;
use super::node::{Node, SyntaxError};
use super::yaml::parse_yaml;
use crate::error::{Error, Result};
use crate::limits::{MAX_DOCUMENT_DIRECTORY_DEPTH, MAX_DOCUMENT_FILE_BYTES};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Returns `path` itself, or the YAML and JSON files below the directory `path` in name order. Hidden files and
/// directories are skipped.
pub(super) fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths = Vec::new();
    collect_files(path, 0, &mut paths)?;
    if paths.is_empty() {
        return Err(Error::invalid_input(format!(
            "The directory {} has no .yaml, .yml or .json file.",
            path.display()
        )));
    }
    paths.sort();
    Ok(paths)
}

/// Follows symbolic links. Fails for whatever it cannot read, since `--prune` would delete the definitions in it.
fn collect_files(directory: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> Result<()> {
    if depth > MAX_DOCUMENT_DIRECTORY_DEPTH {
        let cause = format!("directories may nest at most {MAX_DOCUMENT_DIRECTORY_DEPTH} deep");
        return Err(build_read_error(directory, cause));
    }
    for entry in std::fs::read_dir(directory).map_err(|error| build_read_error(directory, error))? {
        let entry = entry.map_err(|error| build_read_error(directory, error))?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = entry.path();
        if std::fs::metadata(&path).map_err(|error| build_read_error(&path, error))?.is_dir() {
            collect_files(&path, depth + 1, paths)?;
        } else if EXTENSIONS.iter().any(|extension| has_extension(&path, extension)) {
            paths.push(path);
        }
    }
    Ok(())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// Accepts a byte-order mark, and UTF-16 that starts with one. The path `-` is standard input.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let real_path = if path.as_os_str() == "-" { Path::new("/dev/stdin") } else { path };
    let file = std::fs::File::open(real_path).map_err(|error| build_read_error(path, error))?;
    let mut bytes = Vec::new();
    let mut reader = DecodeReaderBytes::new(file).take(MAX_DOCUMENT_FILE_BYTES as u64 + 1);
    reader.read_to_end(&mut bytes).map_err(|error| build_read_error(path, error))?;
    if bytes.len() > MAX_DOCUMENT_FILE_BYTES {
        return Err(build_read_error(path, format!("a file may have at most {MAX_DOCUMENT_FILE_BYTES} bytes")));
    }
    String::from_utf8(bytes).map_err(|_| build_read_error(path, "the text is not UTF-8"))
}

/// Returns a node for each document in `text`, the content of `path`.
pub(super) fn parse_text(path: &Path, text: &str) -> Result<Vec<Node>, SyntaxError> {
    // YAML lacks some escapes of JSON, so JSON is tried first whatever the file's name.
    match parse_json(text) {
        Ok(node) => Ok(vec![node]),
        Err(error) if has_extension(path, "json") => Err(error),
        Err(_) => parse_yaml(text),
    }
}

fn build_read_error(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid_input(format!("Cannot read {}: {cause}.", path.display()))
}
