//! The two promises to the users of a release: a program that was written against it keeps
//! working, and what it stored opens in every later release. See `tests/promises/record`.

mod commands;
mod exports;
mod installed;
mod json;
mod resources;
mod snapshot;
mod stored;
mod upgrade;
