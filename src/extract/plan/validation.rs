//! The validation that needs the source table.

use super::filters::FilterContext;
use super::planner::{build_plan, require_numeric};
use crate::data::{TimeZone, is_same_name};
use crate::error::{Problems, Result};
use crate::extract::configuration::{BalanceQuery, ResolvedConfiguration, SourceSchema};

/// Adds the problems that planning finds, except those already in `problems`, such as a malformed filter.
pub fn validate_against_schema(
    configuration: &ResolvedConfiguration,
    schema: &SourceSchema,
    problems: &mut Problems,
) -> Result<()> {
    let description = problems.collect_errors(configuration.get_source_path(), schema.description.clone())?;
    let Some((capabilities, table)) = description else { return Ok(()) };
    let filter_context = FilterContext::for_validation(configuration.get_time_zone());
    let mut plan_problems = Problems::default();
    plan_problems.collect_errors("", build_plan(configuration, capabilities, &table, &filter_context))?;
    plan_problems.0.retain(|problem| !problems.0.contains(problem));
    problems.0.extend(plan_problems.0);
    Ok(())
}

pub fn validate_balance_query(query: &BalanceQuery, schema: SourceSchema, problems: &mut Problems) -> Result<()> {
    let Some((_, table)) = problems.collect_errors("", schema.description)? else { return Ok(()) };
    problems.collect_errors("", FilterContext::for_validation(TimeZone::UTC).bind_balance_query(query, &table))?;
    for (index, name) in query.group_by.iter().enumerate() {
        problems.collect_errors(&format!("groupBy[{index}]"), table.get_column(name))?;
    }
    for (index, name) in query.amount_fields.iter().enumerate() {
        let path = format!("amountFields[{index}]");
        problems.collect_errors(&path, table.get_column(name).and_then(require_numeric))?;
        if query.group_by.iter().any(|group_field| is_same_name(group_field, name)) {
            problems.add(path, format!("\"{name}\" cannot be in both amountFields and groupBy."));
        }
    }
    Ok(())
}
