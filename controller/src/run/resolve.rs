//! From a run's references to its executor's task. This is where "who may do what" is enforced.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::task::{Task, Work};
use pg_api::{Backup, BackupStore, Failure, PostgresConnection, Reason, Restore, Run};

use crate::caches::{Cache, Caches};
use crate::context::{Context, Object};
use crate::job::Unmade;
use crate::queue::Queued;

pub trait Resolve: Queued {
    fn cache(caches: &Caches) -> &Cache<Self>;

    fn resolve(&self, context: &Context) -> impl Future<Output = Result<Task, Unmade>> + Send;
}

impl Resolve for Backup {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.backups
    }

    async fn resolve(&self, context: &Context) -> Result<Task, Unmade> {
        let connection = connection(context, self, &self.spec.connection).await?;
        let store = store(context, self, &self.spec.store).await?;
        store.admit_backup()?;
        Ok(Task {
            connection: connection.spec,
            ..context.task(self, &store.spec, Work::Backup(self.spec.clone()))
        })
    }
}

impl Resolve for Restore {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.restores
    }

    async fn resolve(&self, context: &Context) -> Result<Task, Unmade> {
        self.spec.admit_start(Timestamp::now())?;
        let hint = "see which there are: kubectl pg backup list";
        let backup: Backup = fetch(
            context,
            self,
            &self.spec.source.backup,
            Reason::BackupNotFound,
            hint,
        )
        .await?;
        let url = backup.restorable_url()?.into();
        if backup.metadata.deletion_timestamp.is_some() {
            return Err(Failure::new(
                Reason::BackupGone,
                format!("backup {:?} is being deleted", backup.name_any()),
                hint,
            )
            .into());
        }
        let store = store(context, self, &backup.spec.store).await?;
        store.admit_import(
            backup
                .written_folder()
                .and_then(|folder| folder.split('/').next())
                .unwrap_or_default(),
        )?;
        let (connection, work) = match self.spec.target.verify {
            None => {
                let target = self
                    .spec
                    .target
                    .connection
                    .as_ref()
                    .unwrap_or(&backup.spec.connection);
                let connection = connection(context, self, target).await?;
                connection.admit_restore(&backup.spec.connection)?;
                if self.spec.manner.replace {
                    connection.admit_replacement()?;
                }
                (
                    connection.spec,
                    Work::Restore {
                        url,
                        spec: self.spec.clone(),
                    },
                )
            }
            // A backup can be verified after its server and its connection are gone.
            Some(depth) => {
                let connection = context
                    .beside::<PostgresConnection>(self)
                    .get_opt(&backup.spec.connection)
                    .await?;
                let work = Work::Verify {
                    backup: backup.name_any(),
                    url,
                    major: backup.major(),
                    depth,
                    jobs: self.spec.run.jobs,
                };
                (
                    connection
                        .map(|connection| connection.spec)
                        .unwrap_or_default(),
                    work,
                )
            }
        };
        Ok(Task {
            connection,
            ..context.task(self, &store.spec, work)
        })
    }
}

async fn connection(
    context: &Context,
    run: &impl Run,
    name: &str,
) -> Result<PostgresConnection, Unmade> {
    let hint = format!("kubectl pg connection add {name} --secret SECRET");
    let connection: PostgresConnection =
        fetch(context, run, name, Reason::ConnectionNotFound, &hint).await?;
    connection
        .spec
        .validate()
        .map_err(|failure| failure.within(&format!("connection {name:?}")))?;
    Ok(connection)
}

async fn store(context: &Context, run: &impl Run, name: &str) -> Result<BackupStore, Unmade> {
    let hint = format!("kubectl pg store add {name} --url s3://BUCKET --secret SECRET");
    let store: BackupStore = fetch(context, run, name, Reason::StoreNotFound, &hint).await?;
    store
        .spec
        .validate()
        .map_err(|failure| failure.within(&format!("store {name:?}")))?;
    Ok(store)
}

async fn fetch<K: Object>(
    context: &Context,
    run: &impl Run,
    name: &str,
    missing: Reason,
    hint: &str,
) -> Result<K, Unmade> {
    let found = context.beside::<K>(run).get_opt(name).await?;
    let cause = || {
        format!(
            "there is no {} {name:?} in namespace {:?}",
            K::kind(&()),
            run.namespace().unwrap_or_default()
        )
    };
    Ok(found.ok_or_else(|| Failure::new(missing, cause(), hint))?)
}
