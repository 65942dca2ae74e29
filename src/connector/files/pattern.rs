//! Selects the files of a table that is named by a directory or a pattern.

use super::file_name::validate_name;
use crate::data::{fold_case, matches_pattern};
use crate::error::{Error, Result};
use crate::format::{FileType, split_sheet_name};

const ANY_DEPTH: &str = "**";

/// `*` matches any text within one part of a name, ignoring case. One part may be `**`, which matches any directories.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePattern {
    /// The leading directories that have no wildcard, each with its final `/`.
    base_directory: String,
    /// The case-folded parts between `base_directory` and `**`.
    head: Vec<String>,
    /// Those after `**`. None without `**`.
    tail: Option<Vec<String>>,
    sheet: Option<String>,
}

impl FilePattern {
    /// Whether `table_name` has a wildcard or a final `/`. A directory can also be named without either.
    pub fn is_explicit(table_name: &str) -> bool {
        let (path, _) = split_sheet_name(table_name);
        path.contains('*') || path.ends_with('/')
    }

    /// `table_name` is a pattern, a directory or a single file. `./` is the data store's own directory.
    pub fn parse(table_name: &str) -> Result<Self> {
        let (path, sheet) = split_sheet_name(table_name);
        let is_directory = path.ends_with('/') || (!path.contains('*') && FileType::find(path).is_none());
        let path = if is_directory { format!("{}/{ANY_DEPTH}", path.trim_end_matches('/')) } else { path.to_owned() };
        let parts: Vec<_> = validate_name(path.strip_prefix("./").unwrap_or(&path))
            .map_err(|_| {
                Error::invalid_input(format!(
                    "{table_name:?} does not name files inside the data store's directory. Use a name such as \
                     orders.csv, inbox/ or inbox/orders_*.csv."
                ))
            })?
            .split('/')
            .collect();
        let base_length = parts.iter().position(|part| part.contains('*')).unwrap_or(parts.len() - 1);
        let fold_parts = |parts: &[&str]| parts.iter().map(|part| fold_case(part)).collect::<Vec<_>>();
        let mut groups = parts[base_length..].split(|part| *part == ANY_DEPTH).map(fold_parts);
        let head = groups.next().unwrap_or_default();
        let tail = groups.next().map(|tail| if tail.is_empty() { vec!["*".to_owned()] } else { tail });
        if groups.next().is_some() {
            return Err(Error::invalid_input(format!("The pattern \"{table_name}\" can have ** only once.")));
        }
        let base_directory = parts[..base_length].iter().map(|part| format!("{part}/")).collect();
        Ok(Self { base_directory, head, tail, sheet: sheet.map(str::to_owned) })
    }

    /// Empty for the data store's own directory. Otherwise it ends in `/`.
    pub fn base_directory(&self) -> &str {
        &self.base_directory
    }

    /// Returns a table name for other stores: the literal start of the file names, or else their directory.
    pub(super) fn to_logical_name(table_name: &str) -> String {
        let literal_start = table_name.split('*').next().unwrap_or_default();
        let mut parts = literal_start.rsplit('/').map(|part| part.trim_end_matches(['_', '-', '.', ' ']));
        parts.find(|part| !part.is_empty() && !part.contains('=')).unwrap_or("files").to_owned()
    }

    /// Whether it can match a file in a subdirectory of `base_directory`.
    pub(super) fn is_recursive(&self) -> bool {
        self.tail.is_some() || self.head.len() > 1
    }

    pub fn matches(&self, file_name: &str) -> bool {
        let Some(relative_name) = file_name.strip_prefix(&self.base_directory) else { return false };
        let parts: Vec<_> = relative_name.split('/').collect();
        let tail = self.tail.as_deref().unwrap_or_default();
        let Some(middle_length) = parts.len().checked_sub(self.head.len() + tail.len()) else { return false };
        let (head_parts, other_parts) = parts.split_at(self.head.len());
        let (middle_parts, tail_parts) = other_parts.split_at(middle_length);
        (middle_length == 0 || self.tail.is_some())
            && matches_parts(&self.head, head_parts)
            && matches_parts(tail, tail_parts)
            && !middle_parts.iter().any(|part| is_hidden(part))
            && !is_extract_manifest(file_name)
    }

    /// Whether it can match a file in or below `directory`, which ends in `/`.
    pub fn may_match_below(&self, directory: &str) -> bool {
        let Some(relative_name) = directory.strip_prefix(&self.base_directory) else { return false };
        let parts: Vec<_> = relative_name.split_terminator('/').collect();
        (self.tail.is_some() || parts.len() < self.head.len())
            && matches_parts(&self.head, &parts)
            && !parts.iter().skip(self.head.len()).any(|part| is_hidden(part))
    }

    /// Returns None if the matching file `file_name` has no supported format.
    pub fn find_file_type(&self, file_name: &str) -> Option<FileType> {
        match &self.sheet {
            Some(sheet) => FileType::find(&format!("{file_name}#{sheet}")),
            None => FileType::find(file_name),
        }
    }
}

/// Compares pairs up to the end of the shorter list. No wildcard matches a hidden name.
fn matches_parts(patterns: &[String], parts: &[&str]) -> bool {
    patterns.iter().zip(parts).all(|(pattern, part)| {
        let folded_part = fold_case(part);
        if is_hidden(part) { *pattern == folded_part } else { matches_pattern(pattern, &folded_part) }
    })
}

/// Excel keeps a lock file `~$NAME` beside an open workbook.
fn is_hidden(part: &str) -> bool {
    part.starts_with(['_', '.']) || part.starts_with("~$")
}

/// A manifest has the extension of a table, but is a single JSON object.
pub(super) fn is_extract_manifest(file_name: &str) -> bool {
    file_name.ends_with("_manifest.json") && file_name.contains("Z_run")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_visible_files() {
        for (pattern, name, expected) in [
            ("inbox", "inbox/a.csv", true),
            ("inbox/", "inbox/year=2026/a.csv", true),
            ("inbox", "inbox2/a.csv", false),
            ("inbox", "inbox/_done/a.csv", false),
            ("inbox", "inbox/.a.csv", false),
            ("inbox", "inbox/~$a.xlsx", false),
            ("_inbox/*.csv", "_inbox/A.CSV", true),
            ("inbox/*.csv", "inbox/old/a.csv", false),
            ("*/a.csv", "2026/a.csv", true),
            ("a/**/b/*.csv", "a/b/c.csv", true),
            ("a/**/b/*.csv", "a/x/y/b/c.csv", true),
            ("a/**/b/*.csv", "a/x/c.csv", false),
            ("./", "a/b.csv", true),
            ("./", "a_20260329T023000Z_run12_manifest.json", false),
            ("inbox/a.csv", "inbox/a.csv", true),
            ("inbox/*.xlsx#Data", "inbox/a.xlsx", true),
        ] {
            assert_eq!(FilePattern::parse(pattern).unwrap().matches(name), expected, "{pattern} on {name}");
        }
        for pattern in ["", "/", "../*", "a/**/b/**", "a//*"] {
            assert!(FilePattern::parse(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn only_directories_that_can_have_a_match_are_listed() {
        for (pattern, directory, expected) in [
            ("inbox", "inbox/done/", true),
            ("inbox", "inbox/_done/", false),
            ("inbox", "done/", false),
            ("inbox/*.csv", "inbox/", true),
            ("inbox/*.csv", "inbox/done/", false),
            ("20*/*.csv", "2026/", true),
            ("20*/*.csv", "done/", false),
        ] {
            assert_eq!(FilePattern::parse(pattern).unwrap().may_match_below(directory), expected, "{pattern}");
        }
    }
}
