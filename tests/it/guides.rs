//! Follows each task guide in `docs/guides` on an empty server and empty databases.
//!
//! `sh` blocks run in bash, and `graphql` blocks through the API. A `text` block holds lines that the `sh` block before
//! it must print.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Runs `script` in a directory in which `ferryline-data` is the server's data directory, and returns its output.
fn run_shell(server: &Server, production: Option<&Server>, working_directory: &Path, script: &str) -> String {
    let binary_directory = server.builder.binary.parent().unwrap();
    let python = servers::get_required_env("TEST_PYTHON");
    let python_directory = Path::new(&python).parent().unwrap();
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(working_directory)
        .env(
            "PATH",
            format!("{}:{}:{}", binary_directory.display(), python_directory.display(), std::env::var("PATH").unwrap()),
        )
        .env("FERRYLINE_URL", &server.url)
        .env("FERRYLINE_TOKEN", &server.token)
        .envs(production.iter().flat_map(|other| [("PRODUCTION_URL", &other.url), ("PRODUCTION_TOKEN", &other.token)]))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn follow_guide(path: &Path) {
    let mut guide = std::fs::read_to_string(path).unwrap().replace("8001", &servers::find_free_port().to_string());
    for database in ["shop", "warehouse", "staging", "production"] {
        let url = format!("postgres://app@localhost:5432/{database}");
        if guide.contains(&url) {
            guide = guide.replace(&url, &servers::create_postgres_database().await);
        }
    }
    let production = if guide.contains("$PRODUCTION_URL") { Some(Server::start(Catalog::Sqlite).await) } else { None };
    let server = Server::start(Catalog::Sqlite).await;
    let working_directory = tempfile::TempDir::new().unwrap();
    std::os::unix::fs::symlink(server.data_dir(), working_directory.path().join("ferryline-data")).unwrap();

    let mut last_output = String::new();
    for block in guide.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => last_output = run_shell(&server, production.as_ref(), working_directory.path(), script),
            ("text", expected) => {
                for line in expected.lines() {
                    assert!(last_output.contains(line), "{}: no {line:?} in\n{last_output}", path.display());
                }
            }
            ("graphql", operation) => {
                let response = server.subscribe_over_sse(operation, json!({})).await.next_response().await.unwrap();
                assert!(response["errors"].is_null(), "{}:\n{operation}\n{response:#}", path.display());
                assert!(!response.to_string().contains(r#""problems":[{"#), "{}: {response:#}", path.display());
            }
            (language, _) => panic!("{}: a block of {language:?} cannot be run", path.display()),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn every_guide_can_be_followed() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/guides");
    let paths: Vec<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        follow_guide(&path).await;
    }
}
