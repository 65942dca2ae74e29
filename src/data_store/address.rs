//! Splits the URL of a data store. URL parsers cannot be used, because they reject the host lists that PostgreSQL and
//! Kafka allow.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// The URL parameters and options that determine which server receives the secrets, or whose secrets they are.
const CREDENTIAL_SCOPE_SETTINGS: [&str; 10] =
    ["host", "hostaddr", "port", "socket", "user", "username", "endpoint", "tokenUrl", "tenantId", "clientId"];
/// The same within the option `auth` of an HTTP API.
const AUTH_SCOPE_SETTINGS: [&str; 4] = ["type", "username", "tokenUrl", "clientId"];
/// The URL parameters and options that determine where the data is.
const LOCATION_SETTINGS: [&str; 6] = ["host", "hostaddr", "port", "socket", "dbname", "endpoint"];

/// Whether the option `name` is part of a store's address, like its URL.
pub(crate) fn is_credential_scope_setting(name: &str) -> bool {
    CREDENTIAL_SCOPE_SETTINGS.contains(&name)
}

/// Returns `url` without its password, and the decoded password.
pub(super) fn split_password(url: &str) -> (String, Option<String>) {
    let Some((scheme, rest)) = split_remote_scheme(url) else { return (url.to_owned(), None) };
    let (address, query) = split_query(rest);
    let (address, mut password) = match address.rsplit_once('@') {
        Some((userinfo, hosts)) if let Some((user, password)) = userinfo.split_once(':') => {
            (format!("{user}@{hosts}"), Some(password))
        }
        _ => (address.to_owned(), None),
    };
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut other_parameters = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some((name, value)) if decode(name).eq_ignore_ascii_case("password") => password = Some(value),
            _ => other_parameters.push(parameter),
        }
    }
    let separator = if other_parameters.is_empty() { "" } else { "?" };
    (format!("{scheme}://{address}{separator}{}", other_parameters.join("&")), password.map(decode))
}

/// Returns whether a `?` precedes the first `@`. PostgreSQL's driver reads everything before that `@` as user and
/// password, so the URL may contain a password that `split_password` mistook for query parameters.
pub(super) fn has_ambiguous_userinfo(url: &str) -> bool {
    let userinfo = split_remote_scheme(url).and_then(|(_, rest)| rest.split_once('@'));
    userinfo.is_some_and(|(userinfo, _)| userinfo.contains('?'))
}

/// Returns the host and the user, from the URL and the options. Stored secrets are dropped when this changes, so that
/// an edit cannot send them to another server.
pub(super) fn get_credential_scope(url: &str, options: &Map<String, Value>) -> Vec<String> {
    let (address, query) = split_query(url);
    // The user name may contain a `/`, so the search for the path starts after it.
    let hosts_start = address.rfind('@').or(address.find("://").map(|index| index + 3)).unwrap_or(0);
    let path_start = address[hosts_start..].find('/').map_or(address.len(), |index| hosts_start + index);
    let mut scope = collect_settings(query, options, &CREDENTIAL_SCOPE_SETTINGS);
    if let Some(Value::Object(auth)) = options.get("auth") {
        scope.extend(collect_settings("", auth, &AUTH_SCOPE_SETTINGS));
    }
    scope.push(address[..path_start].to_owned());
    scope
}

/// Returns the host and the database or directory, from the URL and the options. It excludes the user and all other
/// options, since these do not change which rows the store holds.
pub(super) fn get_location(url: &str, options: &Map<String, Value>) -> String {
    let (address, query) = split_query(url);
    let after_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let after_userinfo = split_remote_scheme(address).and_then(|(_, rest)| rest.split_once('@')).map(|(_, rest)| rest);
    let mut parts = collect_settings(query, options, &LOCATION_SETTINGS);
    parts.push(after_userinfo.unwrap_or(after_scheme).to_owned());
    parts.join(" ")
}

/// Returns the scheme and the text after `://`. Returns None for a local path, which has no host or user.
fn split_remote_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| !matches!(*scheme, "file" | "sqlite"))
}

fn split_query(url: &str) -> (&str, &str) {
    url.split_once('?').unwrap_or((url, ""))
}

/// Returns the query parameters and options that are listed in `names`, as sorted `name=value` strings.
fn collect_settings(query: &str, options: &Map<String, Value>, names: &[&str]) -> Vec<String> {
    let mut settings = Vec::new();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if names.contains(&&*name) {
            settings.push(format!("{name}={value}"));
        }
    }
    for (name, value) in options {
        if names.contains(&name.as_str()) {
            settings.push(format!("{name}={value}"));
        }
    }
    settings.sort();
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_is_removed_from_userinfo_and_query() {
        let expected = ("postgres://me@a:1,b:2/db?sslmode=require".to_owned(), Some("p@ss".to_owned()));
        assert_eq!(split_password("postgres://me:p%40ss@a:1,b:2/db?sslmode=require"), expected);
        assert_eq!(split_password("postgres://me@a:1,b:2/db?password=p%40ss&sslmode=require"), expected);
        assert_eq!(split_password("file:///a:b@c"), ("file:///a:b@c".to_owned(), None));
    }

    #[test]
    fn credential_scope_depends_on_host_and_user_only() {
        let get_scope = |url| get_credential_scope(url, &Map::new());
        let scope = get_scope("postgres://me@a/db");
        assert_eq!(scope, get_scope("postgres://me@a/other?sslmode=require"));
        assert_ne!(scope, get_scope("postgres://you@a/db"));
        assert_ne!(scope, get_scope("postgres://me@a/db?host=b"));
    }

    /// Checkpoints store this text.
    #[test]
    fn location_keeps_its_stored_format() {
        let options = Map::from_iter([("endpoint".to_owned(), "e".into()), ("region".to_owned(), "r".into())]);
        let location = get_location("postgres://me@a:1/db?port=2&sslmode=require", &options);
        assert_eq!(location, "endpoint=\"e\" port=2 a:1/db");
        assert_eq!(get_location("sqlite:shop.db", &Map::new()), "sqlite:shop.db");
    }
}
