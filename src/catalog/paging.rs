//! Applies a `PageRange` to a boxed Diesel query. These are macros, because the query's type differs for each backend.

/// Restricts, orders and limits `$query`, whose list is in ascending order of the column `$key`, or of a pair of
/// columns. `$range` is an owned `PageRange`. For a list in descending order, pass `range.reverse()`.
macro_rules! select_page {
    ($query:expr, ($major:expr, $minor:expr), $range:expr) => {{
        let range = $range;
        let mut page = $query;
        // The first comparison of each pair lets the database use an index range.
        if let Some((major, minor)) = &range.after {
            page = page.filter($major.ge(major.to_owned()).and($major.gt(major.to_owned()).or($minor.gt(*minor))));
        }
        if let Some((major, minor)) = &range.before {
            page = page.filter($major.le(major.to_owned()).and($major.lt(major.to_owned()).or($minor.lt(*minor))));
        }
        let page = if range.is_backward {
            page.order(($major.desc(), $minor.desc()))
        } else {
            page.order(($major.asc(), $minor.asc()))
        };
        page.limit(range.limit as i64)
    }};
    ($query:expr, $key:expr, $range:expr) => {{
        let range = $range;
        let mut page = $query;
        if let Some(key) = range.after {
            page = page.filter($key.gt(key));
        }
        if let Some(key) = range.before {
            page = page.filter($key.lt(key));
        }
        let page = if range.is_backward { page.order($key.desc()) } else { page.order($key.asc()) };
        page.limit(range.limit as i64)
    }};
}
pub(crate) use select_page;
