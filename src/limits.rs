//! Every limit that users can reach. `docs/operations.md` lists those that affect most users. Tuning constants are
//! beside the code that uses them.

use std::time::Duration;

// Connections

/// Open connections to one node.
pub const MAX_CONNECTIONS: usize = 10_000;
/// The request line and the headers together.
pub const MAX_HTTP_HEAD_BYTES: usize = 32 << 10;
/// For the head of the next request, and for each `RECEIVE_WINDOW_BYTES` of a GraphQL request.
pub const RECEIVE_TIMEOUT: Duration = Duration::from_secs(20);
/// A GraphQL request must deliver this much, or its end, within each `RECEIVE_TIMEOUT`.
pub const RECEIVE_WINDOW_BYTES: usize = 64 << 10;
/// How long a client may read nothing of a response.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for an authenticated WebSocket or event stream.
pub const STREAM_SEND_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How long an upload may send no data.
pub const UPLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// For `connection_init`.
pub const WEBSOCKET_INIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Any WebSocket message before the client is authenticated.
pub const MAX_WEBSOCKET_INIT_BYTES: usize = 16 << 10;
/// Concurrent operations on one WebSocket.
pub const MAX_WEBSOCKET_OPERATIONS: usize = 200;
/// How long `ferryline run` tries to reconnect: enough for a server to restart, or for another node to take over.
pub const CLI_RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

// GraphQL requests

/// An HTTP body or a WebSocket message.
pub const MAX_GRAPHQL_BODY_BYTES: usize = 16 << 20;
/// JSON values in the variables of a request, as `count_json_values` counts them.
pub const MAX_REQUEST_VALUES: usize = 500_000;
/// The text of variables and literals, counted once for each use.
pub const MAX_ARGUMENT_BYTES: usize = 32 << 20;
/// Names, values and opening brackets in a query's text.
pub const MAX_QUERY_TOKENS: usize = 100_000;
/// A query's text outside its strings.
pub const MAX_QUERY_SYNTAX_BYTES: usize = 1 << 20;
/// Nested brackets in a query's text: enough for a record literal inside a deep selection.
pub const MAX_QUERY_NESTING: usize = 128;
/// Levels of fields, with fragments expanded.
pub const MAX_QUERY_DEPTH: usize = 40;
/// Fields of one operation, with its fragments expanded.
pub const MAX_QUERY_FIELDS: usize = 10_000;
/// Fields of one operation that have an alias, or are selected again.
pub const MAX_QUERY_REPEATED_FIELDS: usize = 4_000;
/// The nesting of `fields`, `inputFields`, `interfaces` and `possibleTypes` in an introspection query.
pub const MAX_INTROSPECTION_LIST_DEPTH: usize = 2;
/// How long a large request or response waits until others have released their memory.
pub const MEMORY_WAIT_TIMEOUT: Duration = Duration::from_secs(60);

// GraphQL batches and persisted queries

/// The operations of one batched request.
pub const MAX_BATCH_OPERATIONS: usize = 50;
/// The body of a batched request.
pub const MAX_BATCH_BYTES: usize = 1 << 20;
/// Once the responses to a batch are larger, its remaining operations are rejected.
pub const MAX_BATCH_RESPONSE_BYTES: usize = 64 << 20;
/// A longer query is executed, but not stored as a persisted query.
pub const MAX_PERSISTED_QUERY_BYTES: usize = 64 << 10;
/// The persisted queries of one node together.
pub const MAX_PERSISTED_QUERY_CACHE_BYTES: usize = 8 << 20;

// GraphQL responses

/// The page size if `first` is omitted.
pub const DEFAULT_PAGE_SIZE: usize = 50;
/// The argument `first`.
pub const MAX_PAGE_SIZE: usize = 1_000;
/// The stored size of a page of records or data errors, or of a dry run's changes.
pub const MAX_PAGE_BYTES: usize = 64 << 20;
/// The argument `count` of `nextRuns`.
pub const MAX_NEXT_RUNS: usize = 1_000;
/// Objects in one response.
pub const MAX_RESPONSE_OBJECTS: usize = 500_000;
/// The estimated memory of one response while it is built.
pub const MAX_RESPONSE_MEMORY_BYTES: usize = 96 << 20;
/// The errors and the warnings in one response, and the problems in one error.
pub const MAX_LISTED_PROBLEMS: usize = 1_000;
/// A longer error message is truncated. A message may quote the request.
pub const MAX_ERROR_MESSAGE_BYTES: usize = 4 << 10;
/// The estimated memory of one subscription.
pub const MAX_SUBSCRIPTION_BYTES: usize = 512 << 10;
/// The estimated memory of all subscriptions on a node.
pub const MAX_SUBSCRIPTION_POOL_BYTES: usize = 96 << 20;

// The catalog and runs

/// The length of the key that encrypts secrets and signs download URLs.
pub const MIN_SECRET_KEY_CHARS: usize = 32;
/// For a catalog connection, a lock, or a statement that returns one row.
pub const CATALOG_TIMEOUT: Duration = Duration::from_secs(25);
/// For any other catalog statement.
pub const CATALOG_BULK_TIMEOUT: Duration = Duration::from_secs(300);
/// How long `stopRun` and a shutdown wait for a run to end.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a run is executed if its node keeps crashing.
pub const MAX_RUN_ATTEMPTS: i32 = 3;
/// `retry.maxAttempts`.
pub const MAX_RETRY_ATTEMPTS: i32 = 100;
/// `retry.delay`.
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The delay between retries doubles up to this.
pub const MAX_RETRY_BACKOFF: Duration = Duration::from_secs(60 * 60);
/// Entries in the log of one run.
pub const MAX_RUN_LOG_ENTRIES: usize = 200;
/// A longer message in the log of a run is truncated.
pub const MAX_RUN_LOG_MESSAGE_BYTES: usize = 1 << 10;
/// The runs that one level of a query loads for the lists of its transfers, extracts or group runs.
pub const MAX_NESTED_RUNS: usize = 100_000;

// Definitions

/// The name or code of a definition, and the id of a WebSocket operation.
pub const MAX_NAME_CHARS: usize = 200;
/// Levels of `anyOf`.
pub const MAX_FILTER_DEPTH: usize = 16;
/// The JSON nesting of a filter's value, a run's parameter and a data store's options.
pub const MAX_DEFINITION_VALUE_DEPTH: usize = 32;
/// Levels of a transfer tree.
pub const MAX_TRANSFER_DEPTH: usize = 16;
/// Transfers that one import or `apply` saves.
pub const MAX_TRANSFERS_PER_REQUEST: usize = 100_000;
/// JSON values in the transfers of one import or `apply`.
pub const MAX_IMPORT_VALUES: usize = 2_000_000;
/// Definitions that `apply` may prune without `allowMassDelete`, even if they are more than half of all.
pub const MAX_UNGUARDED_PRUNES: usize = 2;
/// One file that `ferryline apply` reads, and what the aliases in it expand to.
pub const MAX_DOCUMENT_FILE_BYTES: usize = 128 << 20;
/// Levels of subdirectories that `ferryline apply` reads.
pub const MAX_DOCUMENT_DIRECTORY_DEPTH: usize = 16;

// Transfers

/// Rejected rows that a run stores. The run counts all of them.
pub const MAX_STORED_DATA_ERRORS: u64 = 10_000;
/// Inserts that a dry run stores, and likewise updates and deletes.
pub const MAX_DRY_RUN_CHANGES: usize = 1_000;
/// Rows that a run may delete from a table regardless of `maxDeletePercent`.
pub const MAX_UNGUARDED_DELETES: u64 = 100;
/// Rows of one table that the destination may reject in a run. Finding each costs statements of its own.
pub const MAX_DESTINATION_REJECTIONS: usize = 10_000;
/// The same while the run reorders writes, where a row counts once for each failure.
pub const MAX_REORDER_REJECTIONS: usize = 50_000;
/// How often a run repeats its transaction, such as to find the rows that violate a deferred constraint.
pub const MAX_TRANSACTION_REPETITIONS: usize = 20;
/// The rows that a gather passes to one expression. A script needs several times their size.
pub const MAX_GATHERED_BYTES: usize = MAX_SCRIPT_MEMORY_BYTES / 4;
/// In a look-up table with more rows, a new or deleted entry makes an incremental transfer compare all rows.
pub const MAX_TRACKED_LOOKUP_ROWS: usize = 10_000;
/// The fields of a key in `saveLinks`. No supported database allows a longer primary key.
pub const MAX_LINK_KEY_FIELDS: usize = 2_000;

// Extracts

/// The files that one run of an extract writes.
pub const MAX_EXTRACT_FILES: usize = 100_000;
/// The lines of one D365 journal file.
pub const MAX_JOURNAL_LINES: usize = 4_000;
/// How long a run waits for D365 to import a file that the run has sent.
pub const D365_IMPORT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long the URL of an extract's file is valid.
pub const DOWNLOAD_URL_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The newest messages of each Kafka partition that an incremental extract reads to detect a restored catalog.
pub const MAX_RESTORE_CHECK_MESSAGES: i64 = 1_000;

// Integration tables

/// The size of one record.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
/// The JSON nesting of one record.
pub const MAX_RECORD_DEPTH: usize = 100;
/// Declared fields of an integration table. A PostgreSQL row must fit a page even when all its values are TOASTed.
pub const MAX_TABLE_FIELDS: usize = 300;
/// The name of a declared field. This is PostgreSQL's limit for an identifier.
pub const MAX_FIELD_NAME_BYTES: usize = 63;
/// The precision of a declared DECIMAL field.
pub const MAX_DECIMAL_PRECISION: i32 = 1_000;
/// Names of undeclared fields that an integration table tracks for filters.
pub const MAX_UNDECLARED_NAMES: usize = 1_000;
/// Integration tables that one inserted record may pass through, by steps that write other tables.
pub const MAX_TABLE_CHAIN_LENGTH: usize = 16;
/// Steps of one integration table.
pub const MAX_TRANSFORM_STEPS: usize = 100;
/// Mappings of one transform step.
pub const MAX_STEP_MAPPINGS: usize = 1_000;
/// The array index up to which a `recordPath` may extend an array. Writing an item creates all items before it.
pub const MAX_WRITTEN_ARRAY_INDEX: usize = 10_000;
/// The records that a test of selected records returns, before and after the steps together.
pub const MAX_TEST_RESULT_BYTES: usize = 64 << 20;
/// How long a write to an integration table waits for the table's write lock, its connection included.
pub const TABLE_LOCK_TIMEOUT: Duration = Duration::from_secs(25);
/// The same in a run, which may queue behind other runs while no client waits.
pub const RUN_LOCK_TIMEOUT: Duration = Duration::from_secs(900);

// Webhooks

/// Outgoing webhooks of one server.
pub const MAX_WEBHOOKS: usize = 100;
/// The names in `subjects` of one webhook.
pub const MAX_WEBHOOK_SUBJECTS: usize = 1_000;
/// The URL of a webhook.
pub const MAX_WEBHOOK_URL_BYTES: usize = 8 << 10;
/// For one request to a receiver, from connecting to the head of the response.
pub const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an event is sent again while its receiver does not accept it.
pub const WEBHOOK_RETRY_PERIOD: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a scheduled run that fails as the last one did causes no new event.
pub const WEBHOOK_REPEAT_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// The schema changes that one event lists. It counts all of them.
pub const MAX_EVENT_SCHEMA_CHANGES: usize = 100;
/// Ingest endpoints of one integration table.
pub const MAX_INGEST_ENDPOINTS: i64 = 100;
/// A request to an ingest endpoint: both its body as sent, and its records as JSON.
pub const MAX_INGEST_BODY_BYTES: u64 = 16 << 20;

// Scripts

/// For one script on one record or row.
pub const SCRIPT_TIMEOUT: Duration = Duration::from_secs(1);
/// The JavaScript heap of one script.
pub const MAX_SCRIPT_MEMORY_BYTES: usize = 64 << 20;
/// Log entries of one step on one record.
pub const MAX_STEP_LOG_ENTRIES: usize = 100;
/// The message of one log entry.
pub const MAX_LOG_ENTRY_CHARS: usize = 2_000;
/// Consecutive rows on which a script may time out before its run or test fails.
pub const MAX_CONSECUTIVE_TIMEOUTS: usize = 5;
/// The same for a write to an integration table, which keeps such records but holds the write lock meanwhile.
pub const MAX_CONSECUTIVE_INSERT_TIMEOUTS: usize = 20;

// Data stores

/// The option `maxConnections` of a data store.
pub const MAX_DATA_STORE_CONNECTIONS: u64 = 10_000;
/// The options `lockTimeoutSeconds` and `readTimeoutSeconds`. PostgreSQL's `lock_timeout` must be below 2^31 ms.
pub const MAX_DATA_STORE_TIMEOUT_SECONDS: f64 = 1_000_000.0;
/// Columns of a CSV or JSON file: as many as a spreadsheet has.
pub const MAX_FILE_COLUMNS: usize = 16_384;
/// Rows of a sheet, its header included. This is Excel's limit.
pub const MAX_SHEET_ROWS: usize = 1_048_576;
/// The XML of one row or one shared string of a workbook, and of each part that lists its sheets or styles.
pub const MAX_WORKBOOK_XML_BYTES: u64 = 32 << 20;
/// What compressed data may expand to regardless of `MAX_EXPANSION_RATIO`.
pub const MAX_UNGUARDED_EXPANSION_BYTES: u64 = 256 << 20;
/// The size of decompressed data, divided by its compressed size.
pub const MAX_EXPANSION_RATIO: u64 = 500;
/// The texts of the option `nullValues`, with one more byte for each.
pub const MAX_NULL_VALUES_BYTES: usize = 100;
/// Files that a directory or a pattern matches.
pub const MAX_TABLE_FILES: usize = 100_000;
/// Loaded files that `newFilesOnly` still recognizes after they have left the source.
pub const MAX_REMEMBERED_FILES: usize = 100_000;
/// Earlier contents of one file name that an append-only transfer with `newFilesOnly` still recognizes.
pub const MAX_REMEMBERED_FILE_VERSIONS: usize = 1_000;
/// How long a file must be unchanged before `newFilesOnly` loads it.
pub const FILE_SETTLE_TIME: Duration = Duration::from_secs(5);
/// A response of S3 or D365 that is held in memory: a page of a listing, a status or an error.
pub const MAX_HTTP_RESPONSE_BYTES: usize = 16 << 20;
/// One response of a Kafka broker.
pub const MAX_KAFKA_RESPONSE_BYTES: usize = 64 << 20;
/// How long one request to D365 or to an HTTP API is repeated.
pub const HTTP_RETRY_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How often one such request is sent while it is throttled.
pub const MAX_THROTTLED_ATTEMPTS: u32 = 20;
/// One page of an HTTP API.
pub const MAX_API_PAGE_BYTES: usize = 32 << 20;
/// The pages of one table of an HTTP API, or of one parent row's children.
pub const MAX_API_PAGES: u64 = 1_000_000;
/// Consecutive pages of an HTTP API that have a next page and no record.
pub const MAX_EMPTY_API_PAGES: u64 = 1_000;
/// Redirects of one request to an HTTP API.
pub const MAX_API_REDIRECTS: usize = 10;
/// The option `maxConnections` of an HTTP API.
pub const MAX_API_CONNECTIONS: usize = 32;
/// The distinct parent keys that fill the `{field}` placeholders of one path.
pub const MAX_API_PATH_KEYS: usize = 250_000;
/// The records of an HTTP API's table from which `problems` and `DataStore.tables` infer its columns.
pub const API_SAMPLE_RECORDS: u64 = 100;
/// `previewRows` returns no further row once it has this much.
pub const MAX_PREVIEW_BYTES: usize = 1 << 20;
/// For `testDataStore`, `previewRows`, and a sample of an HTTP API's table.
pub const STORE_PROBE_TIMEOUT: Duration = Duration::from_secs(30);
