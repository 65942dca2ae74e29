//! The statements for a writer's savepoint and subtransaction.

pub const SET_SAVEPOINT: &str = "SAVEPOINT ferryline";
pub const ROLL_BACK_TO_SAVEPOINT: &str = "ROLLBACK TO SAVEPOINT ferryline";
pub const BEGIN_SUBTRANSACTION: &str = "SAVEPOINT ferryline_outer";

pub fn build_end_subtransaction(keeps_changes: bool) -> &'static str {
    if keeps_changes {
        "RELEASE SAVEPOINT ferryline_outer"
    } else {
        "ROLLBACK TO SAVEPOINT ferryline_outer; RELEASE SAVEPOINT ferryline_outer"
    }
}

/// Tracks the savepoint in a database where savepoints of the same name nest, so that the previous one must be
/// released. Each method returns the statements to execute.
#[derive(Default)]
pub struct Savepoint {
    is_set: bool,
}

impl Savepoint {
    pub fn set(&mut self) -> String {
        let statements = self.release_before(SET_SAVEPOINT);
        self.is_set = true;
        statements
    }

    pub fn begin_subtransaction(&mut self) -> String {
        self.release_before(BEGIN_SUBTRANSACTION)
    }

    pub fn end_subtransaction(&mut self, keeps_changes: bool) -> &'static str {
        self.is_set = false;
        build_end_subtransaction(keeps_changes)
    }

    fn release_before(&mut self, statement: &str) -> String {
        if std::mem::take(&mut self.is_set) {
            format!("RELEASE SAVEPOINT ferryline; {statement}")
        } else {
            statement.into()
        }
    }
}
