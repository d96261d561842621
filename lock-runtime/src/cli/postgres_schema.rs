//! `lockctl postgres-schema`

use serde_json::json;

use super::exit::{Exit, Failure};
use super::output::{self, Format};
use crate::postgres::SCHEMA;

pub fn print(format: Format) -> Result<Exit, Failure> {
    match format {
        Format::Text => output::print(SCHEMA)?,
        Format::Json => output::print_json(&json!({ "sql": SCHEMA }))?,
    }
    Ok(Exit::Done)
}
