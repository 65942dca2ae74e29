//! The ids that the API shows. Client caches store all objects in one map by id, so an id has its type as a prefix.

use async_graphql::ID;

use crate::error::{Error, Result};

/// A type of object that has an id, such as `transfer_38`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdKind {
    Comment,
    DataStore,
    ExtractConfiguration,
    IngestEndpoint,
    IntegrationTable,
    Revision,
    Run,
    Transfer,
}

impl IdKind {
    const ALL: [Self; 8] = [
        Self::Comment,
        Self::DataStore,
        Self::ExtractConfiguration,
        Self::IngestEndpoint,
        Self::IntegrationTable,
        Self::Revision,
        Self::Run,
        Self::Transfer,
    ];

    fn get_prefix(self) -> &'static str {
        match self {
            Self::Comment => "comment_",
            Self::DataStore => "data_store_",
            Self::ExtractConfiguration => "extract_configuration_",
            Self::IngestEndpoint => "ingest_endpoint_",
            Self::IntegrationTable => "integration_table_",
            Self::Revision => "revision_",
            Self::Run => "run_",
            Self::Transfer => "transfer_",
        }
    }

    /// Returns the type's name in messages, such as "data store".
    pub fn get_noun(self) -> String {
        self.get_prefix().trim_end_matches('_').replace('_', " ")
    }

    pub fn format_id(self, number: i64) -> ID {
        ID([self.get_prefix(), number.format_into(&mut core::fmt::NumBuffer::new())].concat())
    }

    /// Returns the number of `id`, which is an id of this type or the bare number.
    pub fn parse_id(self, id: &str) -> Result<i64> {
        if let Ok(number) = id.parse() {
            return Ok(number);
        }
        let example = self.format_id(38).0;
        match Self::split_id(id) {
            Some((kind, number)) if kind == self => Ok(number),
            Some((kind, _)) => Err(Error::invalid_input(format!(
                "The id \"{id}\" has the type {}, but the argument requires the type {}, as in \"{example}\".",
                kind.get_noun(),
                self.get_noun()
            ))),
            None => Err(Error::NotFound(format!(
                "There is no {} \"{id}\". An id has the form \"{example}\".",
                self.get_noun()
            ))),
        }
    }

    /// Returns the type and the number of `id`, or None unless `format_id` can return exactly this text.
    pub fn split_id(id: &str) -> Option<(Self, i64)> {
        let (kind, digits) =
            Self::ALL.into_iter().find_map(|kind| Some((kind, id.strip_prefix(kind.get_prefix())?)))?;
        let number = digits.parse().ok()?;
        (kind.format_id(number).0 == id).then_some((kind, number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_id_parses_as_its_own_type_only() {
        for kind in IdKind::ALL {
            let id = kind.format_id(38);
            assert_eq!(IdKind::split_id(&id), Some((kind, 38)));
            assert_eq!(kind.parse_id("38").unwrap(), 38);
            for other_kind in IdKind::ALL {
                assert_eq!(other_kind.parse_id(&id).is_ok(), other_kind == kind);
            }
        }
    }

    #[test]
    fn an_object_has_exactly_one_id() {
        for id in ["run_038", "run_+38", "Run_38", "run_", "run_38 ", "38", "run_99999999999999999999"] {
            assert_eq!(IdKind::split_id(id), None, "{id}");
        }
    }
}
