//! The pages of `transfers` and `flattenedTransfers`.

use std::sync::Arc;

use async_graphql::{Context, InputType};

use super::node::TransferNode;
use super::selection_plan::write_transfers;
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::graphql::paging::{Page, PageArguments, PageRequest};
use crate::run::RunStatus;
use crate::transfer::{
    SortDirection, Transfer, TransferFilter, TransferOrder, TransferOrderField, TransferSnapshot, TransferSorter,
    TreeMember,
};

const ROOT_ORDER: TransferOrder = TransferOrder { field: TransferOrderField::Code, direction: SortDirection::Asc };

#[derive(Clone, Copy)]
pub(super) enum ListShape<'a> {
    Roots,
    /// All transfers, or the given one and its descendants.
    Flat(Option<&'a Arc<Transfer>>),
}

pub(super) struct TransferList<'a> {
    pub snapshot: &'a TransferSnapshot,
    pub shape: ListShape<'a>,
    pub filter: TransferFilter,
    pub last_run_status: Option<RunStatus>,
    pub order: Option<TransferOrder>,
}

impl<'a> TransferList<'a> {
    pub async fn load_page(mut self, ctx: &Context<'_>, arguments: PageArguments) -> Result<Page<TransferNode<'a>>> {
        let order = self.order.filter(|order| !(matches!(self.shape, ListShape::Roots) && *order == ROOT_ORDER));
        let sorts_by_last_run = order.is_some_and(|order| order.field == TransferOrderField::LastRunAt);
        let mut last_runs = None;
        if sorts_by_last_run || self.last_run_status.is_some() {
            last_runs = Some(Box::pin(ctx.services().runs.get_last_runs()).await?);
        }
        if let (Some(status), Some(last_runs)) = (self.last_run_status, &last_runs) {
            self.filter = self.filter.with_last_run_status(status, last_runs.clone());
        }
        let page = match order {
            Some(order) => self.load_sorted_page(ctx, arguments, TransferSorter { order, last_runs }).await?,
            None => self.load_page_in_default_order(ctx, arguments).await?,
        };
        Ok(page.with_list_writer(write_transfers))
    }

    async fn load_page_in_default_order(
        &self,
        ctx: &Context<'_>,
        arguments: PageArguments,
    ) -> Result<Page<TransferNode<'a>>> {
        let (snapshot, filter, shape) = (self.snapshot, &self.filter, self.shape);
        let request = PageRequest::new(ctx, arguments)?;
        let transfers = match shape {
            ListShape::Roots => snapshot.get_root_page(filter, &request.range),
            ListShape::Flat(subtree) => snapshot.get_flat_page(filter, subtree, &request.range),
        };
        let total_count = async move {
            let count = match shape {
                ListShape::Roots => snapshot.count_roots(filter),
                ListShape::Flat(subtree) => snapshot.count_flat(filter, subtree),
            };
            Ok(count as i64)
        };
        let get_position = |node: &TransferNode<'_>| node.snapshot.get_list_position(node.transfer);
        request.build_page(self.to_nodes(transfers), get_position, total_count).await
    }

    async fn load_sorted_page(
        &self,
        ctx: &Context<'_>,
        arguments: PageArguments,
        sorter: TransferSorter,
    ) -> Result<Page<TransferNode<'a>>> {
        let order_name = format!("{}_{}", sorter.order.field.to_value(), sorter.order.direction.to_value());
        let request = PageRequest::with_order(ctx, arguments, Some(&order_name))?;
        let snapshot = self.snapshot;
        let (transfers, total_count) = match self.shape {
            ListShape::Roots => {
                let mut members = snapshot.list_roots(&self.filter).map(|root| TreeMember { root, transfer: root });
                sorter.select_page(&mut members, &request.range)
            }
            ListShape::Flat(subtree) => {
                let mut members = snapshot.list_flat(&self.filter, subtree);
                sorter.select_page(&mut members, &request.range)
            }
        };
        let get_position = move |node: &TransferNode<'_>| {
            sorter.get_position(TreeMember { root: node.snapshot.get_root(node.transfer), transfer: node.transfer })
        };
        request.build_page(self.to_nodes(transfers), get_position, async move { Ok(total_count as i64) }).await
    }

    fn to_nodes(&self, transfers: Vec<&'a Arc<Transfer>>) -> Vec<TransferNode<'a>> {
        transfers.into_iter().map(|transfer| TransferNode { snapshot: self.snapshot, transfer }).collect()
    }
}
