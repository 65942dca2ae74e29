//! A stored revision, and who may read it.

use chrono::NaiveDateTime;
use diesel::prelude::*;
use serde_json::Value;

use crate::auth::{Caller, Scope};
use crate::catalog::JsonColumn;
use crate::catalog::schema::definition_revisions;
use crate::data::{DefinitionChange, DefinitionKind, FieldChange};
use crate::error::{Error, Result};

/// One change to a definition, without its content.
#[derive(Clone, Debug, Queryable, Selectable)]
#[diesel(table_name = definition_revisions)]
pub(crate) struct Revision {
    pub id: i64,
    pub kind: JsonColumn<DefinitionKind>,
    /// Equal for all revisions of one definition.
    pub history_key: String,
    /// The id of a transfer or an extract configuration. Other kinds cannot be renamed.
    pub definition_id: Option<i64>,
    /// The id of a child transfer's parent.
    pub parent_id: Option<i64>,
    pub name: String,
    pub version: i64,
    /// `Unchanged` marks the state of a definition from before revisions were recorded.
    pub change: JsonColumn<DefinitionChange>,
    pub draft_owner: Option<String>,
    /// Whether reading it requires the scope `data_structure_read`.
    pub reveals_structure: bool,
    pub created_by: String,
    pub created_at: NaiveDateTime,
    /// The stored size of its `RevisionContent`.
    pub byte_count: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct RevisionContent {
    /// The definition after the change, or before its deletion. Null if it was damaged.
    pub definition: Value,
    pub field_changes: Vec<FieldChange>,
}

/// The revisions that one caller may read: those of the definitions that the caller may read.
#[derive(Clone)]
pub(crate) struct RevisionAccess {
    pub(super) kinds: Vec<DefinitionKind>,
    pub(super) subject: String,
    pub(super) has_structure_scope: bool,
}

impl RevisionAccess {
    /// Covers `kind`, or if it is None, all kinds that `caller` may read. Fails if the caller may read none of them.
    pub fn new(caller: &Caller, kind: Option<DefinitionKind>) -> Result<Self> {
        let mut kinds = kind.map_or_else(|| DefinitionKind::ALL.to_vec(), |kind| vec![kind]);
        kinds.retain(|kind| list_read_scopes(*kind).iter().any(|scope| caller.has_scope(*scope)));
        if kinds.is_empty() {
            let scope = kind.map_or(Scope::TransfersRead, |kind| list_read_scopes(kind)[0]);
            return Err(Error::Forbidden(format!("Reading these revisions requires the scope {scope}.")));
        }
        let has_structure_scope = caller.has_scope(Scope::DataStructureRead);
        Ok(Self { kinds, subject: caller.subject.clone(), has_structure_scope })
    }

    /// `queries` applies the same conditions in SQL.
    pub fn allows(&self, revision: &Revision) -> bool {
        self.kinds.contains(&revision.kind.0)
            && revision.draft_owner.as_ref().is_none_or(|owner| *owner == self.subject)
            && (self.has_structure_scope || !revision.reveals_structure)
    }
}

/// For the restore of a deleted definition whose name another has taken, without an expected version.
pub(crate) fn build_reused_name_error(kind: DefinitionKind, name: &str, current_version: i64) -> Error {
    let message = format!(
        "The revision is of a deleted {}, and another now has the name \"{name}\". To overwrite that one, pass its \
         version, {current_version}, as expectedVersion (--expected-version).",
        kind.get_name()
    );
    Error::VersionConflict { message, current: current_version }
}

/// Any one of the scopes is sufficient.
fn list_read_scopes(kind: DefinitionKind) -> &'static [Scope] {
    match kind {
        DefinitionKind::DataStore => &[Scope::TransfersRead, Scope::ExtractsRead, Scope::DataStructureRead],
        DefinitionKind::CodePackage | DefinitionKind::IntegrationTable => &[Scope::TablesRead],
        DefinitionKind::Transfer | DefinitionKind::TransferGroup => &[Scope::TransfersRead],
        DefinitionKind::BalanceQuery
        | DefinitionKind::DimensionSet
        | DefinitionKind::D365Config
        | DefinitionKind::ExtractConfiguration => &[Scope::ExtractsRead],
        DefinitionKind::Webhook => &[Scope::Admin],
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn columns() {
        assert_stored_json::<Vec<DefinitionKind>>(concat!(
            r#"["DataStore","CodePackage","IntegrationTable","Transfer","TransferGroup","BalanceQuery","#,
            r#""DimensionSet","D365Config","ExtractConfiguration","Webhook"]"#,
        ));
        assert_stored_json::<Vec<DefinitionChange>>(r#"["Created","Updated","Unchanged","Deleted"]"#);
        assert_stored_json::<FieldChange>(r#"{"field":"a.b","before":null,"after":[1.10]}"#);
    }
}
