//! JWT authentication, against a local issuer.

use std::sync::Arc;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;

use crate::support::*;

const VIEWER: &str = "{ viewer { subject scopes } }";

struct Key(&'static str, EcdsaKeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(id, EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    fn to_jwk(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    fn sign(&self, algorithm: &str, claim_overrides: Value) -> String {
        let mut claims = json!({
            "iss": "https://issuer.test", "aud": "ferryline", "sub": "app", "scope": "openid transfers_write",
            "exp": chrono::Utc::now().timestamp() + 600,
        });
        claims.as_object_mut().unwrap().extend(claim_overrides.as_object().unwrap().clone());
        let signed =
            [json!({ "alg": algorithm, "kid": self.0 }), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = self.1.sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

/// Returns a server that trusts an issuer whose key set is `key_set`.
async fn set_up_with_issuer(key_set: Arc<Mutex<Value>>) -> ServerBuilder {
    let issuer =
        axum::Router::new().route("/jwks", axum::routing::get(async move || axum::Json(key_set.lock().clone())));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let jwks_url = format!("http://{}/jwks", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, issuer).into_future());
    let flags = ["--jwt-issuer", "https://issuer.test", "--jwt-audience", "ferryline", "--jwks-url", &jwks_url];
    ServerBuilder::new(Catalog::Sqlite).await.args(flags)
}

#[tokio::test]
async fn jwt_scope_claim_names_the_claims_that_list_scopes() {
    let key = Key::new("key");
    let builder = set_up_with_issuer(Arc::new(Mutex::new(json!({ "keys": [key.to_jwk()] })))).await;
    let server =
        builder.args(["--jwt-scope-claim", "roles,realm_access.roles,https://app.test/permissions"]).start().await;
    for (claims, expected) in [
        (json!({ "roles": ["tables_read", "Other.Role"] }), json!(["tables_read"])),
        (json!({ "realm_access": { "roles": ["extracts_read"] } }), json!(["extracts_read"])),
        (json!({ "https://app.test/permissions": "admin" }), json!(["admin"])),
        (json!({ "scope": "admin" }), json!([])),
    ] {
        let viewer = Client::new(&server.url, &key.sign("ES256", claims)).execute(VIEWER, json!({})).await;
        assert_eq!(viewer["scopes"], expected);
    }
}

#[tokio::test]
async fn jwts_are_checked_against_the_issuers_keys_as_they_rotate() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let published = Arc::new(Mutex::new(json!({ "keys": [{ "kty": "unheard-of" }, old.to_jwk()] })));
    let server = set_up_with_issuer(published.clone()).await.start().await;
    let create_client = |token: String| Client::new(&server.url, &token);

    let viewer = create_client(old.sign("ES256", json!({}))).execute(VIEWER, json!({})).await;
    assert_eq!(viewer, json!({ "subject": "app", "scopes": ["transfers_write"] }));
    let listed = create_client(old.sign("ES256", json!({ "scope": null, "scp": ["tables_read"] })))
        .execute(VIEWER, json!({}))
        .await;
    assert_eq!(listed["scopes"], json!(["tables_read"]));
    server.execute(VIEWER, json!({})).await;

    let now = chrono::Utc::now().timestamp();
    for token in [
        old.sign("ES256", json!({ "iss": "https://other.test" })),
        old.sign("ES256", json!({ "aud": "other" })),
        old.sign("ES256", json!({ "aud": null })),
        old.sign("ES256", json!({ "exp": now - 1 })),
        old.sign("ES256", json!({ "nbf": now + 600 })),
        old.sign("HS256", json!({})),
        old.sign("none", json!({})),
        Key::new("old").sign("ES256", json!({})),
        new.sign("ES256", json!({})),
    ] {
        create_client(token).expect_error("UNAUTHENTICATED", VIEWER, json!({})).await;
    }

    *published.lock() = json!({ "keys": [new.to_jwk()] });
    create_client(new.sign("ES256", json!({}))).execute(VIEWER, json!({})).await;
    create_client(old.sign("ES256", json!({}))).expect_error("UNAUTHENTICATED", VIEWER, json!({})).await;
}
