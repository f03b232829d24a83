//! The environment variables that the controller sets in the pod.

use pg_api::cluster::Setup;
use pg_api::cluster::names::SETUP_VARIABLE;

use crate::error::Result;

pub fn required(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| format!("{name} is not set").into())
}

pub fn setup() -> Result<Setup> {
    let json = required(SETUP_VARIABLE)?;
    Ok(serde_json::from_str(&json)?)
}
