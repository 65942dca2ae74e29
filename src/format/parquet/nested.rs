//! Decodes values of any type. Lists, structs and maps become JSON.

use std::collections::HashSet;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::DataType as ArrowType;

use super::annotation::Annotation;
use super::values::{decode_primitive, format_with_nanos, get_extra_nanos};
use crate::data::Value;

pub fn decode_value<'a>(array: &'a dyn Array, row_index: usize, annotation: &Annotation) -> Value<'a> {
    let decoded = match annotation {
        _ if array.is_null(row_index) => return Value::Null,
        Annotation::Nested(_) => decode_nested(array, row_index, annotation),
        _ => decode_primitive(array, row_index, annotation),
    };
    decoded.unwrap_or(Value::Invalid("not valid for its Parquet type".into()))
}

/// Returns None if a value in it is invalid, or a map repeats a key.
fn write_json(array: &dyn Array, row_index: usize, annotation: &Annotation, out: &mut Vec<u8>) -> Option<()> {
    let write_key = |name: &str, out: &mut Vec<u8>| {
        Value::text(name).write_json(out);
        out.push(b':');
    };
    match array.data_type() {
        _ if array.is_null(row_index) => out.extend_from_slice(b"null"),
        ArrowType::List(_) => {
            let items = array.as_list::<i32>().value(row_index);
            let annotation = annotation.get_child(0)?;
            write_sequence(*b"[]", items.len(), out, |index, out| write_json(&items, index, annotation, out))?;
        }
        ArrowType::Struct(fields) => write_sequence(*b"{}", fields.len(), out, |index, out| {
            write_key(fields[index].name(), out);
            write_json(array.as_struct().column(index), row_index, annotation.get_child(index)?, out)
        })?,
        ArrowType::Map(..) => {
            let entries = array.as_map().value(row_index);
            let annotation = annotation.get_child(0)?;
            let mut keys = HashSet::new();
            write_sequence(*b"{}", entries.len(), out, |index, out| {
                let key = decode_exactly(entries.column(0), index, annotation.get_child(0)?)?.to_string();
                write_key(&key, out);
                keys.insert(key).then_some(())?;
                write_json(entries.column(1), index, annotation.get_child(1)?, out)
            })?;
        }
        _ => decode_exactly(array, row_index, annotation)?.write_json(out),
    }
    Some(())
}

/// Times are strings in JSON, so they keep their nanoseconds.
fn decode_exactly<'a>(array: &'a dyn Array, row_index: usize, annotation: &Annotation) -> Option<Value<'a>> {
    if let Annotation::Nested(_) = annotation {
        return decode_nested(array, row_index, annotation);
    }
    let value = decode_primitive(array, row_index, annotation)?;
    Some(match get_extra_nanos(array, row_index) {
        0 => value,
        nanos => Value::text(format_with_nanos(&value, nanos)),
    })
}

fn decode_nested(array: &dyn Array, row_index: usize, annotation: &Annotation) -> Option<Value<'static>> {
    let mut json = Vec::new();
    write_json(array, row_index, annotation, &mut json)?;
    Some(Value::Json(String::from_utf8(json).ok()?.into()))
}

fn write_sequence(
    [open, close]: [u8; 2],
    count: usize,
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(usize, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.push(open);
    for index in 0..count {
        if index > 0 {
            out.push(b',');
        }
        write_item(index, out)?;
    }
    out.push(close);
    Some(())
}
