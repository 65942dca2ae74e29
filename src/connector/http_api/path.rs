//! The path of a table, with its `{field}` placeholders.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::data::Value;
use crate::error::{Error, Result};

/// All but the unreserved characters of RFC 3986, so that a value cannot add a segment or a parameter.
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct PathTemplate {
    /// As it was written.
    text: String,
    parts: Vec<Part>,
    /// The distinct names of the placeholders.
    fields: Vec<String>,
}

enum Part {
    Literal(String),
    /// An index into `PathTemplate::fields`.
    Field(usize),
}

impl PathTemplate {
    pub fn parse(text: &str) -> Result<Self> {
        let reject = |rule: &str| Error::invalid_field("path", format!("path {rule}, but is \"{text}\"."));
        if Url::parse(text).is_ok_and(|url| url.has_host()) {
            return Err(reject("must be relative to the data store's url"));
        }
        if text.contains('#') {
            return Err(reject("must have no fragment"));
        }
        let mut template = Self { text: text.to_owned(), parts: Vec::new(), fields: Vec::new() };
        let mut rest = text.trim_start_matches('/');
        while let Some((literal, after_brace)) = rest.split_once('{') {
            let placeholder = after_brace.split_once('}').filter(|(name, _)| !name.is_empty() && !name.contains('{'));
            let (name, after_name) = placeholder.ok_or_else(|| reject("must have a field name between { and }"))?;
            let index = template.fields.iter().position(|field| field == name).unwrap_or(template.fields.len());
            if index == template.fields.len() {
                template.fields.push(name.to_owned());
            }
            template.parts.extend([Part::Literal(literal.to_owned()), Part::Field(index)]);
            rest = after_name;
        }
        template.parts.push(Part::Literal(rest.to_owned()));
        Ok(template)
    }

    pub fn get_text(&self) -> &str {
        &self.text
    }

    pub fn get_fields(&self) -> &[String] {
        &self.fields
    }

    /// `values` has one item for each of `get_fields`.
    pub fn build_url(&self, base_url: &Url, values: &[Value<'_>]) -> Result<Url> {
        let mut path = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(literal) => path.push_str(literal),
                Part::Field(index) => {
                    let text = values[*index].to_string();
                    // No encoding keeps a URL parser from resolving these, and the request would go to another resource.
                    if matches!(text.as_str(), "" | "." | "..") && !path.contains('?') {
                        return Err(Error::failed(format!(
                            "A parent row has an empty text, \".\" or \"..\" for {{{}}}, which cannot be a segment of \
                             the path \"{}\". Exclude that row with sourceFilters.",
                            self.fields[*index], self.text
                        )));
                    }
                    path.extend(utf8_percent_encode(&text, ESCAPED_CHARACTERS));
                }
            }
        }
        let text = if path.is_empty() || path.starts_with('?') {
            format!("{base_url}{path}")
        } else {
            format!("{}/{path}", base_url.as_str().trim_end_matches('/'))
        };
        Url::parse(&text).map_err(|error| Error::failed(format!("The path \"{}\" is invalid: {error}.", self.text)))
    }
}

/// Returns `url` with the query parameter `name` set to `value`. Its other parameters keep their encoding.
pub fn set_query_parameter(url: &Url, name: &str, value: &str) -> Url {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(other, _)| other != name);
    let mut pairs: Vec<String> =
        url.query().unwrap_or_default().split('&').filter(is_other).map(String::from).collect();
    let encode = |text: &str| utf8_percent_encode(text, ESCAPED_CHARACTERS).to_string();
    pairs.push(format!("{}={}", encode(name), encode(value)));
    let mut url = url.clone();
    url.set_query(Some(&pairs.join("&")));
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_url(path: &str, value: &str) -> Result<String> {
        let base_url = Url::parse("https://api.test/v1").unwrap();
        Ok(PathTemplate::parse(path)?.build_url(&base_url, &[Value::text(value)])?.into())
    }

    #[test]
    fn a_value_cannot_change_the_structure_of_the_url() {
        let url = build_url("/a/{id}/b?c={id}", "../x?y=1&z#é").unwrap();
        let encoded = "..%2Fx%3Fy%3D1%26z%23%C3%A9";
        assert_eq!(url, format!("https://api.test/v1/a/{encoded}/b?c={encoded}"));
        assert_eq!(build_url("a?c={id}", "..").unwrap(), "https://api.test/v1/a?c=..");
        for (path, value) in [("a/{id}", ".."), ("a/{id}", ""), ("a/{id", "1"), ("https://other.test/a", "1")] {
            assert!(build_url(path, value).is_err(), "{path} {value}");
        }
    }

    #[test]
    fn a_query_parameter_replaces_one_of_the_same_name() {
        let url = Url::parse("https://api.test/a?fields=a,b&page=1").unwrap();
        assert_eq!(set_query_parameter(&url, "page", "a+b").query(), Some("fields=a,b&page=a%2Bb"));
    }
}
