/// What a Parquet type specifies beyond its Arrow type.
pub enum Annotation {
    None,
    Enum,
    Json,
    Uuid,
    Int96,
    /// One for each child field of a list, map or struct.
    Nested(Vec<Annotation>),
}

impl Annotation {
    pub fn get_child(&self, index: usize) -> Option<&Self> {
        if let Self::Nested(children) = self { children.get(index) } else { None }
    }
}
