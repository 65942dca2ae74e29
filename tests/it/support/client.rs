use std::sync::LazyLock;

use reqwest::{Method, RequestBuilder};

use super::{TEST_TIMEOUT, Value, json, wait_until};

pub const RUN_FIELDS: &str = "id kind subject status dryRun phase percentComplete error warnings attempt startedBy \
    counts { read inserted updated unchanged deleted rejected }";

/// Has no root certificates: loading the system's is slow, and no test needs them.
static TLS: LazyLock<rustls::ClientConfig> = LazyLock::new(|| {
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth()
});

/// Calls the API with one token.
#[derive(Clone)]
pub struct Client {
    /// Such as `http://127.0.0.1:41234`.
    pub url: String,
    pub token: String,
    pub http: reqwest::Client,
}

impl Client {
    pub fn new(url: &str, token: &str) -> Self {
        let http =
            reqwest::Client::builder().no_proxy().tls_backend_preconfigured(TLS.clone()).read_timeout(TEST_TIMEOUT);
        Self { url: url.into(), token: token.into(), http: http.build().unwrap() }
    }

    /// Returns a request with the bearer token.
    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Returns the complete GraphQL response, including its errors.
    pub async fn execute_raw(&self, query: &str, variables: Value) -> Value {
        let request =
            self.build_request(Method::POST, "/graphql").json(&json!({ "query": query, "variables": variables }));
        request.send().await.unwrap().json().await.unwrap()
    }

    /// Asserts that the response has no errors. Returns the value of the operation's first field.
    pub async fn execute(&self, query: &str, variables: Value) -> Value {
        let response = self.execute_raw(query, variables).await;
        assert!(response.get("errors").is_none(), "{query}\n{:#}", response["errors"]);
        response["data"].as_object().unwrap().values().next().unwrap().clone()
    }

    /// Asserts that the first error of the response has `code`, and returns that error.
    pub async fn expect_error(&self, code: &str, query: &str, variables: Value) -> Value {
        let response = self.execute_raw(query, variables).await;
        assert_eq!(response["errors"][0]["extensions"]["code"], code, "{query}\n{response:#}");
        response["errors"][0].clone()
    }

    pub async fn save_data_store(&self, input: Value) {
        self.execute(
            "mutation($input: DataStoreInput!) { saveDataStore(input: $input) { id } }",
            json!({ "input": input }),
        )
        .await;
    }

    /// Returns the current `RUN_FIELDS` of the run `id`.
    pub async fn get_run(&self, id: &Value) -> Value {
        self.execute(&format!("query($id: ID!) {{ run(id: $id) {{ {RUN_FIELDS} }} }}"), json!({ "id": id })).await
    }

    /// Waits until the run `id` has finished, and returns its `RUN_FIELDS`.
    pub async fn wait_for_run(&self, id: &Value) -> Value {
        let has_ended = |run: &Value| run["status"] != "QUEUED" && run["status"] != "RUNNING";
        wait_until("the run to end", async || Some(self.get_run(id).await).filter(has_ended)).await
    }

    /// Posts `body` to the upload route of `table`. Returns the HTTP status and the response body.
    pub async fn upload_records(
        &self,
        table: &str,
        content_type: &str,
        body: impl Into<reqwest::Body>,
    ) -> (u16, Value) {
        let request =
            self.build_request(Method::POST, &format!("/tables/{table}/records")).header("content-type", content_type);
        let response = request.body(body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// Returns the sum of the metric `name` over all its labels.
    pub async fn get_metric(&self, name: &str) -> f64 {
        // Without a token, since the metrics for `admin` take catalog statements.
        let text = self.http.get(format!("{}/metrics", self.url)).send().await.unwrap().text().await.unwrap();
        let lines =
            text.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', '{'])));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
