//! Conversions of arguments that many resolvers share.

use crate::data::Long;

pub(super) fn to_version(expected_version: Option<Long>) -> Option<i64> {
    expected_version.map(|version| version.0)
}
