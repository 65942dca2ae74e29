//! Alters destination tables. A real run calls both functions, of which one applies to its destination.

use crate::connector::{TableAlteration, Writer};
use crate::error::{Error, Result};
use crate::transfer::plan::Plan;

/// For a database whose DDL commits. The change stays if the run fails.
pub async fn alter_before_transaction(plan: &Plan) -> Result<()> {
    if !plan.destination.capabilities().has_transactional_ddl {
        for alteration in &plan.alterations {
            plan.destination.alter_table(alteration).await.map_err(|error| add_context(error, alteration))?;
        }
    }
    Ok(())
}

/// Call it before the transaction reads or writes the tables.
pub async fn alter_in_transaction(plan: &Plan, writer: &mut dyn Writer) -> Result<()> {
    if plan.destination.capabilities().has_transactional_ddl {
        for alteration in &plan.alterations {
            writer.alter_table(alteration).await.map_err(|error| add_context(error, alteration))?;
        }
    }
    Ok(())
}

fn add_context(error: Error, alteration: &TableAlteration) -> Error {
    error.with_context(format!(
        "The destination table \"{}\" could not be altered to follow a schema change.",
        alteration.before.name
    ))
}
