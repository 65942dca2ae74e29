//! Replication of many tables, schema changes, and the mappings that go with them.

mod copy;
mod copy_conditions;
mod directories;
mod mappings;
mod row_versions;
mod safeguards;
mod schema_changes;
mod source_fields;
mod table_selection;
mod type_changes;
mod writes;
