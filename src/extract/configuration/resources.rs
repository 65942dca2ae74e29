//! Named resources: the definitions that configurations refer to by name.

use std::fmt::Debug;

use async_graphql::{InputObject, InputType, SimpleObject};
use foldhash::HashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::model::Settings;
use super::query::{RelativeDate, as_slice};
use super::source::Source;
use crate::auth::{Caller, Scope};
use crate::data::{DefinitionKind, Filter};
use crate::error::{Problems, Result};

pub trait NamedResource: Clone + Debug + PartialEq + Serialize + DeserializeOwned + InputType + 'static {
    const DEFINITION_KIND: DefinitionKind;
    /// The name of this kind of resource in messages. The catalog stores it too, so it must not change.
    const KIND: &'static str = Self::DEFINITION_KIND.get_name();
    /// The API field by which a configuration refers to such a resource.
    const REFERENCE_FIELD: &'static str;

    fn name(&self) -> &str;

    /// Returns the value of `REFERENCE_FIELD`.
    fn get_reference(settings: &Settings) -> Option<&str>;

    /// Validates everything except the name and what requires the source table.
    fn validate(&self, problems: &mut Problems);

    /// A balance query is the only resource that names a table, which adds checks of scopes and columns.
    fn as_balance_query(&self) -> Option<&BalanceQuery> {
        None
    }

    /// Requires `data_structure_read` if the resource reveals a data store's structure.
    fn require_structure_scope(&self, caller: &Caller) -> Result<()> {
        if self.as_balance_query().is_some() {
            caller.require_scope(Scope::DataStructureRead)?;
        }
        Ok(())
    }
}

pub struct Versioned<T> {
    pub resource: T,
    pub version: i64,
}

/// Sums `amountFields` by `groupBy` up to `asOf`. With `since`, the result is the movement between the two dates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(name = "BalanceQueryFields", input_name = "BalanceQueryInput")]
pub struct BalanceQuery {
    /// A unique, case-insensitive name.
    pub name: String,
    /// The name of the source data store. Null means `tables`, the integration tables.
    pub namespace: Option<String>,
    /// The name of the table of postings.
    pub entity: String,
    /// The fields to group by. Each combination of their values has one balance.
    pub group_by: Vec<String>,
    /// The fields to sum. Each sum is delivered under the name of its field.
    pub amount_fields: Vec<String>,
    /// The field with the date or timestamp of a posting.
    pub date_field: String,
    /// The last day to include. Null means `TODAY`.
    pub as_of: Option<RelativeDate>,
    /// The first day to include; for the end of a month or year, the day after it. Null means no lower bound.
    pub since: Option<RelativeDate>,
    /// Conditions that a posting must all satisfy. Null means all postings.
    pub filters: Option<Vec<Filter>>,
}

impl BalanceQuery {
    pub(in crate::extract) fn get_last_day(&self) -> RelativeDate {
        self.as_of.unwrap_or(RelativeDate::Today)
    }

    pub(in crate::extract) fn get_source(&self) -> Source {
        Source::new(self.namespace.as_deref(), &self.entity)
    }
}

impl NamedResource for BalanceQuery {
    const DEFINITION_KIND: DefinitionKind = DefinitionKind::BalanceQuery;
    const REFERENCE_FIELD: &'static str = "balanceQueryName";

    fn name(&self) -> &str {
        &self.name
    }

    fn get_reference(settings: &Settings) -> Option<&str> {
        settings.balance_query_name.as_deref()
    }

    fn validate(&self, problems: &mut Problems) {
        validate_field_list("amountFields", &self.amount_fields, problems);
        Filter::validate(as_slice(&self.filters), "filters", problems);
    }

    fn as_balance_query(&self) -> Option<&BalanceQuery> {
        Some(self)
    }
}

/// A reusable list of fields that extracts group by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(name = "DimensionSetFields", input_name = "DimensionSetInput")]
pub struct DimensionSet {
    /// A unique, case-insensitive name.
    pub name: String,
    /// The names of the fields, in the order in which they are delivered.
    pub dimensions: Vec<String>,
}

impl NamedResource for DimensionSet {
    const DEFINITION_KIND: DefinitionKind = DefinitionKind::DimensionSet;
    const REFERENCE_FIELD: &'static str = "dimensionSetName";

    fn name(&self) -> &str {
        &self.name
    }

    fn get_reference(settings: &Settings) -> Option<&str> {
        settings.dimension_set_name.as_deref()
    }

    fn validate(&self, problems: &mut Problems) {
        validate_field_list("dimensions", &self.dimensions, problems);
    }
}

/// Maps records to the lines of a general journal in Dynamics 365 Finance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(name = "D365ConfigFields", input_name = "D365ConfigInput")]
pub struct D365Config {
    /// A unique, case-insensitive name.
    pub name: String,
    /// The id of the recurring import job.
    pub recurring_integration_id: String,
    /// The legal entity. Null means that of the import job.
    pub company: Option<String>,
    /// A constant journal name. Null if `journalNameField` is set.
    pub journal_name: Option<String>,
    /// The field with the journal name. Null if `journalName` is set.
    pub journal_name_field: Option<String>,
    /// The field of the main account, followed by those of its dimensions. Their values are joined by `delimiter`.
    pub account_display_value: Vec<String>,
    /// The segment delimiter of the chart of accounts. Null means a hyphen.
    pub delimiter: Option<String>,
    /// The field with the voucher number. The lines of one voucher are always in the same file.
    pub voucher_field: String,
    /// The field with the transaction date.
    pub date_field: String,
    /// The field with the currency code.
    pub currency_field: String,
    /// The field with the amount. A positive amount is a debit, and a negative one a credit.
    pub amount_field: String,
}

impl NamedResource for D365Config {
    const DEFINITION_KIND: DefinitionKind = DefinitionKind::D365Config;
    const REFERENCE_FIELD: &'static str = "d365ConfigName";

    fn name(&self) -> &str {
        &self.name
    }

    fn get_reference(settings: &Settings) -> Option<&str> {
        settings.d365_config_name.as_deref()
    }

    fn validate(&self, problems: &mut Problems) {
        let text_fields = [
            ("recurringIntegrationId", Some(&self.recurring_integration_id)),
            ("company", self.company.as_ref()),
            ("journalName", self.journal_name.as_ref()),
            ("journalNameField", self.journal_name_field.as_ref()),
            ("delimiter", self.delimiter.as_ref()),
            ("voucherField", Some(&self.voucher_field)),
            ("dateField", Some(&self.date_field)),
            ("currencyField", Some(&self.currency_field)),
            ("amountField", Some(&self.amount_field)),
        ];
        for (field, text) in text_fields {
            if let Some(text) = text {
                problems.require_non_blank(field, text);
            }
        }
        if self.journal_name.is_some() == self.journal_name_field.is_some() {
            problems.add("journalName", "Set exactly one of journalName and journalNameField.");
        }
        validate_field_list("accountDisplayValue", &self.account_display_value, problems);
    }
}

/// Requires at least one name, and no blank or duplicate ones.
fn validate_field_list(path: &str, names: &[String], problems: &mut Problems) {
    if names.is_empty() {
        problems.add(path, format!("{path} must list at least one field."));
    }
    let mut seen = HashSet::default();
    for (index, name) in names.iter().enumerate() {
        problems.require_non_blank(format!("{path}[{index}]"), name);
        if !seen.insert(name) {
            problems.add(format!("{path}[{index}]"), format!("{path} lists \"{name}\" twice."));
        }
    }
}

#[cfg(test)]
mod stored_format {
    use super::*;
    use crate::catalog::assert_stored_json;

    #[test]
    fn resources() {
        assert_stored_json::<BalanceQuery>(
            r#"{"name":"b","namespace":"shop","entity":"orders","group_by":["g"],"amount_fields":["a"],"date_field":"d","as_of":"TODAY","since":"START_OF_YEAR","filters":[{"field":"a","operator":"EQ","value":1}]}"#,
        );
        assert_stored_json::<DimensionSet>(r#"{"name":"s","dimensions":["x"]}"#);
        assert_stored_json::<D365Config>(
            r#"{"name":"c","recurring_integration_id":"r","company":"usmf","journal_name":"j","journal_name_field":"f","account_display_value":["a"],"delimiter":"-","voucher_field":"v","date_field":"d","currency_field":"c","amount_field":"m"}"#,
        );
    }
}
