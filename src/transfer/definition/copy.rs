//! `copyTransfer`.

use foldhash::HashMap;

use super::attributes::TransferStatus;
use super::editor::{Editor, ParentRelation};
use super::model::Transfer;
use crate::data::fold_case;
use crate::error::{Problems, Result};

impl Editor<'_> {
    /// Copies a transfer and its descendants under the same parent, and returns the id of the copy.
    pub fn copy(&mut self, code: &str, new_code: &str) -> Result<i64> {
        let mut problems = Problems::default();
        problems.validate_name("newCode", new_code);
        problems.into_result()?;
        let original_root = self.snapshot.require(code)?.clone();
        let originals: Vec<_> = self.snapshot.walk_subtrees([&original_root]).cloned().collect();
        let build_code = |original: &Transfer| match original.code.strip_prefix(&original_root.code) {
            Some(suffix) => format!("{new_code}{suffix}"),
            None => format!("{new_code}_{}", original.code),
        };

        // The copy must not update the original's rows, so each link storage that the tree writes gets a new name.
        let mut new_storage_names = HashMap::default();
        for original in &originals {
            if original.definition().autogenerate_key || original.definition().link_storage.is_some() {
                new_storage_names.entry(fold_case(original.get_link_storage())).or_insert_with(|| build_code(original));
            }
        }

        let mut new_ids = HashMap::default();
        for original in &originals {
            original.require_intact()?;
            let code = build_code(original);
            let mut definition = original.definition().clone();
            definition.status = TransferStatus::Implementing;
            let storage_name = new_storage_names.get(&fold_case(original.get_link_storage()));
            definition.link_storage =
                storage_name.filter(|name| definition.link_storage.is_some() || **name != code).cloned();
            for mapping in definition.table_links.iter_mut().chain(&mut definition.field_mappings) {
                if let Some(name) = &mut mapping.link_storage
                    && let Some(new_name) = new_storage_names.get(&fold_case(name))
                {
                    name.clone_from(new_name);
                }
            }
            let parent_id = original.parent_id.map(|id| *new_ids.get(&id).unwrap_or(&id));
            let mut copy =
                self.build_transfer(code, ParentRelation { parent_id, transfer_type: original.transfer_type });
            copy.description = original.description.clone();
            copy.set_definition(definition);
            new_ids.insert(original.id, self.upsert(copy, "")?);
        }
        Ok(new_ids[&original_root.id])
    }
}
