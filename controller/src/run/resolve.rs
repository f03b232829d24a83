//! From a run's references to its executor's task. This is where "who may do what" is enforced.

use kube::ResourceExt;
use pg_api::task::{Task, Work};
use pg_api::{Backup, BackupStore, Failure, PostgresConnection, Reason, Restore, Run};

use crate::context::{Context, Object};

pub enum Unresolved {
    Problem(Failure),
    Api(kube::Error),
}

impl From<Failure> for Unresolved {
    fn from(failure: Failure) -> Self {
        Self::Problem(failure)
    }
}

impl From<kube::Error> for Unresolved {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

pub trait Resolve: Run {
    fn resolve(&self, context: &Context) -> impl Future<Output = Result<Task, Unresolved>> + Send;
}

impl Resolve for Backup {
    async fn resolve(&self, context: &Context) -> Result<Task, Unresolved> {
        let connection = connection(context, self, &self.spec.connection).await?;
        let store = store(context, self, &self.spec.store).await?;
        store.admit_backup()?;
        Ok(task(context, self, connection, store, Work::Backup(self.spec.clone()))?)
    }
}

impl Resolve for Restore {
    async fn resolve(&self, context: &Context) -> Result<Task, Unresolved> {
        let hint = "see which there are: kubectl pg backup list";
        let backup: Backup = fetch(context, self, &self.spec.source.backup, Reason::BackupNotFound, hint).await?;
        let url = backup.restorable_url()?.into();
        let target = self.spec.target.connection.as_ref().unwrap_or(&backup.spec.connection);
        let connection = connection(context, self, target).await?;
        connection.admit_restore(&backup.spec.connection)?;
        let store = store(context, self, &backup.spec.store).await?;
        let work = Work::Restore { url, databases: self.spec.choice(), jobs: self.spec.run.jobs };
        Ok(task(context, self, connection, store, work)?)
    }
}

async fn connection(context: &Context, run: &impl Run, name: &str) -> Result<PostgresConnection, Unresolved> {
    let hint = format!("kubectl pg connection add {name} --secret SECRET");
    fetch(context, run, name, Reason::ConnectionNotFound, &hint).await
}

async fn store(context: &Context, run: &impl Run, name: &str) -> Result<BackupStore, Unresolved> {
    let hint = format!("kubectl pg store add {name} --url s3://BUCKET --secret SECRET");
    fetch(context, run, name, Reason::StoreNotFound, &hint).await
}

async fn fetch<K: Object>(
    context: &Context,
    run: &impl Run,
    name: &str,
    missing: Reason,
    hint: &str,
) -> Result<K, Unresolved> {
    let found = context.beside::<K>(run).get_opt(name).await?;
    let cause =
        || format!("there is no {} {name:?} in namespace {:?}", K::kind(&()), run.namespace().unwrap_or_default());
    Ok(found.ok_or_else(|| Failure::new(missing, cause(), hint))?)
}

fn task(
    context: &Context,
    run: &impl Run,
    connection: PostgresConnection,
    store: BackupStore,
    work: Work,
) -> Result<Task, Failure> {
    let within = |noun: &str, name: String, failure: Failure| Failure {
        cause: format!("{noun} {name:?}: {}", failure.cause),
        ..failure
    };
    connection.spec.validate().map_err(|failure| within("connection", connection.name_any(), failure))?;
    store.spec.validate().map_err(|failure| within("store", store.name_any(), failure))?;
    Ok(Task {
        namespace: run.namespace().unwrap_or_default(),
        name: run.name_any(),
        uid: run.uid().unwrap_or_default(),
        installation: context.installation.clone(),
        connection: connection.spec,
        store: store.spec,
        work,
    })
}
