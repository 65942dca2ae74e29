//! A selection of stored fields is written straight to JSON. It must equal what async-graphql resolves.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const LINK_FIELDS: [&str; 5] = ["parent", "children", "subTransfers", "scatters", "gathers"];
const RESOLVED_FIELDS: [&str; 3] = ["comments { comment }", "fieldMappings { source }", "lastRun { id }"];
/// Each selects transfers at `SELECTION`.
const ROOT_FIELDS: [&str; 5] = [
    r#"transfer(code: "A_LINES") { SELECTION }"#,
    "transfers { nodes { SELECTION } }",
    "flattenedTransfers { totalCount nodes { SELECTION } edges { node { SELECTION } } }",
    r#"flattenedTransfers(search: "no match") { nodes { SELECTION } }"#,
    "flattenedTransfers { nodes { SELECTION } nodes { code } }",
];
const DIRECTIVES: [&str; 6] = [
    "@skip(if: true)",
    "@skip(if: false)",
    "@skip(if: $yes)",
    "@include(if: $yes)",
    "@include(if: $no)",
    "@include(if: true)",
];

struct QueryGenerator {
    rng: StdRng,
    leaf_fields: Vec<String>,
    fragments: Vec<String>,
}

impl QueryGenerator {
    fn generate_selections(&mut self, depth: usize) -> String {
        let selections: Vec<_> = (0..self.rng.random_range(1..=4)).map(|_| self.generate_selection(depth)).collect();
        selections.join(" ")
    }

    fn generate_selection(&mut self, depth: usize) -> String {
        let directive = if self.rng.random_bool(0.2) { *DIRECTIVES.choose(&mut self.rng).unwrap() } else { "" };
        let leaf = self.leaf_fields.choose(&mut self.rng).unwrap().clone();
        match self.rng.random_range(0..if depth == 0 { 12 } else { 20 }) {
            0..6 => format!("{leaf} {directive}"),
            6..8 => format!("{leaf}_alias: {leaf} {directive}"),
            8..11 => format!("{} {directive}", ["id", "__typename", "code"].choose(&mut self.rng).unwrap()),
            11 if self.rng.random_bool(0.3) => RESOLVED_FIELDS.choose(&mut self.rng).unwrap().to_string(),
            11 => "... on Node { id ... on Run { subject } }".into(),
            12..16 => {
                let field = *LINK_FIELDS.choose(&mut self.rng).unwrap();
                format!("{field} {directive} {{ {} }}", self.generate_selections(depth - 1))
            }
            16..18 => {
                let condition = *["", "on Transfer"].choose(&mut self.rng).unwrap();
                format!("... {condition} {directive} {{ {} }}", self.generate_selections(depth - 1))
            }
            _ => {
                let selections = self.generate_selections(depth - 1);
                let name = format!("F{}", self.fragments.len());
                self.fragments.push(format!("fragment {name} on Transfer {{ {selections} }}"));
                format!("...{name} {directive}")
            }
        }
    }
}

/// Returns the fields of `Transfer` that are scalars, enums or lists of them, except those that the server computes.
async fn list_stored_leaf_fields(server: &Client) -> Vec<String> {
    let query = r#"{ __type(name: "Transfer") { fields { name type { kind ofType { kind ofType { kind ofType { kind } } } } } } }"#;
    let fields = server.execute(query, json!({})).await["fields"].take();
    let leaves = fields.as_array().unwrap().iter().filter(|field| !field["type"].to_string().contains("OBJECT"));
    let names = leaves.map(|field| field["name"].as_str().unwrap().to_owned());
    names.filter(|name| name != "cursor" && name != "nextRuns").collect()
}

/// Compares the responses as text, so that the order of the keys counts.
async fn assert_both_paths_agree(server: &Client, root_field: &str, fragments: &str, seed: u64) {
    let mut texts = Vec::new();
    // Only async-graphql resolves a query that also has a root field of another kind.
    for other_field in ["viewer { subject }", "dataStores { name }"] {
        let query = format!(
            "query($yes: Boolean = true, $no: Boolean!) {{
                {root_field} {other_field} ... @include(if: $yes) @skip(if: $no) {{ __typename }}
            }} {fragments}"
        );
        let response = server.execute_raw(&query, json!({ "no": false })).await;
        assert!(response["errors"].is_null(), "SELECTION_SEED={seed}\n{query}\n{response}");
        assert_eq!(response["data"]["__typename"], "Query", "the default value of $yes is ignored");
        texts.push(response["data"].as_object().unwrap().values().next().unwrap().to_string());
    }
    assert_eq!(texts[0], texts[1], "SELECTION_SEED={seed}\n{root_field}\n{fragments}");
}

#[tokio::test]
async fn planned_selections_equal_resolved_ones() {
    let server = Server::start(Catalog::Sqlite).await;
    let fields = json!({
        "description": "\"Größe\" \\ \n \u{1} 😀", "status": "LIVE", "group": "g", "move": true, "maxDeletePercent": 7,
        "excludeFields": ["a", "b"], "schemaChanges": "FAIL", "fieldMappings": [{ "destination": "a", "source": "b" }],
    });
    create_transfer(&server, merge_fields(build_tree("A"), fields)).await;
    create_transfer(&server, build_transfer("B")).await;
    server.execute(r#"mutation { commentOnTransfer(code: "A", comment: "c") { id } }"#, json!({})).await;
    let leaf_fields = list_stored_leaf_fields(&server).await;
    assert_both_paths_agree(&server, &ROOT_FIELDS[2].replace("SELECTION", &leaf_fields.join(" ")), "", 0).await;

    let first_seed = get_env_u64("SELECTION_SEED", 0);
    for seed in first_seed..first_seed + get_env_u64("SELECTION_COUNT", 250) {
        let mut generator = QueryGenerator {
            rng: StdRng::seed_from_u64(seed),
            leaf_fields: leaf_fields.clone(),
            fragments: Vec::new(),
        };
        let root_field = *ROOT_FIELDS.choose(&mut generator.rng).unwrap();
        let root_field = root_field.replace("SELECTION", &generator.generate_selections(3));
        assert_both_paths_agree(&server, &root_field, &generator.fragments.join("\n"), seed).await;
    }
}

#[tokio::test]
async fn one_small_query_reads_the_deepest_tree() {
    let server = Server::start(Catalog::Sqlite).await;
    let mut input = build_transfer("16");
    let mut expected = json!({ "code": "16" });
    let mut selection = "code".to_owned();
    for level in (1..16).rev() {
        input = merge_fields(build_transfer(&level.to_string()), json!({ "subTransfers": [input] }));
        expected = json!({ "code": level.to_string(), "children": [expected] });
        selection = format!("code children {{ {selection} }}");
    }
    create_transfer(&server, input).await;
    assert_eq!(read_transfer(&server, "1", &selection).await, expected);

    create_transfer(&server, build_tree("A")).await;
    let children = read_transfer(&server, "A", "children { transferType children { transferType } }").await;
    let expected_children = json!([
        { "transferType": "SUB_TRANSFER", "children": [{ "transferType": "GATHER_TRANSFER" }] },
        { "transferType": "SCATTER_TRANSFER", "children": [] },
    ]);
    assert_eq!(children["children"], expected_children);
}
