//! Finds a workbook's sheets, and what is needed to decode their cells.

use super::dates::DateSystem;
use super::package::{Package, Relationship};
use super::rows::RowReader;
use super::shared_strings::SharedStrings;
use super::styles::read_styles;
use super::xml::{XmlReader, damaged_workbook_error, decode_escapes, get_attribute};
use crate::data::find_by_name;
use crate::error::{Error, Result};
use crate::format::FileContents;

const MAX_LISTED_SHEETS: usize = 30;

struct Sheet {
    name: String,
    is_visible: bool,
    relationship_id: String,
}

/// The contents of the main part.
#[derive(Default)]
struct Properties {
    sheets: Vec<Sheet>,
    date_system: DateSystem,
    /// The program that saved the workbook has left its formulas for a spreadsheet to calculate.
    needs_calculation: bool,
}

pub struct Workbook {
    package: Package,
    /// The shared strings are read while a sheet is.
    string_package: Package,
    relationships: Vec<Relationship>,
    properties: Properties,
    byte_count: u64,
}

impl Workbook {
    pub fn open(contents: &FileContents) -> Result<Self> {
        let mut package = Package::open(contents)?;
        let main_part = package.read_relationships("")?.into_iter().find(|relationship| {
            relationship.kind == "officeDocument" && relationship.part_name.to_ascii_lowercase().ends_with(".xml")
        });
        let Some(Relationship { part_name, .. }) = main_part else {
            return Err(Error::invalid_input("The file is a ZIP archive, but not an .xlsx workbook. Save it as one."));
        };
        let relationships = package.read_relationships(&part_name)?;
        let properties = read_properties(package.open_part(&part_name)?)?;
        Ok(Self {
            package,
            string_package: Package::open(contents)?,
            relationships,
            properties,
            byte_count: contents.byte_count(),
        })
    }

    pub fn list_sheet_names(&self) -> Vec<String> {
        self.properties.sheets.iter().map(|sheet| sheet.name.clone()).collect()
    }

    pub fn get_date_system(&self) -> DateSystem {
        self.properties.date_system
    }

    /// Without `name`, opens the first sheet that is visible and has cells.
    pub fn open_sheet(&mut self, name: Option<&str>) -> Result<RowReader<'_>> {
        let sheet_part_name = self.find_sheet_part(name)?;
        let find_part = |kind: &str| self.relationships.iter().find(|relationship| relationship.kind == kind);
        let styles = match find_part("styles") {
            Some(part) => read_styles(self.package.open_part(&part.part_name)?)?,
            None => Vec::new(),
        };
        let strings_xml = match find_part("sharedStrings") {
            Some(part) => Some(self.string_package.open_part(&part.part_name)?),
            None => None,
        };
        let xml = self.package.open_part(&sheet_part_name)?;
        RowReader::new(xml, SharedStrings::new(strings_xml, self.byte_count), styles, self.properties.needs_calculation)
    }

    fn find_sheet_part(&self, name: Option<&str>) -> Result<String> {
        let mut worksheets = Vec::new();
        for sheet in &self.properties.sheets {
            let part = self.relationships.iter().find(|relationship| relationship.id == sheet.relationship_id);
            // To skip such a sheet would make another one the first.
            if part.is_none() && sheet.is_visible {
                return Err(damaged_workbook_error("a sheet is missing"));
            }
            worksheets.extend(part.filter(|part| part.kind == "worksheet").map(|part| (sheet, &part.part_name)));
        }
        let Some(name) = name else {
            let first = worksheets.iter().find(|(sheet, _)| sheet.is_visible).or(worksheets.first());
            let (_, part_name) = first.ok_or_else(|| Error::invalid_input("The file has no sheet of cells."))?;
            return Ok((*part_name).clone());
        };
        if let Some((_, part_name)) = find_by_name(&worksheets, name, |(sheet, _)| sheet.name.as_str())? {
            return Ok((*part_name).clone());
        }
        let names: Vec<_> = worksheets.iter().take(MAX_LISTED_SHEETS).map(|(sheet, _)| sheet.name.as_str()).collect();
        Err(Error::invalid_input(format!("There is no sheet \"{name}\". The sheets are: {}.", names.join(", "))))
    }
}

fn read_properties(mut xml: XmlReader<'_>) -> Result<Properties> {
    let mut properties = Properties::default();
    while let Some(is_sheet_list) = xml.read_child(|name, tag| {
        let is_set = |attribute| get_attribute(tag, attribute).map(|value| value == "1" || value == "true");
        if name == "workbookPr" && is_set("date1904")? {
            properties.date_system = DateSystem::From1904;
        }
        properties.needs_calculation |= name == "calcPr" && is_set("fullCalcOnLoad")?;
        Ok(name == "sheets")
    })? {
        if !is_sheet_list {
            xml.skip_element()?;
            continue;
        }
        xml.visit_children("sheet", &mut |tag| {
            let mut name = get_attribute(tag, "name")?;
            decode_escapes(&mut name);
            let is_visible = matches!(get_attribute(tag, "state")?.as_str(), "" | "visible");
            properties.sheets.push(Sheet { name, is_visible, relationship_id: get_attribute(tag, "id")? });
            Ok(())
        })?;
    }
    xml.verify_checksum()?;
    Ok(properties)
}
