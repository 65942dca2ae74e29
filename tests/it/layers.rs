//! Holds the imports between top-level modules to one direction.

use std::path::{Path, PathBuf};

/// A module may use only those that come after it. `docs/architecture.md` describes each.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["demo"],
    &["app"],
    &["http"],
    &["graphql"],
    &["definitions"],
    &["transfer", "extract", "transform"],
    &["integration_table"],
    &["checkpoint"],
    &["data_store"],
    &["schedule", "webhook"],
    &["run"],
    &["revision"],
    &["auth"],
    &["catalog"],
    &["connector"],
    &["format"],
    &["script"],
    &["operator"],
    &["data"],
    &["error"],
    &["limits"],
];

fn list_rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return std::fs::read_dir(path).unwrap().flat_map(|entry| list_rust_files(&entry.unwrap().path())).collect();
    }
    if path.extension().is_some_and(|extension| extension == "rs") { vec![path.to_owned()] } else { Vec::new() }
}

fn find_layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("LAYERS lacks {module}"))
}

/// Returns the top-level modules that `source` names, outside comments and its unit tests.
fn list_used_modules(source: &str) -> Vec<String> {
    let lines: Vec<_> = source.lines().collect();
    let is_test_module =
        |pair: &[&str]| pair[0] == "#[cfg(test)]" && pair[1].starts_with("mod ") && pair[1].ends_with('{');
    let end = lines.windows(2).position(is_test_module).unwrap_or(lines.len());
    let mut modules = Vec::new();
    for line in lines[..end].iter().filter(|line| !line.trim_start().starts_with("//")) {
        for path in line.split("crate::").skip(1) {
            let names = path.strip_prefix('{').map_or(vec![path], |group| group.split(", ").collect());
            for name in names {
                modules.push(name.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect());
            }
        }
    }
    modules
}

#[test]
fn imports_point_to_lower_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for path in list_rust_files(&root) {
        let relative_path = path.strip_prefix(&root).unwrap().with_extension("");
        let module = relative_path.iter().next().unwrap().to_str().unwrap();
        if module == "lib" || module == "main" {
            continue;
        }
        for used in list_used_modules(&std::fs::read_to_string(&path).unwrap()) {
            if used != module && find_layer(&used) <= find_layer(module) {
                violations.push(format!("{} uses {used}", relative_path.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
