//! Finds what refers to a data store, and so prevents its deletion.

use foldhash::HashMap;

use crate::catalog::Conn;
use crate::data::fold_case;
use crate::error::{Error, Result};
use crate::extract::{self, ExtractServices};
use crate::transfer::{TransferSnapshot, TransferStatus};

pub(super) struct DataStoreUsages<'a> {
    extracts: &'a ExtractServices,
    /// The first definition that uses each store, such as `extract "ORDERS"`, by the store's folded name.
    referrers: HashMap<String, String>,
}

impl<'a> DataStoreUsages<'a> {
    /// Considers the root transfers that have `status`, or all if it is None, and the extracts that have not ended.
    pub async fn load(
        conn: &mut Conn,
        extracts: &'a ExtractServices,
        transfers: &TransferSnapshot,
        status: Option<TransferStatus>,
    ) -> Result<Self> {
        let mut referrers = index_transfer_usages(transfers, status);
        for (store_name, extract_name) in extract::list_store_usages(conn).await? {
            referrers.entry(fold_case(&store_name)).or_insert_with(|| format!("extract \"{extract_name}\""));
        }
        Ok(Self { extracts, referrers })
    }

    pub fn require_unused(&self, name: &str) -> Result<()> {
        let reason = match self.referrers.get(&fold_case(name)) {
            Some(referrer) => format!("the {referrer} uses it"),
            None if self.extracts.deliveries.is_download_store(name) => "--download-store names it".into(),
            None => return Ok(()),
        };
        Err(Error::invalid_field("name", format!("Cannot delete the data store \"{name}\": {reason}.")))
    }
}

fn index_transfer_usages(transfers: &TransferSnapshot, status: Option<TransferStatus>) -> HashMap<String, String> {
    let mut referrers = HashMap::default();
    for root in transfers.roots() {
        let definition = root.definition();
        if status.is_some_and(|status| status != definition.status) {
            continue;
        }
        let noun = if definition.status == TransferStatus::Live { "live transfer" } else { "transfer" };
        for store_name in [&definition.source, &definition.destination].into_iter().flatten() {
            referrers.entry(fold_case(store_name)).or_insert_with(|| format!("{noun} \"{}\"", root.code));
        }
    }
    referrers
}
