//! Trying a connection or a store from a Job's pod, before a run needs it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use pg_api::condition::{CheckedContents, CheckedServer, Slot};
use pg_api::task::Done;
use pg_core::{Result, replaced};
use pg_engine::examine::{self, Examined};
use pg_repository::encryption::Recipients;
use pg_repository::{Catalog, probe};

use super::context::Context;
use super::login;
use super::status::MAX_OTHER_DATABASES;
use super::store::Store;

/// The result must fit in a pod's termination message, which has 4096 bytes.
const MAX_RESULT_BYTES: usize = 4000;

pub async fn connection(context: &Context) -> Result<Done> {
    let server = login::for_backup(context)?;
    let filter = &context.task.connection.complete_filter;
    let examined = examine::run(&server, filter).await?;

    let version = &examined.version;
    let standby = if examined.is_standby {
        ", a standby,"
    } else {
        ""
    };
    let address = server.address();
    let username = server.username()?;
    let database = &server.database;
    let filtered = if filter.is_empty() {
        ""
    } else {
        " that its complete filter takes"
    };
    let mut done = Done::from(format!(
        "PostgreSQL {version}{standby} at {address}; {username:?} can read every table of \
         database {database:?}{filtered}"
    ));
    for slot in &examined.logical_slots {
        done.slots.push(Slot {
            database: slot.database.clone(),
            name: slot.name.clone(),
        });
    }
    done.server = Some(Box::new(checked_server(database, examined)));
    Ok(cut_to_fit(done))
}

fn checked_server(database: &str, examined: Examined) -> CheckedServer {
    let mut server = CheckedServer {
        system_identifier: examined.system_identifier,
        database: database.into(),
        database_oid: examined.database_oid.into(),
        tables: examined.tables as i64,
        ..Default::default()
    };
    for other in examined.other_databases {
        if replaced::original_of(&other.name).is_some() {
            server.replaced_databases.push(other.name);
        } else if other.is_worth_naming() && server.other_databases.len() < MAX_OTHER_DATABASES {
            server.other_databases.push(other.name);
        }
    }
    server
}

pub async fn store(context: &Context) -> Result<Done> {
    let task = &context.task;
    let catalog = Store::open(context).await?.catalog;
    Recipients::parse(&task.store.encryption.recipients)?;
    let summary = probe::run(&catalog, &task.namespace, task.store.mode).await?;
    let mut done = Done::from(summary);
    // This may fail: keys that may list only some folders are still good for their backups.
    done.contents = newest_folders(&catalog, &task.namespace).await.ok();
    Ok(cut_to_fit(done))
}

/// A store that was pointed at a new service may work, and yet have none of the backups.
async fn newest_folders(catalog: &Catalog, namespace: &str) -> Result<CheckedContents> {
    let mut contents = CheckedContents {
        at: Time(Timestamp::now()),
        newest: Default::default(),
    };
    for connection in catalog.connections(namespace).await? {
        let folders = catalog.connection(namespace, &connection).list().await?;
        if let Some(newest) = folders.last() {
            let time = CheckedContents::time_in(newest.name());
            contents.newest.insert(connection, time.into());
        }
    }
    Ok(contents)
}

/// Shortens the result's lists until it fits, the least important list first.
fn cut_to_fit(mut done: Done) -> Done {
    let fits = |done: &Done| serde_json::json!(done).to_string().len() <= MAX_RESULT_BYTES;
    if !fits(&done) {
        // All of it goes, because a listing that was cut short would make backups look lost.
        done.contents = None;
    }
    while !fits(&done) {
        let Some(server) = &mut done.server else {
            break;
        };
        if !server.other_databases.is_empty() {
            server.other_databases.pop();
        } else if !server.replaced_databases.is_empty() {
            server.replaced_databases.pop();
        } else if !done.slots.is_empty() {
            done.slots.pop();
        } else {
            break;
        }
    }
    done
}
