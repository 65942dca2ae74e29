//! What the text formats share: character encodings, line numbers and limits.

mod input;
mod output;
mod validation;

pub use input::{READ_BYTES, TextInput, count_line_breaks, find_line_end};
pub use output::{encode_output, encode_text, get_byte_order_mark};
pub use validation::{MalformedLineCounter, check_column_count, check_record_size, line_error};
