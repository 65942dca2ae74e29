//! Single values that all nodes share.

use diesel::prelude::*;

use super::{Conn, Tx, query};
use crate::error::Result;

use crate::catalog::schema::settings;

pub async fn get(conn: &mut Conn, name: &str) -> Result<Option<String>> {
    Ok(query!(conn, settings::table.find(name).select(settings::value) => get_result).optional()?)
}

pub async fn set(tx: &mut Tx, name: &str, value: &str) -> Result<()> {
    let insert = diesel::insert_into(settings::table).values((settings::name.eq(name), settings::value.eq(value)));
    query!(tx, insert.on_conflict(settings::name).do_update().set(settings::value.eq(value)) => execute)?;
    Ok(())
}
