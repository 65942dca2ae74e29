//! Applies an edit in memory only, so that a form can show the problems of a transfer before it is saved.

use async_graphql::MaybeUndefined;

use super::editor::Editor;
use super::input::{TransferInput, TransferPatch};
use super::model::TransferType;
use super::scopes;
use super::snapshot::TransferSnapshot;
use crate::auth::Caller;
use crate::catalog::Conn;
use crate::error::Result;

/// An update of the transfer `code`, or if that is None, the creation of a transfer of `transfer_type`.
pub struct PendingEdit {
    pub code: Option<String>,
    pub patch: TransferPatch,
    pub transfer_type: Option<TransferType>,
}

impl TransferSnapshot {
    /// Returns the snapshot as it would be after `edit`, and the id of the edited transfer. Fails as saving would.
    pub async fn preview_edit(&self, conn: &mut Conn, caller: &Caller, edit: PendingEdit) -> Result<(Self, i64)> {
        let mut editor = Editor::new(self, self.cache_version, caller);
        let id = match edit.code {
            Some(code) => editor.update(&code, edit.patch, None)?,
            None => {
                let TransferPatch { parent_code, code, description, definition } = edit.patch;
                let to_text = |text: MaybeUndefined<String>| text.take().unwrap_or_default();
                let input = TransferInput {
                    code: to_text(code),
                    description: to_text(description),
                    definition,
                    ..TransferInput::default()
                };
                editor.create(input, parent_code.value().map(String::as_str), edit.transfer_type)?
            }
        };
        std::mem::take(&mut editor.problems).into_result()?;
        scopes::authorize_source_queries(caller, self, &editor.snapshot, &editor.changed_ids)?;
        scopes::authorize_table_access(conn, caller, self, &editor.snapshot, &editor.changed_ids).await?;
        Ok((editor.snapshot, id))
    }
}
