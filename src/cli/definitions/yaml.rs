//! Parses YAML into nodes, with its aliases and merge keys resolved.

use foldhash::{HashMap, HashSet};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::node::{Content, Node, SyntaxError};
use crate::limits::{MAX_DOCUMENT_FILE_BYTES, MAX_QUERY_NESTING};

const MERGE_KEY: &str = "<<";

/// Returns a node for each document in `text`.
pub(super) fn parse_yaml(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let mut parser = YamlParser { events: Parser::new_from_str(text), anchors: HashMap::default(), copied_bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match parser.read_event()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::DocumentStart(_), _) => documents.extend(parser.read_node(0)?),
            _ => {}
        }
    }
}

struct YamlParser<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// The memory of all copies for anchors and aliases, which can grow exponentially with the text.
    copied_bytes: usize,
}

impl<'a> YamlParser<'a> {
    /// Returns the next event and its line.
    fn read_event(&mut self) -> Result<(Event<'a>, usize), SyntaxError> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => {
                let message = format!("The YAML is invalid at column {}: {}.", error.marker().col() + 1, error.info());
                Err(SyntaxError { line: error.marker().line(), message })
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// Returns None at the end of a list or a map.
    fn read_node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        let (event, line) = self.read_event()?;
        let to_error = |message: String| SyntaxError { line, message };
        check_depth(depth).map_err(to_error)?;
        let (content, anchor_id) = match event {
            Event::Scalar(text, style, anchor_id, tag) => {
                let is_text = has_text_tag(tag.as_deref()).map_err(to_error)? || style != ScalarStyle::Plain;
                (if is_text { Content::Text(text.into()) } else { Content::Plain(text.into()) }, anchor_id)
            }
            Event::SequenceStart(anchor_id, tag) => {
                has_text_tag(tag.as_deref()).map_err(to_error)?;
                let mut items = Vec::new();
                while let Some(item) = self.read_node(depth + 1)? {
                    items.push(item);
                }
                (Content::List(items), anchor_id)
            }
            Event::MappingStart(anchor_id, tag) => {
                has_text_tag(tag.as_deref()).map_err(to_error)?;
                (Content::Map(self.read_fields(depth + 1)?), anchor_id)
            }
            Event::Alias(anchor_id) => {
                let Some(anchored) = self.anchors.get(&anchor_id) else {
                    return Err(to_error("An alias must not be inside the value of its own anchor.".into()));
                };
                count_copy(anchored, depth, &mut self.copied_bytes).map_err(to_error)?;
                (anchored.content.clone(), 0)
            }
            _ => return Ok(None),
        };
        let node = Node { line, content };
        if anchor_id != 0 {
            count_copy(&node, depth, &mut self.copied_bytes).map_err(to_error)?;
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(Some(node))
    }

    fn read_fields(&mut self, depth: usize) -> Result<Vec<(String, Node)>, SyntaxError> {
        let mut fields = Vec::new();
        let mut merged_fields = Vec::new();
        while let Some(Node { line, content: key }) = self.read_node(depth)? {
            let to_error = |message: &str| SyntaxError { line, message: message.into() };
            let value = self.read_node(depth)?.ok_or_else(|| to_error("A field has no value."))?;
            match key {
                Content::Plain(name) if name == MERGE_KEY => {
                    for source in value.as_items() {
                        let Content::Map(source_fields) = &source.content else {
                            return Err(to_error("The value of << must be a map, or a list of maps."));
                        };
                        merged_fields.extend(source_fields.iter().cloned());
                    }
                }
                Content::Plain(name) | Content::Text(name) => fields.push((name, Node { line, ..value })),
                _ => return Err(to_error("The name of a field must be text, not a list or a map.")),
            }
        }
        // A map's own fields take precedence, and then those of the earlier merged maps.
        if !merged_fields.is_empty() {
            let mut names: HashSet<_> = fields.iter().map(|(name, _)| name.clone()).collect();
            fields.extend(merged_fields.into_iter().filter(|(name, _)| names.insert(name.clone())));
        }
        Ok(fields)
    }
}

/// Fails for any other tag. Ignoring one such as `!secret` would store its argument as the value.
fn has_text_tag(tag: Option<&Tag>) -> Result<bool, String> {
    match tag {
        None => Ok(false),
        Some(tag) if tag.is_yaml_core_schema() && tag.suffix == "str" => Ok(true),
        Some(_) => Err("The only supported tag is !!str. Put quotes around text that starts with !.".into()),
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_QUERY_NESTING { Err(format!("Values may nest at most {MAX_QUERY_NESTING} deep.")) } else { Ok(()) }
}

/// Adds the memory of `node` to `copied_bytes`. Fails if a copy at `depth` would exceed a limit.
fn count_copy(node: &Node, depth: usize, copied_bytes: &mut usize) -> Result<(), String> {
    check_depth(depth)?;
    *copied_bytes += size_of::<Node>();
    match &node.content {
        Content::Plain(text) | Content::Text(text) => *copied_bytes += text.len(),
        Content::List(items) => {
            for item in items {
                count_copy(item, depth + 1, copied_bytes)?;
            }
        }
        Content::Map(fields) => {
            for (name, value) in fields {
                *copied_bytes += size_of::<String>() + name.len();
                count_copy(value, depth + 1, copied_bytes)?;
            }
        }
    }
    if *copied_bytes > MAX_DOCUMENT_FILE_BYTES {
        return Err(format!("The aliases of a file may expand to at most {MAX_DOCUMENT_FILE_BYTES} bytes."));
    }
    Ok(())
}
