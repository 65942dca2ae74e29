//! An enum is ordered as it is declared, and its copy may be ordered as text. One range filter then selects different
//! rows on the two sides, and a delete would take rows outside the transfer's scope.

use super::fields::ResolvedMapping;
use crate::connector::Table;
use crate::data::{Filter, is_same_name};
use crate::error::Problems;
use crate::transfer::Definition;

pub(super) fn validate_enum_ranges(
    definition: &Definition,
    mappings: &[ResolvedMapping],
    source_table: &Table,
    destination_table: &Table,
    problems: &mut Problems,
) {
    if !definition.delete && !definition.delete_all {
        return;
    }
    for mapping in mappings {
        if let Some(source_column) = mapping.get_copied_index().map(|index| &source_table.columns[index])
            && let Ok(column) = destination_table.get_column(mapping.name())
            && source_column.enum_labels != column.enum_labels
            && has_range_filter(&definition.source_filters, &source_column.name)
            && has_range_filter(&definition.destination_filters, &column.name)
        {
            let message = format!(
                "\"{}\" is ordered differently in the source and the destination, because an enum is ordered as it is \
                 declared. A range would delete the wrong rows, so list the values with IN.",
                column.name
            );
            problems.add("destinationFilters", message);
        }
    }
}

fn has_range_filter(filters: &[Filter], field_name: &str) -> bool {
    filters.iter().any(|filter| match (&filter.any_of, &filter.field, filter.operator) {
        (Some(alternatives), ..) => has_range_filter(alternatives, field_name),
        (None, Some(field), Some(operator)) => operator.is_range() && is_same_name(field, field_name),
        _ => false,
    })
}
