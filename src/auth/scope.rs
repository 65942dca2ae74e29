//! Scopes: the permissions that a token grants.

use std::collections::BTreeSet;
use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Scope {
    Admin,
    TransfersRead,
    TransfersWrite,
    ExtractsRead,
    ExtractsWrite,
    TablesRead,
    TablesWrite,
    DataStructureRead,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Scopes(BTreeSet<Scope>);

impl Scopes {
    /// A write scope implies its read scope, and `admin` implies all scopes.
    pub fn allows(&self, scope: Scope) -> bool {
        let write_scope = match scope {
            Scope::TransfersRead => Scope::TransfersWrite,
            Scope::ExtractsRead => Scope::ExtractsWrite,
            Scope::TablesRead => Scope::TablesWrite,
            other => other,
        };
        [scope, write_scope, Scope::Admin].iter().any(|sufficient| self.0.contains(sufficient))
    }

    pub fn iter(&self) -> impl Iterator<Item = Scope> + '_ {
        self.0.iter().copied()
    }

    pub fn to_names(&self) -> Vec<String> {
        self.iter().map(|scope| scope.to_string()).collect()
    }
}

impl FromIterator<Scope> for Scopes {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        Self(scopes.into_iter().collect())
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn scopes() {
        assert_stored_json::<Scopes>(
            r#"["admin","transfers_read","transfers_write","extracts_read","extracts_write","tables_read","tables_write","data_structure_read"]"#,
        );
    }
}
