//! The GraphQL inputs that create and update transfers.

use async_graphql::{InputObject, MaybeUndefined};

use super::attributes::DefinitionPatch;
use super::model::TransferType;
use super::tree::Tree;

/// A new transfer with its descendants. Only `code` and `description` are mandatory.
#[derive(Clone, Default, InputObject)]
pub struct TransferInput {
    /// The transfer's name. Unique among all transfers, children included, ignoring case.
    pub code: String,
    /// The purpose of the transfer. Must not be blank.
    pub description: String,
    #[graphql(flatten)]
    pub definition: DefinitionPatch,
    /// Children that copy the child rows of each row, such as the lines of an order. Null for none.
    pub sub_transfers: Option<Vec<TransferInput>>,
    /// Children that expand each row into several destination rows. Null for none.
    pub scatters: Option<Vec<TransferInput>>,
    /// Children that aggregate several source rows into fields of each row. Null for none.
    pub gathers: Option<Vec<TransferInput>>,
}

pub(super) struct ChildInput {
    pub transfer_type: TransferType,
    /// Relative to the parent, such as `scatters[0]`.
    pub path: String,
    pub input: TransferInput,
}

impl TransferInput {
    pub(super) fn take_children(&mut self) -> Vec<ChildInput> {
        let lists = [self.sub_transfers.take(), self.scatters.take(), self.gathers.take()];
        let mut children = Vec::new();
        for ((transfer_type, field), list) in TransferType::CHILD_FIELDS.into_iter().zip(lists) {
            for (index, input) in list.into_iter().flatten().enumerate() {
                children.push(ChildInput { transfer_type, path: format!("{field}[{index}]"), input });
            }
        }
        children
    }
}

impl From<&Tree> for TransferInput {
    fn from(tree: &Tree) -> Self {
        let convert_children = |transfer_type| {
            let children: Vec<_> = tree.list_children_of_type(transfer_type).map(Self::from).collect();
            Some(children).filter(|children| !children.is_empty())
        };
        Self {
            code: tree.transfer.code.clone(),
            description: tree.transfer.description.clone(),
            definition: tree.transfer.definition().clone().into(),
            sub_transfers: convert_children(TransferType::SubTransfer),
            scatters: convert_children(TransferType::ScatterTransfer),
            gathers: convert_children(TransferType::GatherTransfer),
        }
    }
}

/// Changes to a transfer. An omitted field keeps its value, and null restores its default.
#[derive(Clone, Default, InputObject)]
pub struct TransferPatch {
    /// The code of a child's new parent. A main transfer cannot get a parent, nor a child lose it.
    pub parent_code: MaybeUndefined<String>,
    /// The new code. Must not be null.
    pub code: MaybeUndefined<String>,
    /// The purpose of the transfer. Must not be null or blank.
    pub description: MaybeUndefined<String>,
    #[graphql(flatten)]
    pub definition: DefinitionPatch,
}
