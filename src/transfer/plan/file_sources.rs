//! The rules for a source that is a directory or a pattern, and for `newFilesOnly`.

use super::validation::{StoreCapabilities, ValidationErrors};
use super::{Plan, SchemaContext};
use crate::connector::files::FilePattern;
use crate::connector::{Connector, Table};
use crate::error::{Problems, Result};
use crate::transfer::{Definition, TransferType, Tree};

/// Adds the problems of `newFilesOnly` and `archiveDirectory` that can be found without the files.
pub(super) fn validate_new_files(root: &Tree, capabilities: StoreCapabilities, errors: &mut ValidationErrors) {
    let members = root.list_active();
    let main = root.transfer.definition();
    for member in &members {
        let definition = member.transfer.definition();
        let problems = errors.get_mut(&member.transfer);
        if definition.new_files_only && member.transfer.id != root.transfer.id {
            problems.add("newFilesOnly", "Only a main transfer can have newFilesOnly.");
        }
        if definition.archive_directory.is_some() && !definition.new_files_only {
            problems.add("archiveDirectory", "archiveDirectory requires newFilesOnly.");
        }
        for (is_set, field) in [(definition.delete, "delete"), (definition.delete_all, "deleteAll")] {
            if is_set && main.new_files_only && member.transfer.transfer_type != TransferType::GatherTransfer {
                problems.add(field, format!("{field} with newFilesOnly would delete the rows of earlier files."));
            }
        }
    }
    if !main.new_files_only {
        return;
    }
    let problems = errors.get_mut(&root.transfer);
    let conflicts = [
        (main.cursor_field.is_some(), "cursorField"),
        (main.actions, "actions"),
        (main.source_tables.is_some(), "sourceTables"),
    ];
    for (_, field) in conflicts.into_iter().filter(|(is_set, _)| *is_set) {
        problems.add("newFilesOnly", format!("Use either newFilesOnly or {field}, not both."));
    }
    if capabilities.source.is_some_and(|source| !source.supports_file_sets) {
        problems.add("newFilesOnly", "newFilesOnly requires a directory or S3 data store as source.");
        return;
    }
    if capabilities.destination.is_some_and(|destination| destination.replaces_tables) {
        problems.add("newFilesOnly", "A file destination is replaced by a full copy, so it cannot have newFilesOnly.");
    }
    let has_child_tables =
        members[1..].iter().any(|member| member.transfer.transfer_type != TransferType::ScatterTransfer);
    if has_child_tables && !main.cursor_covers_children {
        problems.add(
            "cursorCoversChildren",
            "newFilesOnly would miss the rows of sub-transfers and gathers that arrive after the file of their main \
             row. Set cursorCoversChildren if they always arrive first.",
        );
    }
    match main.source_table.as_deref().map(FilePattern::parse) {
        Some(Err(error)) => problems.add("sourceTable", error.to_string()),
        Some(Ok(pattern)) => {
            if let Some(directory) = &main.archive_directory {
                validate_archive_directory(directory, &pattern, problems);
            }
        }
        None => {}
    }
}

fn validate_archive_directory(directory: &str, source_pattern: &FilePattern, problems: &mut Problems) {
    let directory_prefix = format!("{}/", directory.trim_end_matches('/'));
    if !FilePattern::parse(&directory_prefix).is_ok_and(|pattern| pattern.base_directory() == directory_prefix) {
        let message = format!(
            "archiveDirectory must be a directory inside the source data store, such as \"archive\", not {directory:?}."
        );
        problems.add("archiveDirectory", message);
    } else if source_pattern.may_match_below(&directory_prefix) {
        let message = format!(
            "sourceTable matches files in \"{directory}\", so archived files would be loaded again. Use a directory \
             outside it, or one whose name starts with _."
        );
        problems.add("archiveDirectory", message);
    }
}

/// Returns the source table of a root with `newFilesOnly`. None until a file with columns has arrived.
pub(super) async fn describe_new_files(
    store: &dyn Connector,
    definition: &Definition,
    context: &SchemaContext,
) -> Result<Option<Table>> {
    match (&context.new_files, &definition.source_table) {
        (None, Some(name)) => Ok(store.describe_file_set(name).await?.filter(|table| !table.columns.is_empty())),
        (table, _) => Ok(table.clone()),
    }
}

/// A run must not read the file that the previous run wrote.
pub(super) fn validate_output_files(plan: &Plan, errors: &mut ValidationErrors) {
    if !std::ptr::addr_eq(&*plan.source, &*plan.destination) {
        return;
    }
    for node in &plan.roots {
        let name = node.destination_table.name.to_string();
        if node.mapping.select.table.file_set.as_ref().is_some_and(|file_set| file_set.pattern().matches(&name)) {
            let message = format!("The source includes \"{name}\", so the next run would read its rows a second time.");
            errors.get_mut(&node.transfer).add("destinationTable", message);
        }
    }
}
