//! Trying a connection or a store from where runs do, before a run needs it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use pg_api::condition::{CheckedContents, CheckedServer, Slot};
use pg_api::store::StoreMode;
use pg_api::task::{Done, Task};
use pg_api::{Failure, Reason, names, replaced};

use super::login;
use super::status::MAX_OTHER_DATABASES;
use super::sync::is_folder_name;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::encryption::Recipients;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::programs::Programs;
use crate::{Result, backup, inventory};

/// No connection can have this name, so no sync looks here.
const FOLDER: &str = "_check";
/// The result must fit in a pod's termination message, which has 4096 bytes.
const MAX_RESULT_BYTES: usize = 4000;
const SLOTS: &str = "SELECT database::text, slot_name::text FROM pg_replication_slots WHERE database IS NOT NULL ORDER BY 1, 2 LIMIT 16";

pub async fn connection(task: &Task) -> Result<Done> {
    let (server, action) = (login::for_backup(&task.connection)?, "look at the server");
    let filter = &task.connection.complete_filter;
    let session = Session::first(&server, &server.database).await?;
    Programs::find(session.major).await?;
    let (tables, _) = backup::readable_tables(&session, filter).await?;
    let facts = "SELECT split_part(current_setting('server_version'), ' ', 1), pg_is_in_recovery()";
    let facts = session.query_one(facts, &[]).await.doing(action)?;
    let summary = format!(
        "PostgreSQL {}{} at {}; {:?} can read every table of database {:?}{}",
        facts.get::<_, &str>(0),
        if facts.get(1) { ", a standby," } else { "" },
        server.address(),
        server.username()?,
        server.database,
        if filter.is_empty() {
            ""
        } else {
            " that its complete filter takes"
        },
    );
    let slots = session.query(SLOTS, &[]).await.doing(action)?;
    let slots = slots
        .iter()
        .map(|row| Slot {
            database: row.get(0),
            name: row.get(1),
        })
        .collect();
    let server = CheckedServer {
        tables: tables.len() as i64,
        ..look_at_server(&session, &server.database).await?
    };
    Ok(cut_to_fit(Done {
        slots,
        server: Some(Box::new(server)),
        ..summary.into()
    }))
}

async fn look_at_server(session: &Session, database: &str) -> Result<CheckedServer> {
    let mut server = CheckedServer {
        system_identifier: inventory::system_identifier(session).await,
        database: database.into(),
        ..Default::default()
    };
    // Behind a pooler, the name in the connection may be an alias.
    let own = "SELECT oid FROM pg_database WHERE datname = current_database()";
    let oid: u32 = session
        .query_one(own, &[])
        .await
        .doing("look at the database")?
        .get(0);
    server.database_oid = oid.into();
    for other in inventory::databases(session)
        .await?
        .into_iter()
        .filter(|other| other.oid != oid)
    {
        if replaced::original_of(&other.name).is_some() {
            server.replaced_databases.push(other.name);
        } else if other.is_worth_naming() && server.other_databases.len() < MAX_OTHER_DATABASES {
            server.other_databases.push(other.name);
        }
    }
    Ok(server)
}

/// Shortens its lists, the least important first.
fn cut_to_fit(mut done: Done) -> Done {
    while serde_json::json!(done).to_string().len() > MAX_RESULT_BYTES {
        // A listing that was cut short would make backups look lost.
        if done.contents.take().is_some() {
            continue;
        }
        let Some(server) = &mut done.server else {
            break;
        };
        let database = server
            .other_databases
            .pop()
            .or_else(|| server.replaced_databases.pop());
        if database.is_none() && done.slots.pop().is_none() {
            break;
        }
    }
    done
}

pub async fn store(task: &Task, s3: &S3) -> Result<Done> {
    let summary = try_requests(task, s3).await?;
    // Keys that may list only some folders still serve their backups.
    let contents = list_contents(task, s3).await.ok();
    Ok(cut_to_fit(Done {
        contents,
        ..summary.into()
    }))
}

/// A store that was pointed at a new service may work, and have none of the backups.
async fn list_contents(task: &Task, s3: &S3) -> Result<CheckedContents> {
    let own = task.store.url()?.join(&task.namespace);
    let mut contents = CheckedContents {
        at: Time(Timestamp::now()),
        newest: Default::default(),
    };
    for connection in s3
        .folders(&own)
        .await?
        .into_iter()
        .filter(|name| names::is_object_name(name))
    {
        let folders = s3.folders(&own.join(&connection)).await?;
        if let Some(newest) = folders.iter().filter(|name| is_folder_name(name)).max() {
            contents
                .newest
                .insert(connection, CheckedContents::time_in(newest).into());
        }
    }
    Ok(contents)
}

async fn try_requests(task: &Task, s3: &S3) -> Result<String> {
    let (s3, root, mode) = (s3.impatient(), task.store.url()?, task.store.mode);
    Recipients::parse(&task.store.encryption.recipients)?;
    let (folder, name) = (
        root.join(&task.namespace).join(FOLDER),
        format!("{:016x}", rand::random::<u64>()),
    );
    s3.paths(&folder, &name).await?;
    if mode == StoreMode::ReadOnly {
        let nothing = Source::Bucket(s3, folder).read(&name, 0).await;
        return nothing.map(|_| format!("{root} can be listed and read"));
    }
    let (original, copy) = (folder.join(&name), folder.join(&format!("{name}-copy")));
    let etag = s3.put(&original, name.clone().into()).await?;
    let read = Source::Bucket(s3.clone(), folder)
        .read(&name, name.len())
        .await;
    let copied = s3.copy(&original, &etag.unwrap_or_default(), &copy).await;
    let deleted = if mode == StoreMode::ReadWrite {
        s3.delete_all(vec![original.clone(), copy]).await
    } else {
        Ok(())
    };
    if read?.as_deref() != Some(name.as_bytes()) {
        let cause = format!("{original} did not read back as it was written");
        return Err(Failure::new(
            Reason::StoreError,
            cause,
            "check that the endpoint is an S3 API, with no cache before it",
        ));
    }
    deleted.map_err(|failure| Failure {
        hint: format!("{}; or make the store AppendOnly", failure.hint),
        ..failure
    })?;
    let delete = if mode == StoreMode::ReadWrite {
        " and delete"
    } else {
        ""
    };
    Ok(match copied {
        Ok(_) => format!("{root} can list, write, read, copy{delete}"),
        Err(failure) => {
            format!(
                "{root} can list, write, read{delete}; incremental backups will read everything: {}",
                failure.cause
            )
        }
    })
}
