//! The records that a session has received for one table, as JSON Lines in a temporary file.

use std::fs::File;
use std::io::{BufRead, BufWriter, Write};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use foldhash::HashMap;
use smallvec::SmallVec;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::cursor_parameter::{TextFormat, TextFormats};
use super::duplicates::{KeyIndex, RecordOrigin};
use super::settings::ApiTable;
use crate::data::{Column, Value};
use crate::error::{Error, Result};
use crate::format::{FileContents, FormatOptions, JSON_LINES, visit_properties};
use crate::limits::{MAX_FILE_COLUMNS, MAX_RECORD_BYTES};

const BUFFER_BYTES: usize = 256 << 10;

pub struct Download {
    file: BufWriter<File>,
    record_count: u64,
    page_count: u64,
    /// The index in `requests` of each URL whose pages are read.
    request_indices: HashMap<String, usize>,
    requests: Vec<RequestState>,
    /// Empty for a table without a primary key.
    keys: KeyIndex,
    /// Empty for a table without `cursorParameter`.
    pub text_formats: TextFormats,
    /// None if records have arrived since it was built.
    contents: Option<DownloadContents>,
}

struct RequestState {
    /// The values of the path's placeholders.
    path_values: Vec<Value<'static>>,
    /// The passes that have begun.
    pass_count: u64,
    /// For a table without a primary key: the sum of the hashes of the first pass's records, less those of the second.
    hash_balance: u64,
}

/// Has each row once.
#[derive(Clone)]
pub struct DownloadContents {
    pub lines: FileContents,
    pub row_count: u64,
    /// Empty if the table declares its columns.
    pub inferred_columns: Vec<Column>,
}

impl Download {
    pub fn new() -> Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?),
            record_count: 0,
            page_count: 0,
            request_indices: HashMap::default(),
            requests: Vec::new(),
            keys: KeyIndex::default(),
            text_formats: TextFormats::default(),
            contents: None,
        })
    }

    /// Returns the index of the request for `url`, unless its pass number `pass` has already begun.
    pub fn begin_pass(&mut self, url: &str, path_values: &[Value<'static>], pass: u64) -> Option<usize> {
        let index = *self.request_indices.entry(url.to_owned()).or_insert(self.requests.len());
        if index == self.requests.len() {
            self.requests.push(RequestState { path_values: path_values.to_vec(), pass_count: 0, hash_balance: 0 });
        }
        let request = &mut self.requests[index];
        if request.pass_count >= pass {
            return None;
        }
        request.pass_count = pass;
        Some(index)
    }

    pub fn add_page(&mut self, table: &ApiTable, request_index: usize, records: &[Bytes]) -> Result<()> {
        let pass = self.requests[request_index].pass_count;
        let origin = RecordOrigin { request_index: request_index as u64, pass, page_index: self.page_count };
        self.page_count += 1;
        let mut line = Vec::new();
        let mut key = Vec::new();
        for record in records {
            let record = str::from_utf8(record).map_err(Error::internal)?;
            let has_key = self.encode_record(table, request_index, record, &mut line, &mut key)?;
            let content_hash = xxh3_64(&line);
            let hash_balance = &mut self.requests[request_index].hash_balance;
            if !table.primary_key.is_empty() {
                // The transfer rejects a record that has no key. Its text identifies it until then.
                self.keys.add_record(xxh3_128(if has_key { &key } else { &line }), content_hash, origin)?;
            } else if pass == 1 {
                *hash_balance = hash_balance.wrapping_add(content_hash);
            } else {
                *hash_balance = hash_balance.wrapping_sub(content_hash);
                continue;
            }
            self.file.write_all(&line)?;
            self.record_count += 1;
            self.contents = None;
        }
        Ok(())
    }

    /// Replaces `line` with the record, including the fields of its path, and `key` with its primary key. Returns
    /// whether no part of the key is null.
    fn encode_record(
        &mut self,
        table: &ApiTable,
        request_index: usize,
        record: &str,
        line: &mut Vec<u8>,
        key: &mut Vec<u8>,
    ) -> Result<bool> {
        if record.len() > MAX_RECORD_BYTES {
            return Err(Error::failed(format!(
                "A record of the table \"{}\" is larger than the limit of {} MiB.",
                table.name,
                MAX_RECORD_BYTES >> 20
            )));
        }
        let path_fields = table.path.get_fields();
        let mut path_properties: SmallVec<Option<&str>, 4> = path_fields.iter().map(|_| None).collect();
        let mut key_properties: SmallVec<Option<&str>, 4> = table.primary_key.iter().map(|_| None).collect();
        let mut has_properties = false;
        let text_formats = &mut self.text_formats;
        let visited = visit_properties(record, self.record_count + 1, |name, json| {
            has_properties = true;
            for (names, properties) in
                [(path_fields, &mut path_properties), (&table.primary_key[..], &mut key_properties)]
            {
                if let Some(index) = names.iter().position(|other| other == name) {
                    properties[index] = Some(json);
                }
            }
            if table.cursor_parameter.is_some() {
                add_text_format(text_formats, name, json);
            }
        });
        visited.map_err(|error| add_table_name(error, &table.name))?;

        line.clear();
        Value::Json(record.strip_suffix('}').unwrap_or(record).into()).write_json(line);
        let path_values = &self.requests[request_index].path_values;
        for ((field, value), property) in path_fields.iter().zip(path_values).zip(path_properties) {
            match property {
                Some(json) => require_path_value(table, field, value, json)?,
                None => {
                    if std::mem::replace(&mut has_properties, true) {
                        line.push(b',');
                    }
                    Value::text(field.as_str()).write_json(line);
                    line.push(b':');
                    value.write_json(line);
                }
            }
        }
        line.extend_from_slice(b"}\n");

        key.clear();
        let mut has_key = true;
        for (field, property) in table.primary_key.iter().zip(key_properties) {
            let value = match path_fields.iter().position(|other| other == field) {
                Some(index) => path_values[index].clone(),
                None => property.map_or(Value::Null, Value::from_json_text),
            };
            has_key &= !value.is_null();
            value.write_canonical_key(key);
        }
        Ok(has_key)
    }

    /// Call it when every pass that has begun is complete. Of several records with one key, the last is kept.
    pub async fn get_contents(&mut self, table: &ApiTable) -> Result<DownloadContents> {
        if self.requests.iter().any(|request| request.pass_count > 1 && request.hash_balance != 0) {
            return Err(Error::unavailable(format!(
                "Two passes over the table \"{}\" returned different records, so rows may be missing from either. Give \
                 the table a primaryKey, by which the passes can be merged.",
                table.name
            )));
        }
        if let Some(contents) = &self.contents {
            return Ok(contents.clone());
        }
        let is_superseded = self.keys.find_superseded(table).await?;
        let superseded_count = is_superseded.iter().filter(|is_superseded| **is_superseded).count() as u64;
        let row_count = self.record_count - superseded_count;
        let all_lines = open_contents(&mut self.file)?;
        let infers_columns = table.declared_columns.is_none() && row_count > 0;
        let cancel_guard = all_lines.cancel_on_drop();
        let task = spawn_blocking(move || -> Result<DownloadContents> {
            let lines = if superseded_count == 0 { all_lines } else { remove_lines(&all_lines, &is_superseded)? };
            let mut inferred_columns = Vec::new();
            if infers_columns {
                inferred_columns = JSON_LINES.describe(&lines, &FormatOptions::default())?.columns;
            }
            Ok(DownloadContents { lines, row_count, inferred_columns })
        });
        let contents = task.await?.map_err(|error| add_table_name(error, &table.name))?;
        cancel_guard.disarm();
        Ok(self.contents.insert(contents).clone())
    }
}

/// Keeps the format of the first string that is not empty.
fn add_text_format(text_formats: &mut TextFormats, name: &str, json: &str) {
    if json.starts_with('"')
        && !text_formats.contains_key(name)
        && text_formats.len() < MAX_FILE_COLUMNS
        && let Value::Text(text) = Value::from_json_text(json)
        && !text.is_empty()
    {
        text_formats.insert(name.to_owned(), TextFormat::detect(&text));
    }
}

/// A record with another value would join another parent, or none.
fn require_path_value(table: &ApiTable, field: &str, path_value: &Value<'_>, json: &str) -> Result<()> {
    let mut expected = Vec::new();
    let mut actual = Vec::new();
    path_value.write_canonical_key(&mut expected);
    Value::from_json_text(json).write_canonical_key(&mut actual);
    if actual == expected {
        return Ok(());
    }
    Err(Error::failed(format!(
        "A record of the table \"{}\" has another value in \"{field}\" than its request had for {{{field}}}. Check that \
         the API filters by it, or give the placeholder a name that the records do not use.",
        table.name
    )))
}

/// Returns what has been written so far.
fn open_contents(writer: &mut BufWriter<File>) -> Result<FileContents> {
    writer.flush()?;
    let file = writer.get_ref().try_clone()?;
    Ok(FileContents::new(file.metadata()?.len(), move |buffer, offset| file.read_exact_at(buffer, offset)))
}

fn remove_lines(lines: &FileContents, is_removed: &[bool]) -> Result<FileContents> {
    let mut reader = lines.read_buffered(BUFFER_BYTES as u64);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
    let mut line = Vec::new();
    for is_removed in is_removed {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        if !is_removed {
            writer.write_all(&line)?;
        }
    }
    open_contents(&mut writer)
}

/// For an error of the JSON Lines format, which calls a record a line.
pub fn add_table_name(error: Error, table_name: &str) -> Error {
    match error {
        Error::InvalidInput(_) | Error::LimitExceeded(_) => Error::failed(format!(
            "The records of the table \"{table_name}\", one on each line, cannot be read. {error}"
        )),
        other => other,
    }
}
