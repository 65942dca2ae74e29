//! A prefix in an S3 bucket. Whole files pass through local temporary files in both directions.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    ClientOptions, GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig,
};
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, spawn_blocking};
use url::Url;

use super::contract::{FileDownload, ListedFile, MoveOutcome, OpenFile, StagedFile, Storage, add_listed_file};
use super::s3_error::{ignore_not_found, map_client_error, map_read_error};
use super::s3_http::FilteringConnector;
use crate::connector::files::pattern::FilePattern;
use crate::connector::{Endpoint, FileVersion};
use crate::error::{Error, Problems, Result};
use crate::format::FileContents;

const MIN_PART_BYTES: u64 = 8 << 20;
/// S3's limit for one multipart upload.
const MAX_PART_COUNT: u64 = 10_000;
/// S3's limit for one CopyObject request.
const MAX_COPY_BYTES: u64 = 5 << 30;
const MAX_CONCURRENT_PARTS: usize = 3;
const DEFAULT_READ_TIMEOUT_SECONDS: u32 = 900;
const SECRET_NAMES: [&str; 3] = ["accessKeyId", "secretAccessKey", "sessionToken"];

/// Unknown fields are allowed, since they are the store's `FormatOptions`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    region: Option<String>,
    endpoint: Option<String>,
    allow_http: bool,
    use_ambient_credentials: bool,
    read_timeout_seconds: Option<NonZeroU32>,
}

pub struct S3Storage {
    client: AmazonS3,
    prefix: Path,
}

impl S3Storage {
    pub const OPTION_NAMES: [&str; 5] =
        ["region", "endpoint", "allowHttp", "useAmbientCredentials", "readTimeoutSeconds"];

    /// `location` is `bucket/prefix`.
    pub fn new(location: &str, endpoint: &Endpoint) -> Result<Self> {
        let options: Options = endpoint.parse_options()?;
        endpoint.check_secret_names(&SECRET_NAMES)?;
        let mut problems = Problems::default();
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let prefix = Path::parse(prefix).ok().filter(|_| is_valid_resource_name(bucket));
        if prefix.is_none() {
            problems.add("url", "url must have the form s3://bucket/prefix, without . or .. as a path segment.");
        }
        let builder = problems.collect_errors("secrets", create_builder(endpoint, &options))?.unwrap_or_default();
        let builder = configure_server(builder, &options, &mut problems);
        problems.into_result()?;
        // A large file may take any time, so only a silent server times out.
        let read_timeout_seconds = options.read_timeout_seconds.map_or(DEFAULT_READ_TIMEOUT_SECONDS, u32::from);
        let client_options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_secs(read_timeout_seconds.into()))
            .with_allow_http(options.allow_http);
        let client = builder
            .with_bucket_name(bucket)
            .with_client_options(client_options)
            .with_http_connector(FilteringConnector)
            .with_retry(RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(30), ..Default::default() })
            .with_disable_bulk_delete(true)
            .build();
        Ok(Self { client: client.map_err(map_client_error)?, prefix: prefix.unwrap_or_default() })
    }

    fn resolve_path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix))
            .map_err(|_| Error::invalid_input(format!("\"{name}\" is not a valid name for a file in S3.")))
    }

    async fn find_object(&self, name: &str) -> Result<Option<ObjectMeta>> {
        ignore_not_found(self.client.head(&self.resolve_path(name)?).await)
    }

    /// `object` is the file `from`.
    async fn copy_object(&self, object: &ObjectMeta, from: &str, to: &str) -> Result<()> {
        let to_path = self.resolve_path(to)?;
        if object.size <= MAX_COPY_BYTES {
            self.client.copy(&object.location, &to_path).await.map_err(map_client_error)?;
        } else if let Some(file) = self.open_for_scan(from).await? {
            upload_contents(&self.client, &to_path, &file.contents).await?;
        }
        Ok(())
    }

    /// Returns None unless `pattern` matches `object`.
    fn to_listed_file(&self, object: &ObjectMeta, pattern: &FilePattern) -> Option<ListedFile> {
        let name = object.location.as_ref().strip_prefix(self.prefix.as_ref())?.trim_start_matches('/');
        let version = get_version(object);
        pattern.matches(name).then(|| ListedFile { name: name.into(), changed_at: version.modified_at, version })
    }
}

/// For a bucket or a region, which become part of a URL.
fn is_valid_resource_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Sets the credentials. Without any, the client would query the machine's metadata service, which only the option
/// `useAmbientCredentials` permits.
fn create_builder(endpoint: &Endpoint, options: &Options) -> Result<AmazonS3Builder> {
    let is_valid_secret = |secret: &String| !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
    if let Some((name, _)) = endpoint.secrets.iter().find(|(_, secret)| !is_valid_secret(secret)) {
        let message = format!("The secret {name} is empty, or contains a space or a character that no key has.");
        return Err(Error::invalid_input(message));
    }
    match (SECRET_NAMES.map(|name| endpoint.get_secret(name)), options.use_ambient_credentials) {
        ([None, None, None], true) => Ok(AmazonS3Builder::from_env()),
        ([Some(key_id), Some(secret_key), session_token], false) => {
            let builder = AmazonS3Builder::new().with_access_key_id(key_id).with_secret_access_key(secret_key);
            Ok(match session_token {
                Some(session_token) => builder.with_token(session_token),
                None => builder,
            })
        }
        _ => Err(Error::invalid_input(
            "Give either the secrets accessKeyId and secretAccessKey, or the option useAmbientCredentials.",
        )),
    }
}

/// Applies the options `region` and `endpoint`.
fn configure_server(mut builder: AmazonS3Builder, options: &Options, problems: &mut Problems) -> AmazonS3Builder {
    if let Some(region) = &options.region {
        if !is_valid_resource_name(region) {
            problems.add("options.region", format!("region must be a name such as eu-central-1, not {region:?}."));
        }
        builder = builder.with_region(region);
    }
    match options.endpoint.as_deref().map(Url::parse) {
        None => {}
        Some(Ok(url)) if url.password().is_some() => {
            problems.add("options.endpoint", "endpoint must not contain a password.");
        }
        Some(Ok(url)) if url.scheme() == "https" || url.scheme() == "http" && options.allow_http => {
            builder = builder.with_endpoint(url);
        }
        Some(_) => {
            problems.add("options.endpoint", "endpoint must be an https URL, or http with the option allowHttp.")
        }
    }
    builder
}

#[async_trait]
impl Storage for S3Storage {
    async fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        let path = self.resolve_path(directory)?;
        let listing = self.client.list_with_delimiter(Some(&path)).await.map_err(map_client_error)?;
        Ok(listing.objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    async fn list_matching_files(&self, pattern: &FilePattern) -> Result<Vec<ListedFile>> {
        let path = self.resolve_path(pattern.base_directory().trim_end_matches('/'))?;
        let mut objects = if pattern.is_recursive() {
            self.client.list(Some(&path))
        } else {
            let listing = self.client.list_with_delimiter(Some(&path)).await.map_err(map_client_error)?;
            futures::stream::iter(listing.objects).map(Ok).boxed()
        };
        let mut files = Vec::new();
        while let Some(object) = objects.try_next().await.map_err(map_client_error)? {
            if let Some(file) = self.to_listed_file(&object, pattern) {
                add_listed_file(&mut files, file)?;
            }
        }
        Ok(files)
    }

    /// Each read is a range request.
    async fn open_for_sampling(&self, name: &str) -> Result<Option<OpenFile>> {
        let path = self.resolve_path(name)?;
        let Some(object) = ignore_not_found(self.client.head(&path).await)? else { return Ok(None) };
        let version = get_version(&object);
        let client = self.client.clone();
        let runtime = Handle::current();
        let name = name.to_owned();
        let contents = FileContents::new(version.size, move |buffer, offset| {
            let range = Some((offset..offset + buffer.len() as u64).into());
            let options = GetOptions { range, if_match: object.e_tag.clone(), ..GetOptions::default() };
            let result = runtime.block_on(async { client.get_opts(&path, options).await?.bytes().await });
            let bytes = result.map_err(|error| map_read_error(error, &name))?;
            (&bytes[..]).read_exact(buffer)
        });
        Ok(Some(OpenFile { contents, version }))
    }

    /// Downloads the object to a temporary file.
    async fn open_for_scan(&self, name: &str) -> Result<Option<OpenFile>> {
        let Some(object) = ignore_not_found(self.client.get(&self.resolve_path(name)?).await)? else { return Ok(None) };
        let version = get_version(&object.meta);
        let mut chunks = object.into_stream();
        let mut local_copy = tempfile::tempfile()?;
        // The client resumes an interrupted download only if the ETag is still the same.
        while let Some(chunk) = chunks.try_next().await.map_err(|error| map_read_error(error, name))? {
            // The page cache keeps this blocking call short.
            local_copy.write_all(&chunk)?;
        }
        Ok(Some(OpenFile { version, ..OpenFile::from_local_file(local_copy, name)? }))
    }

    async fn download_file(&self, name: &str) -> Result<Option<FileDownload>> {
        let Some(object) = ignore_not_found(self.client.get(&self.resolve_path(name)?).await)? else { return Ok(None) };
        let byte_count = object.meta.size;
        Ok(Some(FileDownload { byte_count, stream: object.into_stream().map_err(map_client_error).boxed() }))
    }

    fn stage_file(&self, name: &str) -> Result<Box<dyn StagedFile>> {
        let path = self.resolve_path(name)?;
        Ok(Box::new(StagedObject {
            client: self.client.clone(),
            path,
            name: name.to_owned(),
            file: tempfile::tempfile()?,
        }))
    }

    /// S3 has no rename, so the object is copied and then deleted.
    async fn rename_file(&self, from: &str, to: &str) -> Result<()> {
        let Some(object) = self.find_object(from).await? else { return Ok(()) };
        self.copy_object(&object, from, to).await?;
        self.delete_file(from).await
    }

    /// Not every server has conditional copies and deletes, so each condition is checked just before its request.
    async fn move_file(&self, from: &str, expected: Option<&ListedFile>, to: &str) -> Result<MoveOutcome> {
        let Some(object) = self.find_object(from).await? else { return Ok(MoveOutcome::SourceChanged) };
        let version = get_version(&object);
        if expected.is_some_and(|expected| !expected.has_version(&version)) {
            return Ok(MoveOutcome::SourceChanged);
        }
        if self.find_object(to).await?.is_some() {
            return Ok(MoveOutcome::TargetExists);
        }
        self.copy_object(&object, from, to).await?;
        self.delete_unchanged_file(from, &version).await
    }

    async fn delete_file(&self, name: &str) -> Result<()> {
        ignore_not_found(self.client.delete(&self.resolve_path(name)?).await).map(drop)
    }
}

/// Some servers quote an ETag in a header, but not in a listing.
fn get_version(object: &ObjectMeta) -> FileVersion {
    let tag = object.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned());
    FileVersion { size: object.size, modified_at: object.last_modified.into(), tag }
}

struct StagedObject {
    client: AmazonS3,
    path: Path,
    name: String,
    file: File,
}

#[async_trait]
impl StagedFile for StagedObject {
    fn as_file(&self) -> &File {
        &self.file
    }

    fn needs_sync(&self) -> bool {
        false
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { client, path, name, file } = *self;
        let contents = OpenFile::from_local_file(file, &name)?.contents;
        upload_contents(&client, &path, &contents).await
    }
}

async fn upload_contents(client: &AmazonS3, path: &Path, contents: &FileContents) -> Result<()> {
    let part_bytes = MIN_PART_BYTES.max(contents.byte_count().div_ceil(MAX_PART_COUNT));
    if contents.byte_count() > part_bytes {
        return upload_in_parts(client, path, contents, part_bytes).await;
    }
    let payload = read_part(contents, 0, part_bytes).await?;
    client.put(path, payload).await.map(drop).map_err(map_client_error)
}

async fn upload_in_parts(client: &AmazonS3, path: &Path, contents: &FileContents, part_bytes: u64) -> Result<()> {
    let mut abort_guard = AbortOnDrop(None);
    let upload = abort_guard.0.insert(client.put_multipart(path).await.map_err(map_client_error)?);
    let mut part_uploads = JoinSet::new();
    for offset in (0..contents.byte_count()).step_by(part_bytes as usize) {
        if part_uploads.len() == MAX_CONCURRENT_PARTS {
            part_uploads.join_next().await.transpose()?.transpose().map_err(map_client_error)?;
        }
        part_uploads.spawn(upload.put_part(read_part(contents, offset, part_bytes).await?));
    }
    while let Some(result) = part_uploads.join_next().await {
        result?.map_err(map_client_error)?;
    }
    upload.complete().await.map_err(map_client_error)?;
    abort_guard.0 = None;
    Ok(())
}

async fn read_part(contents: &FileContents, offset: u64, max_bytes: u64) -> Result<PutPayload> {
    let mut bytes = vec![0; max_bytes.min(contents.byte_count() - offset) as usize];
    let contents = contents.clone();
    Ok(spawn_blocking(move || contents.read_exact_at(&mut bytes, offset).map(|()| PutPayload::from(bytes))).await??)
}

/// S3 keeps, and bills, the parts of an upload that is neither completed nor aborted.
struct AbortOnDrop(Option<Box<dyn MultipartUpload>>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
