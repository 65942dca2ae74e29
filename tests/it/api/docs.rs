//! Checks the manual: its GraphQL examples, and its links.

use std::path::{Path, PathBuf};

use crate::faults::wait_until_idle;
use crate::support::*;

const PROJECT_ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns the Markdown files in `directory`, which is relative to the project root.
fn list_pages(directory: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(Path::new(PROJECT_ROOT).join(directory)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Runs the GraphQL examples of `page` in order against a new demo server, and returns their number.
async fn run_examples(page: &Path) -> usize {
    let text = std::fs::read_to_string(page).unwrap();
    let examples: Vec<_> = text.split("```graphql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    if examples.is_empty() {
        return 0;
    }
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--demo"]).start().await;
    for example in &examples {
        let mut responses = server.subscribe_over_sse(example, json!({})).await;
        if example.contains("runUpdates") {
            for field in [r#"runTransfer(code: "CUSTOMERS""#, r#"runExtract(name: "orders-by-country""#] {
                server.execute(&format!("mutation {{ {field}, dryRun: true) {{ id }} }}"), json!({})).await;
            }
        }
        let response = responses.next_response().await.unwrap();
        assert!(response["errors"].is_null(), "{}:\n{example}\n{response:#}", page.display());
        wait_until_idle(&server).await;
    }
    let failed = server.execute("{ runs(status: FAILED) { nodes { subject error } } }", json!({})).await;
    assert_eq!(failed["nodes"], json!([]), "{}", page.display());
    examples.len()
}

/// The guides need databases of their own, so `crate::guides` runs them.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_example_succeeds() {
    let mut example_count = 0;
    // Sequential, since installing the demo takes several seconds of CPU time.
    for page in list_pages("docs").into_iter().chain([Path::new(PROJECT_ROOT).join("README.md")]) {
        example_count += run_examples(&page).await;
    }
    assert!(example_count >= 10, "only {example_count} examples were found");
}

/// Returns the text of `page` outside its code blocks.
fn read_prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Returns the anchors that GitHub generates for the headings of `page`.
fn list_anchors(page: &Path) -> Vec<String> {
    let to_anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|character| character.is_alphanumeric() || matches!(character, '-' | '_')).collect()
    };
    read_prose(page).lines().filter(|line| line.starts_with('#')).map(to_anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken_links = Vec::new();
    for page in [".", "docs", "docs/guides"].into_iter().flat_map(list_pages) {
        let text = read_prose(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            let resolves =
                target.exists() && (anchor.is_empty() || list_anchors(&target).iter().any(|name| name == anchor));
            if !resolves {
                broken_links.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken_links.is_empty(), "{broken_links:#?}");
}
