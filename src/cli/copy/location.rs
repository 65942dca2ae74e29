//! Converts the source and destination arguments of `copy` to data stores.

use std::path::Path;

use crate::error::{Error, Result};
use crate::format;

const SQLITE_EXTENSIONS: [&str; 3] = ["db", "sqlite", "sqlite3"];

#[derive(Debug, PartialEq)]
pub(super) struct Location {
    /// The URL of a data store. A relative path in it starts at the working directory.
    pub url: String,
    /// Set if the argument is a single file or a pattern, in the directory `url`.
    pub file_name: Option<String>,
}

impl Location {
    pub fn parse_source(argument: &str) -> Result<Self> {
        if matches!(get_scheme(argument), None | Some("s3"))
            && let Some(wildcard_offset) = argument.find('*')
            && !Path::new(argument).exists()
        {
            return Ok(Self::from_pattern(argument, wildcard_offset));
        }
        if get_scheme(argument).is_none()
            && let Err(error) = std::fs::metadata(argument)
        {
            return Err(Error::invalid_input(format!("Cannot open the source \"{argument}\": {error}.")));
        }
        Self::parse(argument)
    }

    /// The files of a pattern are one table, which is named by their directory. So that directory is left out of `url`
    /// if a table name can contain it.
    fn from_pattern(argument: &str, wildcard_offset: usize) -> Self {
        let find_part_start = |end: usize| argument[..end].rfind('/').map_or(0, |slash_offset| slash_offset + 1);
        let directory_end = find_part_start(wildcard_offset);
        let parent_end = find_part_start(directory_end.saturating_sub(1));
        let directory_name = argument[parent_end..directory_end].trim_end_matches('/');
        let is_plain_directory = !matches!(directory_name, "" | "." | "..")
            && &argument[..parent_end] != "s3://"
            && !Path::new(argument[..directory_end].trim_end_matches('/')).is_symlink();
        let (location, pattern) = if is_plain_directory {
            (&argument[..parent_end], argument[parent_end..].to_owned())
        } else {
            (&argument[..directory_end], format!("./{}", &argument[directory_end..]))
        };
        let url = match get_scheme(argument) {
            Some(_) => location.trim_end_matches('/').to_owned(),
            None => format!("file:{}", normalize_path(location)),
        };
        Self { url, file_name: Some(pattern) }
    }

    pub fn parse_destination(argument: &str) -> Result<Self> {
        if argument.is_empty() {
            return Err(Error::invalid_input("The destination must not be empty."));
        }
        Self::parse(argument)
    }

    fn parse(argument: &str) -> Result<Self> {
        match get_scheme(argument) {
            Some("s3")
                if let Some((directory, file_name)) = argument.rsplit_once('/')
                    && directory != "s3:/"
                    && format::FileType::find(file_name).is_some() =>
            {
                return Ok(Self { url: directory.into(), file_name: Some(file_name.into()) });
            }
            Some(_) => return Ok(Self { url: argument.into(), file_name: None }),
            None => {}
        }
        let path = Path::new(argument);
        let extension = path.extension().and_then(|extension| extension.to_str());
        let is_directory = path.is_dir() || argument.ends_with('/') || (extension.is_none() && !path.exists());
        if is_directory {
            return Ok(Self { url: format!("file:{}", normalize_path(argument)), file_name: None });
        }
        if extension.is_some_and(|extension| SQLITE_EXTENSIONS.contains(&extension.to_lowercase().as_str())) {
            // This URL is percent-decoded, unlike `file:PATH`.
            let encoded_path = normalize_path(argument).replace('%', "%25").replace('?', "%3F");
            return Ok(Self { url: format!("sqlite:{encoded_path}"), file_name: None });
        }
        if let Err(error) = format::FileType::require(argument) {
            return Err(Error::invalid_input(format!(
                "{error} For a SQLite database write sqlite:{argument}, and for a new directory {argument}/."
            )));
        }
        let file_name = argument.rsplit_once('/').map_or(argument, |(_, name)| name);
        let directory = &argument[..argument.len() - file_name.len()];
        Ok(Self { url: format!("file:{}", normalize_path(directory)), file_name: Some(file_name.into()) })
    }
}

/// Returns None for a plain path. A relative path that would look like a URL can be written as `./a:b.csv`.
pub(super) fn get_scheme(argument: &str) -> Option<&str> {
    let (scheme, _) = argument.split_once(':')?;
    let is_scheme = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
    is_scheme.then_some(scheme)
}

/// Removes `.` and repeated or trailing slashes, so that equal paths give equal URLs, and none starts with `//`.
fn normalize_path(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if path.starts_with('/') {
        format!("/{}", parts.join("/"))
    } else if parts.is_empty() {
        ".".into()
    } else {
        parts.join("/")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_the_name_of_its_directory() {
        for (argument, url, pattern) in [
            ("*.csv", "file:.", "./*.csv"),
            ("../*.csv", "file:..", "./*.csv"),
            ("/missing/inbox/a_*/**", "file:/missing", "inbox/a_*/**"),
            ("s3://bucket/*.csv", "s3://bucket", "./*.csv"),
            ("s3://bucket/inbox/*.csv", "s3://bucket", "inbox/*.csv"),
        ] {
            let expected = Location { url: url.into(), file_name: Some(pattern.into()) };
            assert_eq!(Location::parse_source(argument).unwrap(), expected);
        }
    }

    #[test]
    fn a_plain_path_is_a_directory_a_database_or_a_file() {
        for (argument, url, file_name) in [
            ("postgres://me@db/shop", "postgres://me@db/shop", None),
            ("s3://lake.json", "s3://lake.json", None),
            ("s3://lake/2026/orders.csv", "s3://lake/2026", Some("orders.csv")),
            ("missing", "file:missing", None),
            ("//missing/v1.2/", "file:/missing/v1.2", None),
            ("./100%.DB", "sqlite:100%25.DB", None),
            ("orders.csv", "file:.", Some("orders.csv")),
            ("./a:b.csv", "file:.", Some("a:b.csv")),
            ("/orders.parquet", "file:/", Some("orders.parquet")),
        ] {
            let expected = Location { url: url.into(), file_name: file_name.map(Into::into) };
            assert_eq!(Location::parse_destination(argument).unwrap(), expected);
        }
        assert!(Location::parse_destination("orders.doc").is_err());
    }
}
