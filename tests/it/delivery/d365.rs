use std::assert_matches;
use std::time::Duration;

use ferryline::connector::Endpoint;
use ferryline::connector::d365::{D365, EnqueueOutcome, ImportOutcome, Upload};
use ferryline::error::Error;
use serde_json::json;

use super::{D365Mock, Reply};
use crate::files::build_endpoint;

const ACTIVITY_ID: &str = "{6D31E09F-0249-459F-94F0-AAD9C2C47B64}";
const IMPORT_TIMEOUT: Duration = Duration::from_secs(60);

async fn enqueue_file(endpoint: &Endpoint) -> EnqueueOutcome {
    let (entity, company, body) = ("General journal", Some("A&B"), "VOUCHER\r\nV1\r\n".into());
    D365::new(endpoint)
        .unwrap()
        .enqueue(&Upload { activity_id: ACTIVITY_ID, entity, company, file_name: "Bücher-1.csv", body })
        .await
}

async fn import_file(replies: &[Reply], timeout: Duration) -> (D365Mock, ImportOutcome) {
    let server = D365Mock::start().await;
    server.set_replies(replies.iter().copied());
    let EnqueueOutcome::Accepted { message_id } = enqueue_file(&server.endpoint()).await else {
        panic!("it was not accepted")
    };
    let outcome = D365::new(&server.endpoint()).unwrap().wait_for_import(&message_id, timeout).await;
    (server, outcome)
}

#[tokio::test]
async fn a_file_is_imported_once_despite_throttling_and_an_expired_token() {
    let (server, outcome) = import_file(&[Reply::Throttle(1), Reply::ExpireToken], IMPORT_TIMEOUT).await;
    assert_matches!(outcome, ImportOutcome::Imported);
    let [file] = &server.get_imported_messages()[..] else { panic!("{:?}", server.get_imported_messages()) };
    assert_eq!(
        (&*file.activity_id, &*file.entity, file.company.as_deref()),
        (ACTIVITY_ID, "General journal", Some("A&B"))
    );
    assert_eq!((&*file.name, &*file.body), ("B%C3%BCcher-1.csv", "VOUCHER\r\nV1\r\n"));
    let attempts = server.get_attempt_times();
    assert_eq!(attempts.len(), 3);
    assert!(attempts[1] - attempts[0] >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_failed_import_comes_with_its_errors() {
    let (_, outcome) = import_file(&[Reply::Fail], IMPORT_TIMEOUT).await;
    assert_matches!(&outcome, ImportOutcome::Failed(errors) if errors.contains(D365Mock::ERROR));
}

#[tokio::test]
async fn a_partial_or_unfinished_import_is_unknown() {
    let (_, outcome) = import_file(&[Reply::ImportPartially], IMPORT_TIMEOUT).await;
    let ImportOutcome::Unknown(Error::BadRows { message, detail, .. }) = outcome else { panic!("{outcome:?}") };
    assert!(detail.unwrap().contains(D365Mock::ERROR) && !message.contains(D365Mock::ERROR));
    let (_, outcome) = import_file(&[Reply::Stall], Duration::from_millis(200)).await;
    assert_matches!(&outcome, ImportOutcome::Unknown(error) if error.to_string().contains("not finished"));
}

#[tokio::test]
async fn a_lost_response_is_unknown_and_never_retried() {
    for reply in [Reply::DropReply, Reply::TimeOut, Reply::Reject(500), Reply::Reject(302), Reply::Reject(200)] {
        let server = D365Mock::start().await;
        server.set_replies([reply]);
        assert_matches!(enqueue_file(&server.endpoint()).await, EnqueueOutcome::Unknown(_), "{reply:?}");
        assert_eq!(server.get_attempt_times().len(), 1);
    }
}

#[tokio::test]
async fn a_rejected_request_is_not_sent() {
    let server = D365Mock::start().await;
    for replies in [vec![Reply::Reject(400)], vec![Reply::Throttle(3600)], vec![Reply::ExpireToken; 2]] {
        server.set_replies(replies);
        assert_matches!(enqueue_file(&server.endpoint()).await, EnqueueOutcome::NotSent(_));
    }

    let mut wrong = server.endpoint();
    wrong.secrets.insert("clientSecret".into(), "not-the-secret".into());
    let EnqueueOutcome::NotSent(error) = enqueue_file(&wrong).await else { panic!() };
    assert!(error.to_string().contains("invalid_client") && !error.to_string().contains("not-the-secret"));
    assert!(server.get_received_messages().is_empty());
}

#[tokio::test]
async fn a_refused_connection_is_not_sent() {
    let (server, closed) = (D365Mock::start().await, super::reserve_closed_port());
    let down = Endpoint { url: format!("d365://{}", closed.local_addr().unwrap()), ..server.endpoint() };
    assert_matches!(enqueue_file(&down).await, EnqueueOutcome::NotSent(error) if error.to_string().contains("Cannot connect"));
}

#[test]
fn settings_are_checked_without_connecting() {
    let check = |url: &str, options| D365::new(&build_endpoint(url, options, &[("clientSecret", "s")])).map(drop);
    let get_error_message = |url: &str, options| check(url, options).unwrap_err().to_string();
    let (url, good) = ("d365://erp.invalid", json!({"tenantId": "t", "clientId": "c"}));
    check(url, good.clone()).unwrap();
    assert!(get_error_message("d365://erp.invalid/data", good).contains("d365://host"));
    let missing = get_error_message(url, json!({}));
    assert!(missing.contains("tenantId") && missing.contains("clientId"));
    assert!(get_error_message(url, json!({"tenantId": "t", "clientId": "c", "allowHttp": true})).contains("loopback"));
    assert!(get_error_message(url, json!({"clientId": "c", "tokenUrl": "http://login.invalid/"})).contains("HTTPS"));
}

#[tokio::test]
async fn outages_and_timeouts_are_unavailable() {
    let server = D365Mock::start().await;
    server.set_replies([Reply::Reject(503), Reply::Throttle(3600), Reply::Reject(400)]);
    assert_matches!(enqueue_file(&server.endpoint()).await, EnqueueOutcome::Unknown(Error::Unavailable(_)));
    assert_matches!(enqueue_file(&server.endpoint()).await, EnqueueOutcome::NotSent(Error::Unavailable(_)));
    assert_matches!(enqueue_file(&server.endpoint()).await, EnqueueOutcome::NotSent(Error::Failed(_)));

    let (closed, silent) = (super::reserve_closed_port(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut endpoint = Endpoint { url: format!("d365://{}", closed.local_addr().unwrap()), ..server.endpoint() };
    assert_matches!(enqueue_file(&endpoint).await, EnqueueOutcome::NotSent(Error::Unavailable(_)));
    endpoint.url = format!("d365://{}", silent.local_addr().unwrap());
    endpoint.options.insert("readTimeoutSeconds".into(), 2.into());
    let enqueued = enqueue_file(&endpoint).await;
    assert_matches!(enqueued, EnqueueOutcome::Unknown(Error::Unavailable(message)) if message.contains("readTimeoutSeconds"));
}

#[tokio::test]
async fn every_final_status_ends_the_polling() {
    for status in ["PostProcessingError", "PostProcessingFailed", "ProcessedWithErrors", "Canceled"] {
        let (_, outcome) = import_file(&[Reply::EndWith(status, "Failed")], IMPORT_TIMEOUT).await;
        assert_matches!(outcome, ImportOutcome::Failed(message) if message.contains(status));
        // Lines have been imported, so sending the file again would repeat them.
        let (_, outcome) = import_file(&[Reply::EndWith(status, "Succeeded")], IMPORT_TIMEOUT).await;
        assert_matches!(outcome, ImportOutcome::Unknown(Error::BadRows { message, .. }) if message.contains(status));
    }
    let (_, outcome) = import_file(&[Reply::EndWith("PreProcessingError", "NotRun")], IMPORT_TIMEOUT).await;
    assert_matches!(outcome, ImportOutcome::Failed(_));
}
