//! Converts values between types. A value arrives exactly, or is rejected with the reason. `Rounding` defines the
//! exceptions.
//!
//! `Value::convert` knows only the two `DataType`s. `Converter` wraps it for two columns, and adds the rules of their
//! subtypes and text options.

mod accounting;
mod array;
mod bits;
mod converter;
mod duration;
mod error;
mod null_values;
mod number;
mod text;
mod value;

pub use accounting::CurrencyDetector;
pub use converter::Converter;
pub use error::ConversionError;
pub use null_values::NullValues;
pub use number::Rounding;
pub use text::{DateOrder, TextParseOptions};
