//! A parsed file of definitions, before its scalars have types.

#[derive(Clone)]
pub(super) struct Node {
    /// Starts at 1. For the value of a field, the line of its name.
    pub line: usize,
    pub content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    /// A scalar without quotes. The field's type decides whether it is text, a number or a Boolean.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    /// A name may occur twice.
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Plain(text) if matches!(text.as_str(), "" | "~" | "null"))
    }

    /// As in GraphQL, a single value counts as a list of one item.
    pub fn as_items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the line of the field at `path`, such as `fieldMappings[2].source`, or else of its closest ancestor.
    pub fn find_line(&self, path: &str) -> usize {
        let mut node = self;
        for segment in path.split(['.', '[', ']']).filter(|segment| !segment.is_empty()) {
            let child = match (&node.content, segment.parse::<usize>()) {
                (_, Ok(index)) => node.as_items().get(index),
                (Content::Map(fields), _) => fields.iter().find(|(name, _)| name == segment).map(|(_, child)| child),
                _ => None,
            };
            let Some(child) = child else { break };
            node = child;
        }
        node.line
    }
}

/// Its message quotes nothing of the file, which may hold secrets.
pub(super) struct SyntaxError {
    pub line: usize,
    pub message: String,
}
