use crate::support::*;

/// Returns the introspection query of graphql-js, which unwraps types nine levels deep.
pub fn build_introspection_query() -> String {
    let type_ref = format!("kind name {} {}", "ofType { kind name ".repeat(9), "} ".repeat(9));
    format!(
        "query IntrospectionQuery {{ __schema {{
            queryType {{ name }} mutationType {{ name }} subscriptionType {{ name }}
            types {{ ...FullType }} directives {{ name description locations args {{ ...InputValue }} }}
        }} }}
        fragment FullType on __Type {{
            kind name description
            fields(includeDeprecated: true) {{ name description args {{ ...InputValue }} type {{ ...TypeRef }} isDeprecated deprecationReason }}
            inputFields {{ ...InputValue }} interfaces {{ ...TypeRef }} possibleTypes {{ ...TypeRef }}
            enumValues(includeDeprecated: true) {{ name description isDeprecated deprecationReason }}
        }}
        fragment InputValue on __InputValue {{ name description type {{ ...TypeRef }} defaultValue }}
        fragment TypeRef on __Type {{ {type_ref} }}"
    )
}

#[test]
fn the_committed_schema_is_current() {
    let printed = std::process::Command::new(get_binary_path()).arg("schema").output().unwrap();
    let committed = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/schema.graphql")).unwrap();
    assert!(printed.stdout == committed, "schema.graphql is stale: run `cargo run -- schema > schema.graphql`");
}

#[tokio::test]
async fn every_schema_element_has_a_description() {
    fn find_undescribed(path: &str, item: &Value, missing: &mut Vec<String>) {
        let path = format!("{path}/{}", item["name"].as_str().unwrap());
        if path.contains("__") || path == "/ID" {
            return;
        }
        if item["description"].as_str().is_none_or(str::is_empty) {
            missing.push(path.clone());
        }
        for key in ["fields", "inputFields", "enumValues", "args"] {
            for child in item[key].as_array().into_iter().flatten() {
                find_undescribed(&path, child, missing);
            }
        }
    }
    let schema = Server::start(Catalog::Sqlite).await.execute(&build_introspection_query(), json!({})).await;
    let mut missing = Vec::new();
    for item in schema["types"].as_array().unwrap() {
        find_undescribed("", item, &mut missing);
    }
    assert_eq!(missing, Vec::<String>::new());
}
