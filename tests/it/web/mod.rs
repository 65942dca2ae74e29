//! Runs the scripts of `web/tests` and `web/clients` against the real binary: the pages in Chromium, and the API with
//! npm's clients.

use std::path::Path;

use reqwest::Method;

use crate::support::*;

/// Runs `web/tests/{script}.test.js` against its own demo server.
async fn run_node_test(script: &str) {
    let server = ServerBuilder::new(Catalog::Sqlite).await.args(["--demo"]).start().await;
    let reader = server.create_client("reader", &["transfers_read"]);
    run_script(&server, "web", &format!("tests/{script}.test.js"), ("FERRYLINE_READER_TOKEN", &reader.token)).await;
}

/// Runs `web/clients/{client}.test.js`, which tests the program in `docs/{client}.md`, against its own empty server.
async fn run_client_test(client: &str) {
    let server = Server::start(Catalog::Sqlite).await;
    let colleague = server.create_client("colleague", &["extracts_write", "tables_read", "data_structure_read"]);
    let token_variable = ("FERRYLINE_COLLEAGUE_TOKEN", colleague.token.as_str());
    run_script(&server, "web/clients", &format!("{client}.test.js"), token_variable).await;
}

/// `token_variable` is the name and the value of an environment variable with a second token.
async fn run_script(server: &Server, package: &str, script: &str, token_variable: (&str, &str)) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(package);
    assert!(directory.join("node_modules").exists(), "run `npm ci` in {package}/ first");
    let output = tokio::process::Command::new("node")
        .args(["--test-reporter=spec", script])
        .current_dir(directory)
        .envs([("FERRYLINE_URL", server.url.as_str()), ("FERRYLINE_TOKEN", server.token.as_str()), token_variable])
        .output()
        .await
        .expect("node is on PATH");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}

macro_rules! node_tests {
    ($run_test:ident: $($name:ident => $script:literal,)+) => {$(
        #[tokio::test]
        #[ignore = "needs Node and Chromium"]
        async fn $name() {
            $run_test($script).await;
        }
    )+};
}

node_tests! {
    run_client_test:
    the_relay_program_works => "relay",
    the_apollo_program_works => "apollo",
    the_urql_program_works => "urql",
}

node_tests! {
    run_node_test:
    standard_clients_work => "clients",
    the_explorer_runs_its_examples => "explorer",
    the_console_signs_in_and_out => "session",
    the_console_runs_transfers => "transfers",
    the_console_tests_transform_steps => "workbench",
    the_console_runs_and_edits_extracts => "extracts",
}

/// Applies to builds with and without Node.
#[tokio::test]
async fn pages_forbid_inline_scripts_and_serve_their_assets() {
    let server = Server::start(Catalog::Sqlite).await;
    let get =
        async |path: &str| server.http.request(Method::GET, format!("{}{path}", server.url)).send().await.unwrap();
    for path in ["/", "/graphiql"] {
        let page = get(path).await;
        assert_eq!(page.status(), 200);
        let policy = page.headers()["content-security-policy"].to_str().unwrap().to_owned();
        let scripts = policy.split(';').find(|rule| rule.contains("script-src")).unwrap();
        assert!(policy.starts_with("default-src 'none'") && !scripts.contains("unsafe"), "{policy}");
        let html = page.text().await.unwrap();
        let assets: Vec<_> = html.split('"').filter(|part| part.starts_with("/assets/")).collect();
        assert!(!assets.is_empty(), "{html}");
        for asset in assets {
            assert_eq!(get(asset).await.status(), 200, "{asset}");
        }
    }
    assert_eq!(get("/assets/missing.js").await.status(), 404);
}
