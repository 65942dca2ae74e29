//! Parses JSON text into JavaScript values. The engine's own parser rounds long numbers, cannot create read-only
//! objects, and interns every key again for each document.

use std::borrow::Cow;
use std::cell::RefMut;

use rquickjs::object::Property;
use rquickjs::{Array, Atom, Object, Value as JsValue};

use super::numbers::parse_json_number;
use super::sandbox::{Sandbox, ScriptError};

const MAX_CACHED_KEYS: usize = 512;
const MAX_CACHED_KEY_BYTES: usize = 128;
/// Far above the limit for records, since JSON may come from any database, and well within the stack.
const MAX_DEPTH: usize = 1_000;

pub(super) fn parse_json<'js>(sandbox: &Sandbox<'js>, text: &str) -> Result<JsValue<'js>, ScriptError> {
    Parser::new(sandbox, text, false).parse_value(0)
}

/// As `parse_json`, but all objects and arrays are read-only.
pub(super) fn parse_frozen_json<'js>(sandbox: &Sandbox<'js>, text: &str) -> Result<JsValue<'js>, ScriptError> {
    // Defining properties as read-only is faster than freezing them afterwards, but fails on a duplicate key.
    let frozen = Parser::new(sandbox, text, true).parse_value(0);
    frozen.or_else(|_| {
        sandbox.context.catch();
        Ok(sandbox.helpers.freeze_deeply.call((parse_json(sandbox, text)?,))?)
    })
}

/// Parses the members of the JSON object `text` for which `select_key` returns a key, and sets them in `object`.
pub(super) fn parse_frozen_members<'js>(
    sandbox: &Sandbox<'js>,
    text: &str,
    object: &Object<'js>,
    mut select_key: impl FnMut(&str) -> Result<Option<Atom<'js>>, ScriptError>,
) -> Result<(), ScriptError> {
    let mut parser = Parser::new(sandbox, text, true);
    if parser.peek_token()? != b'{' {
        return Err(build_syntax_error());
    }
    parser.offset += 1;
    while parser.peek_token()? != b'}' {
        match select_key(&parser.parse_string()?)? {
            Some(key) => object.set(key, parser.parse_value(1)?)?,
            None => parser.skip_value()?,
        }
    }
    Ok(())
}

fn build_syntax_error() -> ScriptError {
    ScriptError::Rejected(format!("A JSON value is malformed, or nested deeper than {MAX_DEPTH} levels."))
}

/// The text was validated when it was stored. On invalid JSON the parser only guarantees to terminate.
struct Parser<'a, 'js> {
    sandbox: &'a Sandbox<'js>,
    key_cache: RefMut<'a, Vec<(String, Atom<'js>)>>,
    parsed_key_count: usize,
    text: &'a str,
    offset: usize,
    is_frozen: bool,
}

impl<'a, 'js> Parser<'a, 'js> {
    fn new(sandbox: &'a Sandbox<'js>, text: &'a str, is_frozen: bool) -> Self {
        let key_cache = sandbox.json_key_cache.borrow_mut();
        Self { sandbox, key_cache, parsed_key_count: 0, text, offset: 0, is_frozen }
    }

    /// Skips whitespace and separators. Returns the first byte of the next key, value or closing bracket.
    fn peek_token(&mut self) -> Result<u8, ScriptError> {
        loop {
            match self.text.as_bytes().get(self.offset).ok_or_else(build_syntax_error)? {
                b' ' | b'\t' | b'\n' | b'\r' | b',' | b':' => self.offset += 1,
                byte => return Ok(*byte),
            }
        }
    }

    fn parse_value(&mut self, depth: usize) -> Result<JsValue<'js>, ScriptError> {
        let context = self.sandbox.context.clone();
        let (value, unconsumed_bytes) = match self.peek_token()? {
            _ if depth > MAX_DEPTH => return Err(build_syntax_error()),
            b'{' => (self.parse_object(depth)?, "}".len()),
            b'[' => (self.parse_array(depth)?, "]".len()),
            b'"' => (rquickjs::String::from_str(context, &self.parse_string()?)?.into_value(), 0),
            b't' => (JsValue::new_bool(context, true), "true".len()),
            b'f' => (JsValue::new_bool(context, false), "false".len()),
            b'n' => (JsValue::new_null(context), "null".len()),
            _ => {
                let rest = self.text.get(self.offset..).ok_or_else(build_syntax_error)?;
                let is_numeric = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                let length = rest.bytes().take_while(is_numeric).count();
                (parse_json_number(self.sandbox, &rest[..length]).ok_or_else(build_syntax_error)??, length)
            }
        };
        self.offset += unconsumed_bytes;
        Ok(value)
    }

    fn parse_object(&mut self, depth: usize) -> Result<JsValue<'js>, ScriptError> {
        let object = Object::new(self.sandbox.context.clone())?;
        self.offset += 1;
        while self.peek_token()? != b'}' {
            let key = self.parse_key()?;
            let property = Property::from(self.parse_value(depth + 1)?).enumerable();
            object.prop(key, if self.is_frozen { property } else { property.writable().configurable() })?;
        }
        if self.is_frozen {
            return Ok(self.sandbox.helpers.prevent_extensions.call((object,))?);
        }
        Ok(object.into_value())
    }

    fn parse_array(&mut self, depth: usize) -> Result<JsValue<'js>, ScriptError> {
        let array = Array::new(self.sandbox.context.clone())?;
        self.offset += 1;
        let mut length = 0;
        while self.peek_token()? != b']' {
            array.set(length, self.parse_value(depth + 1)?)?;
            length += 1;
        }
        if self.is_frozen {
            return Ok(self.sandbox.helpers.freeze.call((array,))?);
        }
        Ok(array.into_value())
    }

    /// Consumes one member value without building it. It fails where `parse_value` would.
    fn skip_value(&mut self) -> Result<(), ScriptError> {
        let mut depth = 0;
        loop {
            match self.peek_token()? {
                b'"' => drop(self.parse_string()?),
                b'{' | b'[' if depth + 1 < MAX_DEPTH => {
                    depth += 1;
                    self.offset += 1;
                }
                b'}' | b']' if depth > 0 => {
                    depth -= 1;
                    self.offset += 1;
                }
                b'{' | b'[' | b'}' | b']' => return Err(build_syntax_error()),
                _ => {
                    let rest = &self.text.as_bytes()[self.offset..];
                    let is_end = |byte: &u8| matches!(byte, b',' | b'}' | b']');
                    self.offset += rest.iter().position(is_end).ok_or_else(build_syntax_error)?;
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn parse_key(&mut self) -> Result<Atom<'js>, ScriptError> {
        let name = self.parse_string()?;
        let cache_index = self.parsed_key_count;
        self.parsed_key_count += 1;
        let cache = &mut *self.key_cache;
        if let Some((cached_name, atom)) = cache.get(cache_index)
            && *cached_name == name
        {
            return Ok(atom.clone());
        }
        let atom = Atom::from_str(self.sandbox.context.clone(), &name)?;
        if name.len() <= MAX_CACHED_KEY_BYTES {
            if let Some((cached_name, cached_atom)) = cache.get_mut(cache_index) {
                name.as_ref().clone_into(cached_name);
                *cached_atom = atom.clone();
            } else if cache_index < MAX_CACHED_KEYS {
                cache.push((name.into_owned(), atom.clone()));
            }
        }
        Ok(atom)
    }

    #[inline(always)]
    fn parse_string(&mut self) -> Result<Cow<'a, str>, ScriptError> {
        let text = self.text;
        let start = self.offset;
        let mut end = start + 1;
        let mut has_escapes = false;
        loop {
            let rest = text.as_bytes().get(end..).ok_or_else(build_syntax_error)?;
            end += memchr::memchr2(b'"', b'\\', rest).ok_or_else(build_syntax_error)?;
            if text.as_bytes()[end] == b'"' {
                break;
            }
            end += 2;
            has_escapes = true;
        }
        self.offset = end + 1;
        if has_escapes {
            let unescaped = text.get(start..=end).and_then(|quoted| serde_json::from_str(quoted).ok());
            return unescaped.map(Cow::Owned).ok_or_else(build_syntax_error);
        }
        text.get(start + 1..end).map(Cow::Borrowed).ok_or_else(build_syntax_error)
    }
}
