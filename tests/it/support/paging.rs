//! Checks a connection against the list that it returns as one page.

use super::{Client, Value, json, pluck};

/// `parent` is the selection that leads to `field`, with `PAGE` in its place, such as `transfer(code: "A") { PAGE }`.
#[derive(Clone, Copy, Debug)]
pub struct Connection<'a> {
    pub parent: &'a str,
    pub field: &'a str,
    pub arguments: &'a str,
    pub node_fields: &'a str,
}

impl Connection<'_> {
    /// Returns a query whose variables are the four paging arguments.
    pub fn build_query(&self) -> String {
        let Self { parent, field, arguments, node_fields } = self;
        let page = format!(
            "{field}({arguments} first: $first, after: $after, last: $last, before: $before) {{
                totalCount edges {{ cursor node {{ {node_fields} }} }} nodes {{ {node_fields} }}
                pageInfo {{ hasNextPage hasPreviousPage startCursor endCursor }}
            }}"
        );
        format!(
            "query($first: Int, $after: String, $last: Int, $before: String) {{ {} }}",
            parent.replace("PAGE", &page)
        )
    }

    pub async fn load_page(&self, client: &Client, variables: Value) -> Value {
        let mut value = client.execute(&self.build_query(), variables).await;
        while value.get("edges").is_none() {
            value = match value {
                Value::Array(mut items) => items.remove(0),
                Value::Object(fields) => fields.into_iter().next().unwrap().1,
                other => panic!("{self:?} has no page, but {other}"),
            };
        }
        value
    }

    /// The list must have at least four items. Returns its nodes.
    pub async fn assert_pages_both_ways(&self, client: &Client) -> Value {
        let mut whole_list = self.load_page(client, json!({ "first": 1000 })).await;
        let edges = whole_list["edges"].as_array().unwrap();
        let count = edges.len();
        assert!(count >= 4, "{self:?} has only {count} items");
        let get_cursor = |index: Option<usize>| index.map(|index| &edges[index]["cursor"]);

        let bounds =
            [(None, None), (Some(1), None), (None, Some(2)), (Some(0), Some(count - 1)), (Some(count - 1), Some(0))];
        for (after, before) in bounds {
            let range = edges.get(after.map_or(0, |index| index + 1)..before.unwrap_or(count)).unwrap_or_default();
            let size = range.len().min(2);
            let has_more = range.len() > size;
            for (size_argument, expected_edges, has_previous_page, has_next_page) in [
                ("first", &range[..size], after.is_some(), has_more),
                ("last", &range[range.len() - size..], has_more, before.is_some()),
            ] {
                let variables = json!({ size_argument: 2, "after": get_cursor(after), "before": get_cursor(before) });
                let expected = json!({
                    "totalCount": count,
                    "edges": expected_edges,
                    "nodes": pluck(&json!(expected_edges), "/node"),
                    "pageInfo": {
                        "hasNextPage": has_next_page,
                        "hasPreviousPage": has_previous_page,
                        "startCursor": expected_edges.first().map(|edge| &edge["cursor"]),
                        "endCursor": expected_edges.last().map(|edge| &edge["cursor"]),
                    },
                });
                let page = self.load_page(client, variables).await;
                assert_eq!(page, expected, "{self:?}, {size_argument} 2 after {after:?} and before {before:?}");
            }
        }
        whole_list["nodes"].take()
    }
}
