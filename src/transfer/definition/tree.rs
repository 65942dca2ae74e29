//! A transfer with its descendants, detached from its snapshot.

use std::sync::Arc;

use super::model::{Transfer, TransferType};

#[derive(Clone, Debug)]
pub struct Tree {
    pub transfer: Arc<Transfer>,
    pub children: Vec<Tree>,
}

impl Tree {
    pub fn list_children_of_type(&self, transfer_type: TransferType) -> impl Iterator<Item = &Tree> {
        self.children.iter().filter(move |child| child.transfer.transfer_type == transfer_type)
    }

    pub fn list_active_children(&self) -> impl Iterator<Item = &Tree> {
        self.children.iter().filter(|child| child.transfer.is_active())
    }

    /// This tree and the subtrees that take part in its runs, parents first.
    pub fn list_active(&self) -> Vec<&Tree> {
        std::iter::once(self).chain(self.list_active_children().flat_map(Self::list_active)).collect()
    }

    /// Whether the stored definitions of all its transfers can be parsed.
    pub fn is_intact(&self) -> bool {
        self.transfer.get_corruption().is_none() && self.children.iter().all(Self::is_intact)
    }

    /// Replaces blank names and expressions with null, which is what forms and imported documents mean by them.
    pub(super) fn without_blanks(self) -> Self {
        let mut transfer = Transfer::clone(&self.transfer);
        // A corrupt definition must stay marked as such.
        if transfer.get_corruption().is_none() {
            let mut definition = transfer.definition().clone();
            let mut texts = vec![
                &mut definition.source,
                &mut definition.source_layout,
                &mut definition.source_table,
                &mut definition.cursor_field,
                &mut definition.destination,
                &mut definition.destination_layout,
                &mut definition.destination_table,
                &mut definition.scatter_expression,
                &mut definition.source_query,
                &mut definition.soft_delete_field,
            ];
            let mut mappings: Vec<_> =
                definition.table_links.iter_mut().chain(&mut definition.field_mappings).collect();
            for table in definition.source_tables.iter_mut().flat_map(|selection| &mut selection.overrides.0) {
                texts.extend([&mut table.destination_table, &mut table.cursor_field]);
                mappings.extend(table.table_links.iter_mut().chain(&mut table.field_mappings).flatten());
            }
            for mapping in mappings {
                texts.extend([&mut mapping.source, &mut mapping.expression, &mut mapping.link_storage]);
            }
            for text in texts {
                text.take_if(|text| text.trim().is_empty());
            }
            transfer.set_definition(definition);
        }
        Self { transfer: transfer.into(), children: self.children.into_iter().map(Self::without_blanks).collect() }
    }
}
