//! The ZIP archive of a workbook: its parts, and the relationships between them.

use std::io::{BufReader, Read};

use zip::ZipArchive;
use zip::result::ZipError;

use super::xml::{XmlReader, damaged_workbook_error, get_attribute, map_io_error};
use crate::error::{Error, Result};
use crate::format::compression::check_expansion;
use crate::format::{ContentsReader, FileContents};

const CHUNK_BYTES: u64 = 256 << 10;
/// The container of `.xls` files, and of encrypted workbooks.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1";

pub struct Relationship {
    pub id: String,
    /// The last segment of its type, such as `worksheet`.
    pub kind: String,
    /// The name of the target in the archive.
    pub part_name: String,
}

/// Reads one part at a time.
pub struct Package(ZipArchive<BufReader<ContentsReader>>);

impl Package {
    pub fn open(contents: &FileContents) -> Result<Self> {
        let head = read_sector(contents, 0)?;
        if head.starts_with(COMPOUND_FILE_SIGNATURE) {
            return Err(Error::invalid_input(if is_encrypted(contents, &head)? {
                "The workbook is encrypted. Save it without a password."
            } else {
                "The workbook has the old format .xls, which is unsupported. Save it as .xlsx."
            }));
        }
        if !head.starts_with(b"PK") {
            return Err(Error::invalid_input("The file is not an .xlsx workbook. If it is text, read it as .csv."));
        }
        ZipArchive::new(contents.read_buffered(CHUNK_BYTES)).map(Self).map_err(map_zip_error)
    }

    /// Part names ignore case, and some programs write them with backslashes.
    fn find_part(&self, name: &str) -> Option<usize> {
        self.0.index_for_name(name).or_else(|| {
            self.0.file_names().position(|stored_name| {
                stored_name
                    .is_ok_and(|stored| stored.replace('\\', "/").trim_start_matches('/').eq_ignore_ascii_case(name))
            })
        })
    }

    pub fn open_part(&mut self, name: &str) -> Result<XmlReader<'_>> {
        let index = self.find_part(name).ok_or_else(|| damaged_workbook_error("a part is missing"))?;
        let part = self.0.by_index(index).map_err(map_zip_error)?;
        // A part that grows past its declared size fails to read.
        check_expansion(part.compressed_size(), part.size())?;
        XmlReader::new(Box::new(part))
    }

    /// Returns those of the part `name`, or of the package itself if that is empty.
    pub fn read_relationships(&mut self, name: &str) -> Result<Vec<Relationship>> {
        let (directory, base_name) = name.split_at(name.rfind('/').map_or(0, |slash_index| slash_index + 1));
        let list_name = format!("{directory}_rels/{base_name}.rels");
        let mut relationships = Vec::new();
        if self.find_part(&list_name).is_none() {
            return Ok(relationships);
        }
        let mut xml = self.open_part(&list_name)?;
        xml.visit_children("Relationship", &mut |tag| {
            relationships.push(Relationship {
                id: get_attribute(tag, "Id")?,
                kind: get_attribute(tag, "Type")?.rsplit('/').next().unwrap_or_default().into(),
                part_name: resolve_target(directory, &get_attribute(tag, "Target")?),
            });
            Ok(())
        })?;
        xml.verify_checksum()?;
        Ok(relationships)
    }
}

fn resolve_target(directory: &str, target: &str) -> String {
    let base = if target.starts_with('/') { "" } else { directory };
    let mut segments = Vec::new();
    for segment in base.split('/').chain(target.split(['/', '\\'])) {
        match segment {
            "" | "." => {}
            ".." => segments.truncate(segments.len().saturating_sub(1)),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

fn map_zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => map_io_error(&error),
        other => damaged_workbook_error(other),
    }
}

fn read_sector(contents: &FileContents, offset: u64) -> Result<Vec<u8>> {
    let mut sector = Vec::new();
    contents.read_from(offset).take(4096).read_to_end(&mut sector)?;
    Ok(sector)
}

/// Looks for the streams `EncryptedPackage` and `DataSpaces` at the start of a compound file's directory. Its `header`
/// has the logarithm of the sector size at offset 30, and the directory's sector at 48.
fn is_encrypted(contents: &FileContents, header: &[u8]) -> Result<bool> {
    let (Some(sector_shift @ 9..=12), Some(&[a, b, c, d])) = (header.get(30).copied(), header.get(48..52)) else {
        return Ok(false);
    };
    let directory = read_sector(contents, (u64::from(u32::from_le_bytes([a, b, c, d])) + 1) << sector_shift)?;
    Ok(["Encrypt", "DataSpaces"].iter().any(|name| {
        let utf16: Vec<_> = name.encode_utf16().flat_map(u16::to_le_bytes).collect();
        memchr::memmem::find(&directory, &utf16).is_some()
    }))
}
