//! A document of definitions, and the validation that is common to all kinds.

use foldhash::HashSet;

use crate::data::fold_case;
use crate::data_store::DataStoreInput;
use crate::error::{Problems, Result};
use crate::extract::ExtractDocument;
use crate::integration_table::IntegrationTableInput;
use crate::transfer::TransferInput;
use crate::transfer::groups::TransferGroupInput;
use crate::transform::CodePackageInput;
use crate::webhook::WebhookInput;

/// The input of `apply_document`. Each kind may refer to the kinds before it.
pub(crate) struct Document {
    pub data_stores: Vec<DataStoreInput>,
    pub code_packages: Vec<CodePackageInput>,
    pub integration_tables: Vec<IntegrationTableInput>,
    /// Root transfers, each with its whole tree.
    pub transfers: Vec<TransferInput>,
    pub transfer_groups: Vec<TransferGroupInput>,
    pub extracts: ExtractDocument,
    pub webhooks: Vec<WebhookInput>,
}

impl Document {
    /// Rejects a name that occurs twice in one list, ignoring case. Transfer codes are nested, so the transfer
    /// editor checks them as it walks the trees.
    pub(super) fn require_unique_names(&self) -> Result<()> {
        let extracts = &self.extracts;
        let lists: [(&str, &str, Vec<&String>); 9] = [
            ("dataStores", "name", self.data_stores.iter().map(|store| &store.name).collect()),
            ("codePackages", "name", self.code_packages.iter().map(|package| &package.name).collect()),
            ("integrationTables", "name", self.integration_tables.iter().map(|table| &table.name).collect()),
            ("transferGroups", "name", self.transfer_groups.iter().map(|group| &group.name).collect()),
            ("webhooks", "name", self.webhooks.iter().map(|webhook| &webhook.name).collect()),
            ("balanceQueries", "name", extracts.balance_queries.iter().map(|query| &query.name).collect()),
            ("dimensionSets", "name", extracts.dimension_sets.iter().map(|set| &set.name).collect()),
            ("d365Configs", "name", extracts.d365_configs.iter().map(|config| &config.name).collect()),
            (
                "extractConfigurations",
                "extractConfigurationName",
                extracts.extract_configurations.iter().map(|input| &input.extract_configuration_name).collect(),
            ),
        ];
        let mut problems = Problems::default();
        for (list, name_field, names) in lists {
            let mut folded_names = HashSet::default();
            for (index, name) in names.into_iter().enumerate() {
                if !folded_names.insert(fold_case(name)) {
                    let message = format!("The name \"{name}\" occurs more than once in {list}.");
                    problems.add(format!("{list}[{index}].{name_field}"), message);
                }
            }
        }
        problems.into_result()
    }
}
