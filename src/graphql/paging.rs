//! Relay-style connections with keyset paging in both directions. A cursor encodes the sort key of its row, so it stays
//! valid when rows are inserted or deleted.

use std::borrow::Cow;

use async_graphql::parser::types::Field;
use async_graphql::registry::Registry;
use async_graphql::{
    Context, ContextSelectionSet, Object, OutputType, Positioned, ServerResult, SimpleObject, TypeName, Value,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::context::ContextExt;
use super::response::to_server_error;
use crate::data::{Long, PageRange};
use crate::error::{Error, Result};
use crate::limits::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE};

/// The arguments that every connection takes.
pub(super) struct PageArguments {
    pub first: Option<i32>,
    pub after: Option<String>,
    pub last: Option<i32>,
    pub before: Option<String>,
}

/// The validated paging arguments of a list whose rows have sort keys of type `K`.
pub(super) struct PageRequest<K> {
    /// The rows to load. Its limit is one more than the page size, to detect a further page.
    pub range: PageRange<K>,
    pub needs_total_count: bool,
    /// Follows the encoded key in each cursor, and identifies the sort order. Empty for the default order.
    cursor_suffix: String,
}

impl<K: Serialize + DeserializeOwned> PageRequest<K> {
    pub fn new(ctx: &Context<'_>, arguments: PageArguments) -> Result<Self> {
        Self::with_order(ctx, arguments, None)
    }

    /// `order_name` is None for the list's default order. A cursor is valid only with the name that it was made with.
    pub fn with_order(ctx: &Context<'_>, arguments: PageArguments, order_name: Option<&str>) -> Result<Self> {
        let PageArguments { first, after, last, before } = arguments;
        let (size, is_backward) = match (first, last) {
            (Some(_), Some(_)) => {
                let message = "`first` and `last` cannot be combined. Pass `first` to page forward, or `last` to page \
                               backward.";
                return Err(Error::invalid_field("last", message));
            }
            (Some(first), None) => (parse_page_size("first", first)?, false),
            (None, Some(last)) => (parse_page_size("last", last)?, true),
            (None, None) => (DEFAULT_PAGE_SIZE, before.is_some() && after.is_none()),
        };
        let cursor_suffix = order_name.map(|name| format!(".{name}")).unwrap_or_default();
        let after = after.map(|cursor| decode_cursor("after", &cursor, &cursor_suffix)).transpose()?;
        let before = before.map(|cursor| decode_cursor("before", &cursor, &cursor_suffix)).transpose()?;
        Ok(Self {
            range: PageRange { after, before, is_backward, limit: size + 1 },
            needs_total_count: ctx.look_ahead().field("totalCount").exists(),
            cursor_suffix,
        })
    }

    /// `rows` are those of `range`, so in reverse order if it is backward. `total_count` is awaited only if it is
    /// selected.
    pub async fn build_page<T>(
        &self,
        mut rows: Vec<T>,
        get_key: impl Fn(&T) -> K + Send + Sync + 'static,
        total_count: impl Future<Output = Result<i64>>,
    ) -> Result<Page<T>> {
        let PageRange { after, before, is_backward, limit } = &self.range;
        let has_more_rows = rows.len() >= *limit;
        rows.truncate(limit - 1);
        if *is_backward {
            rows.reverse();
        }
        let suffix = self.cursor_suffix.clone();
        Ok(Page {
            rows,
            encode_cursor: Box::new(move |row| Ok(BASE64.encode(serde_json::to_vec(&get_key(row))?) + &suffix)),
            write_list: None,
            has_next_page: if *is_backward { before.is_some() } else { has_more_rows },
            has_previous_page: if *is_backward { has_more_rows } else { after.is_some() },
            total_count: if self.needs_total_count { Some(total_count.await?) } else { None },
        })
    }
}

fn parse_page_size(argument: &str, value: i32) -> Result<usize> {
    match usize::try_from(value) {
        Ok(size) if size <= MAX_PAGE_SIZE => Ok(size),
        Ok(_) => {
            Err(Error::LimitExceeded(format!("A page may have at most {MAX_PAGE_SIZE} rows; `{argument}` is {value}.")))
        }
        Err(_) => Err(Error::invalid_field(argument, format!("The page size must be 0 or more, not {value}."))),
    }
}

fn decode_cursor<K: DeserializeOwned>(argument: &str, cursor: &str, expected_suffix: &str) -> Result<K> {
    let (encoded_key, suffix) = cursor.split_at(cursor.find('.').unwrap_or(cursor.len()));
    let json = BASE64.decode(encoded_key).unwrap_or_default();
    // Checked before the key's type, which can differ between the orders of one list.
    if suffix != expected_suffix && serde_json::from_slice::<IgnoredAny>(&json).is_ok() {
        let message = "The cursor belongs to another sort order. Pass the `orderBy` that it was returned for, or omit \
                       the cursor to get the first page of this order.";
        return Err(Error::invalid_field(argument, message));
    }
    serde_json::from_slice(&json).map_err(|_| {
        let message = "The value is not a cursor of this list. Pass the startCursor or endCursor of one of its pages.";
        Error::invalid_field(argument, message)
    })
}

type CursorEncoder<T> = Box<dyn Fn(&T) -> Result<String> + Send + Sync>;

/// Resolves all items of `nodes` at once, or returns None to have each resolved separately.
type ListWriter<T> = fn(&[T], &Context<'_>) -> Option<Result<Value>>;

/// In the schema, `Page<T>` is named `TConnection`. Its resolvers are `async` since `#[Object]` cannot generate
/// synchronous ones that borrow a type parameter.
pub struct Page<T> {
    rows: Vec<T>,
    encode_cursor: CursorEncoder<T>,
    write_list: Option<ListWriter<T>>,
    has_next_page: bool,
    has_previous_page: bool,
    /// None unless the query selects `totalCount`.
    total_count: Option<i64>,
}

impl<T> Page<T> {
    pub(super) fn with_list_writer(self, write_list: ListWriter<T>) -> Self {
        Self { write_list: Some(write_list), ..self }
    }
}

impl<T: OutputType> TypeName for Page<T> {
    fn type_name() -> Cow<'static, str> {
        format!("{}Connection", T::type_name()).into()
    }
}

/// One page of a list.
#[Object(name_type)]
impl<T: OutputType> Page<T> {
    /// The items on this page.
    async fn nodes(&self, ctx: &Context<'_>) -> Result<Nodes<'_, T>> {
        ctx.count_response_objects(self.rows.len())?;
        Ok(Nodes(self))
    }

    /// The items on this page, each with its cursor.
    async fn edges(&self, ctx: &Context<'_>) -> Result<Vec<Edge<'_, T>>> {
        ctx.count_response_objects(self.rows.len())?;
        Ok(self.rows.iter().map(|row| Edge { page: self, row }).collect())
    }

    /// The position of this page in the list, with the cursors for the next and the previous page.
    async fn page_info(&self) -> Result<PageInfo> {
        Ok(PageInfo {
            has_next_page: self.has_next_page,
            has_previous_page: self.has_previous_page,
            start_cursor: self.rows.first().map(&self.encode_cursor).transpose()?,
            end_cursor: self.rows.last().map(&self.encode_cursor).transpose()?,
        })
    }

    /// The number of items on all pages together.
    async fn total_count(&self) -> Result<Long> {
        self.total_count.map(Long).ok_or_else(|| Error::internal("totalCount is selected, but was not computed"))
    }
}

/// The list of a page's items.
pub struct Nodes<'a, T>(&'a Page<T>);

impl<T: OutputType> OutputType for Nodes<'_, T> {
    fn type_name() -> Cow<'static, str> {
        Vec::<T>::type_name()
    }

    fn qualified_type_name() -> String {
        Vec::<T>::qualified_type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        Vec::<T>::create_type_info(registry)
    }

    async fn resolve(&self, ctx: &ContextSelectionSet<'_>, field: &Positioned<Field>) -> ServerResult<Value> {
        let page = self.0;
        if let Some(value) = page.write_list.and_then(|write_list| write_list(&page.rows, &ctx.with_field(field))) {
            return value.map_err(to_server_error);
        }
        page.rows.resolve(ctx, field).await
    }
}

pub struct Edge<'a, T> {
    page: &'a Page<T>,
    row: &'a T,
}

impl<T: OutputType> TypeName for Edge<'_, T> {
    fn type_name() -> Cow<'static, str> {
        format!("{}Edge", T::type_name()).into()
    }
}

/// An item of a list, with its cursor.
#[Object(name_type)]
impl<T: OutputType> Edge<'_, T> {
    /// An opaque position in the list. Pass it as `after` or `before` to get the items on either side.
    async fn cursor(&self) -> Result<String> {
        (self.page.encode_cursor)(self.row)
    }

    /// The item.
    async fn node(&self, ctx: &Context<'_>) -> Result<&T> {
        ctx.count_response_objects(1)?;
        Ok(self.row)
    }
}

/// The position of a page in its list.
#[derive(SimpleObject)]
struct PageInfo {
    /// Whether more items follow this page. When paging backward, whether `before` was passed.
    has_next_page: bool,
    /// Whether more items precede this page. When paging forward, whether `after` was passed.
    has_previous_page: bool,
    /// The cursor of the first item: pass it as `before` to get the previous page. Null if the page is empty.
    start_cursor: Option<String>,
    /// The cursor of the last item: pass it as `after` to get the next page. Null if the page is empty.
    end_cursor: Option<String>,
}
