//! A saved transfer: its identity, its position in a tree, and its definition.

use std::sync::{Arc, OnceLock};

use async_graphql::Enum;
use serde::{Deserialize, Serialize};

use super::attributes::{Definition, DefinitionPatch, TransferStatus};
use super::stored::StoredDefinition;
use crate::catalog::Corruption;
use crate::data::{DateTime, Filter, fold_case, push_folded};
use crate::error::{Problems, Result};
use crate::schedule::Schedule;

/// A transfer's role in its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Enum)]
pub enum TransferType {
    /// A main transfer: the root of a tree.
    Transfer,
    /// Copies the child rows of each parent row, such as the lines of an order.
    SubTransfer,
    /// Expands each parent row into several destination rows.
    ScatterTransfer,
    /// Aggregates several source rows into fields of the parent's destination row.
    GatherTransfer,
}

impl TransferType {
    /// Each type of child, with the field of `TransferInput` and of `Transfer` that lists such children.
    pub const CHILD_FIELDS: [(Self, &'static str); 3] =
        [(Self::SubTransfer, "subTransfers"), (Self::ScatterTransfer, "scatters"), (Self::GatherTransfer, "gathers")];
}

#[derive(Clone, Debug)]
pub struct Transfer {
    /// Never reused after a delete.
    pub id: i64,
    pub parent_id: Option<i64>,
    pub transfer_type: TransferType,
    pub code: String,
    pub description: String,
    pub version: i64,
    pub created_at: DateTime,
    /// When and by whom this version was saved. None for a version from before these were recorded.
    pub updated_at: Option<DateTime>,
    pub updated_by: Option<String>,
    pub(super) stored_definition: StoredDefinition,
    /// Derived, like `search_text`. `with_search_keys` resets both when the transfer enters a snapshot.
    pub(super) folded_code: Arc<str>,
    pub(super) search_text: OnceLock<Box<str>>,
}

/// The name under which the checkpoints of a root transfer are stored.
pub fn get_checkpoint_owner(root_id: i64) -> String {
    format!("transfer:{root_id}")
}

impl Transfer {
    /// A root transfer with default attributes that has not been saved.
    pub(in crate::transfer) fn new(id: i64, code: String) -> Self {
        Self {
            id,
            parent_id: None,
            transfer_type: TransferType::Transfer,
            code,
            description: String::new(),
            version: 0,
            created_at: DateTime::now(),
            updated_at: None,
            updated_by: None,
            stored_definition: Definition::default().into(),
            folded_code: Arc::default(),
            search_text: OnceLock::new(),
        }
    }

    /// The first call parses the stored JSON.
    #[inline]
    pub fn definition(&self) -> &Definition {
        &self.stored_definition.get_or_parse().definition
    }

    pub(in crate::transfer) fn set_definition(&mut self, definition: Definition) {
        self.stored_definition = definition.into();
    }

    pub(super) fn get_corruption(&self) -> Option<&Corruption> {
        self.stored_definition.get_or_parse().corruption.as_ref()
    }

    /// Fails if the stored definition is corrupt.
    pub fn require_intact(&self) -> Result<()> {
        self.get_corruption().map_or(Ok(()), |corruption| Err(corruption.to_error("transfer", &self.code)))
    }

    /// Returns the definition with `patch` applied, or None if a corrupt field would keep its default.
    pub(in crate::transfer) fn apply_patch(&self, patch: DefinitionPatch) -> Option<Definition> {
        if let Some(corruption) = self.get_corruption() {
            let patch_json = serde_json::to_value(&patch).ok()?;
            let patched_fields = patch_json.as_object()?;
            // If no field can be parsed, the patch is the whole new definition.
            let is_replaced = corruption.fields.is_empty() && !patched_fields.is_empty();
            if !is_replaced && !corruption.is_repaired_by(|field| patched_fields.contains_key(field)) {
                return None;
            }
        }
        Some(patch.apply(self.definition().clone()))
    }

    pub(super) fn with_search_keys(self) -> Self {
        Self { folded_code: fold_case(&self.code).into(), search_text: OnceLock::new(), ..self }
    }

    pub(super) fn get_search_text(&self) -> &str {
        self.search_text.get_or_init(|| {
            let Definition { group, source, source_table, destination, destination_table, .. } = self.definition();
            let attributes = [group, source, source_table, destination, destination_table].into_iter().flatten();
            let mut text = String::with_capacity(256);
            for part in [&self.code, &self.description].into_iter().chain(attributes) {
                push_folded(part, &mut text);
                // Folded text holds no NUL, so no search matches across two parts.
                text.push('\0');
            }
            text.as_str().into()
        })
    }

    /// Siblings are listed and run by type, and then in the order of their creation.
    pub(super) fn get_sibling_sort_key(&self) -> (TransferType, i64) {
        (self.transfer_type, self.id)
    }

    pub(super) fn has_same_content(&self, other: &Self) -> bool {
        self.get_corruption() == other.get_corruption()
            && (self.parent_id, self.transfer_type, &self.code, &self.description, self.definition())
                == (other.parent_id, other.transfer_type, &other.code, &other.description, other.definition())
    }

    /// Reports only what is invalid in any transfer, so that an incomplete one can be saved.
    pub(super) fn validate_syntax(&self) -> Problems {
        let mut problems = Problems::default();
        problems.validate_name("code", &self.code);
        problems.require_non_blank("description", &self.description);
        let definition = self.definition();
        for (field, name) in [("group", &definition.group), ("linkStorage", &definition.link_storage)] {
            if let Some(name) = name.as_deref().filter(|name| !name.is_empty()) {
                problems.validate_name(field, name);
            }
        }
        Filter::validate(&definition.source_filters, "sourceFilters", &mut problems);
        Filter::validate(&definition.destination_filters, "destinationFilters", &mut problems);
        for (index, table) in definition.list_overrides().enumerate() {
            for (field, filters) in
                [("sourceFilters", &table.source_filters), ("destinationFilters", &table.destination_filters)]
            {
                let path = format!("sourceTables.overrides[{index}].{field}");
                Filter::validate(filters.as_deref().unwrap_or_default(), &path, &mut problems);
            }
        }
        if let Some(scheduler) = &definition.scheduler {
            scheduler.validate("scheduler", &mut problems);
        }
        definition.get_run_settings().validate(&mut problems);
        for (field, is_set) in [("timeout", definition.timeout.is_some()), ("retry", definition.retry.is_some())] {
            if is_set && self.parent_id.is_some() {
                problems.add(field, format!("A child runs as part of its main transfer. Set {field} there."));
            }
        }
        if let Some(lookback) = &definition.cursor_lookback {
            lookback.validate("cursorLookback", &mut problems);
        }
        if !(0..=100).contains(&definition.max_delete_percent) {
            let message = format!("The percentage must be from 0 to 100, not {}.", definition.max_delete_percent);
            problems.add("maxDeletePercent", message);
        }
        problems
    }

    /// Whether it takes part in runs.
    pub fn is_active(&self) -> bool {
        self.definition().enabled && self.definition().status != TransferStatus::Archived
    }

    /// The name of the link storage that `autogenerateKey` would write.
    pub fn get_link_storage(&self) -> &str {
        self.definition().link_storage.as_deref().filter(|name| !name.is_empty()).unwrap_or(&self.code)
    }

    /// None without `autogenerateKey`.
    pub fn get_written_link_storage(&self) -> Option<&str> {
        self.definition().autogenerate_key.then(|| self.get_link_storage())
    }

    /// None unless it is a live, enabled root transfer with a scheduler.
    pub fn get_schedule(&self) -> Option<Schedule> {
        let Definition { status, enabled, scheduler, .. } = self.definition();
        if self.parent_id.is_some() || *status != TransferStatus::Live || !*enabled {
            return None;
        }
        Some(Schedule { scheduler: scheduler.as_deref()?.clone(), from: self.created_at, until: None })
    }
}

#[cfg(test)]
mod stored_format {
    use crate::catalog::assert_stored_json;

    #[test]
    fn enums() {
        assert_stored_json::<Vec<super::TransferStatus>>(r#"["Implementing","Testing","Ready","Live","Archived"]"#);
        assert_stored_json::<Vec<super::TransferType>>(
            r#"["Transfer","SubTransfer","ScatterTransfer","GatherTransfer"]"#,
        );
        assert_stored_json::<Vec<crate::transfer::TriggerPoint>>(
            r#"["SOURCE_BEFORE","SOURCE_AFTER","DESTINATION_BEFORE","DESTINATION_AFTER"]"#,
        );
    }

    #[test]
    fn file_attributes() {
        assert_stored_json::<super::DefinitionPatch>(r#"{"new_files_only":true,"archive_directory":"archive"}"#);
    }

    #[test]
    fn definition() {
        assert_stored_json::<super::DefinitionPatch>(concat!(
            r#"{"status":"Live","group":"g","source":"a","source_layout":"b","source_table":"c","destination":"d","#,
            r#""destination_layout":"e","destination_table":"f","link_storage":"h","enabled":false,"update":false,"#,
            r#""add":false,"delete":true,"actions":true,"move":true,"delete_all":true,"autogenerate_key":true,"#,
            r#""disable_dest_lookup":true,"all_fields":true,"continue_on_error":true,"table_links":[],"#,
            r#""field_mappings":[{"destination":"a","source":"b","expression":"c","link_storage":"d","#,
            r#""lookup":{"table":"t","key_field":"k","result_field":"r"},"on_insert_only":true,"comments":["e"]}],"#,
            r#""source_filters":[{"field":"a","operator":"EQ","value":1}],"destination_filters":[],"#,
            r#""source_links":[{"field":"a","parent_field":"b"}],"destination_links":[],"scatter_expression":"s","#,
            r#""cursor_field":"u","cursor_covers_children":true,"cursor_lookback":{"count":5,"unit":"MINUTES"},"#,
            r#""allow_empty_source":true,"max_delete_percent":10,"allow_rounding":true,"#,
            r#""action_table":{"table":"t","counter_field":"c","action_field":"a"},"#,
            r#""triggers":[{"at":"SOURCE_BEFORE","procedure":"p","comments":[]}],"#,
            r#""scheduler":{"frequency":null,"cron":"0 * * * *","time_zone":"UTC","disabled":false},"#,
            r#""timeout":{"count":1,"unit":"HOURS"},"retry":{"max_attempts":2,"delay":null}}"#,
        ));
    }
}
