//! Removes the clear values of masked fields from data errors and from the changes of a dry run.

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::transfer::Transfer;
use crate::transfer::plan::{MappedField, MaskedInputs, REDACTED_TEXT};

/// The hex digits of a SHA-256.
const HASH_LENGTH: usize = 64;

/// Redacts a `value` that the destination holds in `field`. It may be a clear value from before the mask was added.
pub fn redact_stored_value(field: &MappedField, value: &mut Json) {
    if field.is_masked && !value.is_null() {
        *value = REDACTED_TEXT.into();
    }
}

/// Redacts a `value` that a run would write to `field`, unless it is a hash. A child's `destinationLinks` copy what the
/// destination holds for its parent, which is a clear value if the run does not update that.
pub fn redact_written_value(field: &MappedField, value: &mut Json) {
    let is_hash = |text: &str| text.len() == HASH_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !value.as_str().is_some_and(is_hash) {
        redact_stored_value(field, value);
    }
}

/// Redacts a rejected row of `transfers[transfer_index]`, and the `detail` of its error.
pub fn redact_rejection(
    transfers: &[Arc<Transfer>],
    transfer_index: usize,
    values: &mut Map<String, Json>,
    detail: &mut Option<String>,
) {
    // The transfers of a tree share values, while the tables of `sourceTables` are independent roots.
    let is_tree = transfers.last().is_some_and(|transfer| transfer.parent_id.is_some());
    let related_transfers = if is_tree { transfers } else { &transfers[transfer_index..=transfer_index] };
    let masked_inputs = MaskedInputs::for_tree(related_transfers.iter().map(Arc::as_ref));
    if !masked_inputs.has_mask() {
        return;
    }
    for (name, value) in values.iter_mut() {
        if masked_inputs.may_contain(name) && !value.is_null() {
            *value = REDACTED_TEXT.into();
        }
    }
    // A script can put any part of any value into its error, in any form.
    if let Some(detail) = detail {
        *detail = "The details are omitted, because they may quote a masked value.".into();
    }
}
