//! Merges the files of `ferryline apply` into one document, and keeps where each definition came from.

use std::path::Path;
use std::sync::Arc;

use async_graphql::registry::Registry;
use foldhash::HashMap;
use serde_json::{Map, Value};

use super::coerce::{FieldError, coerce_document};
use super::files::{list_files, parse_text, read_text};
use super::node::{Content, Node};
use crate::cli::client::join_error_lines;
use crate::error::{Error, Result};
use crate::graphql::describe_document_types;
use crate::limits::MAX_LISTED_PROBLEMS;

/// Returns the `DefinitionsInput` in the file or directory `path`, with the environment's variables expanded. Fails
/// with the errors of all files.
pub(super) fn read_document(path: &Path) -> Result<(Value, Origins)> {
    let mut builder = DocumentBuilder::new();
    for file_path in list_files(path)? {
        builder.add_file(&file_path, &read_text(&file_path)?, &|name| std::env::var(name).ok());
    }
    builder.finish()
}

struct DocumentBuilder {
    registry: Registry,
    type_name: String,
    lists: Map<String, Value>,
    origins: Origins,
    errors: Vec<String>,
}

impl DocumentBuilder {
    fn new() -> Self {
        let (registry, type_name) = describe_document_types();
        Self { registry, type_name, lists: Map::new(), origins: Origins::default(), errors: Vec::new() }
    }

    fn add_file(&mut self, path: &Path, text: &str, get_variable: &dyn Fn(&str) -> Option<String>) {
        let file_name: Arc<str> = path.display().to_string().into();
        let nodes = match parse_text(path, text) {
            Ok(nodes) => nodes,
            Err(error) => return self.errors.push(format!("{file_name}:{}: {}", error.line, error.message)),
        };
        for node in nodes.into_iter().filter(|node| !node.is_null()) {
            match coerce_document(&node, &self.registry, &self.type_name, get_variable) {
                Ok(lists) => self.add_lists(&file_name, node, lists),
                Err(errors) => {
                    for FieldError { line, path, message } in errors {
                        let separator = if path.is_empty() { "" } else { ": " };
                        self.errors.push(format!("{file_name}:{line}: {path}{separator}{message}"));
                    }
                }
            }
        }
    }

    /// `lists` is the value of `node`.
    fn add_lists(&mut self, file_name: &Arc<str>, node: Node, mut lists: Value) {
        let Content::Map(list_nodes) = node.content else { return };
        for (list_name, list_node) in list_nodes {
            let Value::Array(definitions) = lists[&list_name].take() else { continue };
            if let Value::Array(merged) = self.lists.entry(list_name.clone()).or_insert(Value::Array(Vec::new())) {
                merged.extend(definitions);
            }
            let item_nodes = match list_node {
                Node { content: Content::List(items), .. } => items,
                single_item => vec![single_item],
            };
            let origins = self.origins.0.entry(list_name).or_default();
            for (index, node) in item_nodes.into_iter().enumerate() {
                origins.push(Origin { file_name: file_name.clone(), index, node });
            }
        }
    }

    fn finish(mut self) -> Result<(Value, Origins)> {
        if self.errors.is_empty() {
            return Ok((Value::Object(self.lists), self.origins));
        }
        self.errors.truncate(MAX_LISTED_PROBLEMS);
        Err(Error::invalid_input(join_error_lines(&self.errors)))
    }
}

/// The origin of each definition in a merged document, by the name of its list.
#[derive(Default)]
pub(super) struct Origins(HashMap<String, Vec<Origin>>);

struct Origin {
    file_name: Arc<str>,
    /// In the list of its own file.
    index: usize,
    node: Node,
}

impl Origins {
    /// Prefixes the `field` of each problem in the GraphQL `response` with its file and line.
    pub fn add_locations(&self, response: &mut Value) {
        for error in response.get_mut("errors").and_then(Value::as_array_mut).into_iter().flatten() {
            for problem in error.pointer_mut("/extensions/problems").and_then(Value::as_array_mut).into_iter().flatten()
            {
                if let Some(location) = problem["field"].as_str().and_then(|path| self.locate_field(path)) {
                    problem["field"] = location.into();
                }
            }
        }
    }

    /// Turns a path in the merged document into `FILE:LINE: PATH`, with the path in that file.
    fn locate_field(&self, path: &str) -> Option<String> {
        let (list_name, rest) = path.split_once('[')?;
        let (merged_index, subpath) = rest.split_once(']')?;
        let Origin { file_name, index, node } = self.0.get(list_name)?.get(merged_index.parse::<usize>().ok()?)?;
        Some(format!("{file_name}:{}: {list_name}[{index}]{subpath}", node.find_line(subpath)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build(files: &[(&str, &str)]) -> Result<(Value, Origins), String> {
        let mut builder = DocumentBuilder::new();
        for (name, text) in files {
            builder.add_file(Path::new(name), text, &|name| (name == "PORT").then(|| "5432".to_owned()));
        }
        builder.finish().map_err(|error| error.to_string())
    }

    fn get_error(name: &str, text: &str) -> String {
        build(&[(name, text)]).err().unwrap()
    }

    #[test]
    fn the_type_of_a_field_decides_what_a_scalar_is() {
        let yaml = "
dataStores:
  - { name: a, url: 'x:${PORT}', options: { n: 5, port: '${PORT}' }, secrets: { password: 1.10, token: null } }
transfers:
  - code: 007
    description: NO
    group: 1.10
    delete: True
    scatterExpression: '`${PORT}`'
    sourceFilters:
      - { field: true, operator: IN, value: [007, NO, 1.10, 12345678901234567890123, 0x1F, '1', !!str 2, true, ~] }
";
        let (document, _) = build(&[("a.yaml", yaml)]).unwrap();
        let options = json!({ "n": 5, "port": "5432" });
        let secrets = json!({ "password": "1.10", "token": null });
        assert_eq!(
            document["dataStores"],
            json!([{ "name": "a", "url": "x:5432", "options": options, "secrets": secrets }])
        );
        let expected = concat!(
            r#"{"code":"007","description":"NO","group":"1.10","delete":true,"scatterExpression":"`${PORT}`","#,
            r#""sourceFilters":[{"field":"true","operator":"IN","#,
            r#""value":["007","NO",1.10,12345678901234567890123,"0x1F","1","2",true,null]}]}"#,
        );
        assert_eq!(document["transfers"][0].to_string(), expected);
    }

    #[test]
    fn files_documents_and_merge_keys_are_combined() {
        let yaml = "transfers:\n- &base { code: A, description: a }\n- <<: *base\n  code: B\n---\n---\nwebhooks:\n";
        let json = "{\"transfers\": [\n{\"code\": \"C\",\n\t\"description\": \"\\ud83d\\ude00\"}]}";
        let (document, origins) = build(&[("a.yaml", yaml), ("b.json", json), ("c.yml", "# empty")]).unwrap();
        let transfers = json!([
            { "code": "A", "description": "a" },
            { "code": "B", "description": "a" },
            { "code": "C", "description": "😀" },
        ]);
        assert_eq!(document, json!({ "transfers": transfers }));
        assert_eq!(origins.locate_field("transfers[1].code").unwrap(), "a.yaml:4: transfers[1].code");
        assert_eq!(origins.locate_field("transfers[2].description").unwrap(), "b.json:3: transfers[0].description");
        assert_eq!(origins.locate_field("transfers[2].source").unwrap(), "b.json:2: transfers[0].source");
    }

    #[test]
    fn each_error_has_its_file_line_and_field() {
        let yaml = "transfers:\n- code: A\n  code: B\n  sourceTabel: t\n  status: live\n  delete: yes\n  maxDeletePercent: 007\n";
        let error = get_error("a.yaml", yaml);
        for expected in [
            "a.yaml:3: transfers[0].code: The field occurs more than once.",
            "a.yaml:4: transfers[0].sourceTabel: There is no such field. Did you mean sourceTable?",
            "a.yaml:5: transfers[0].status: The value must be one of IMPLEMENTING,",
            "a.yaml:6: transfers[0].delete: The value must be true or false.",
            "a.yaml:7: transfers[0].maxDeletePercent: The value must be a whole number",
            "a.yaml:2: transfers[0].description: The field is required.",
        ] {
            assert!(error.contains(expected), "{error}");
        }
        for (name, text, expected) in [
            ("a.json", "{\n\"transfers\": [,]}", "a.json:2: The JSON is invalid"),
            ("a.yaml", "transfers:\n  - a: b: c", "a.yaml:2: The YAML is invalid"),
            ("a.yaml", "- 1", "a.yaml:1: The value must be a map"),
            ("a.yaml", "transfers: !include x", "a.yaml:1: The only supported tag"),
            ("a.yaml", "transfers: &a [*a]", "a.yaml:1: An alias must not"),
            (
                "a.yaml",
                "dataStores:\n- name: a\n  url: ${URL}",
                "a.yaml:3: dataStores[0].url: The environment variable URL",
            ),
        ] {
            let error = get_error(name, text);
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn aliases_and_nesting_are_bounded() {
        let mut yaml = format!("a0: &a0 {}\n", "x".repeat(100_000));
        for level in 1..30 {
            yaml += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        }
        assert!(get_error("a.yaml", &yaml).contains("may expand to at most"));
        let nested = "[".repeat(200) + &"]".repeat(200);
        assert!(get_error("a.json", &nested).contains("may nest at most"));
        assert!(get_error("a.yaml", &nested).contains("may nest at most"));
    }
}
