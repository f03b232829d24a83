//! Backups and Restores: watch them and their Jobs, decide the next step, and take it.

mod diagnosis;
mod job;
mod reconcile;
mod resolve;
mod step;

use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt, controller, watcher};
use kube::{Api, ResourceExt};
use pg_api::{BackupStore, PostgresConnection, Run, names};

use self::reconcile::Caches;
use self::resolve::Resolve;
use crate::context::{self, Context, Object};

pub async fn control<R: Resolve>(context: Arc<Context>) {
    let (jobs, job_changes) = watch_children::<R, Job>(&context);
    let (pods, pod_changes) = watch_children::<R, Pod>(&context);
    let caches = Arc::new(Caches { jobs, pods });
    let all = watcher::Config::default;
    let controller = Controller::new(Api::<R>::all(context.client.clone()), all());
    let (for_connections, for_stores) = (controller.store(), controller.store());
    controller
        .with_config(controller::Config::default().concurrency(8))
        .watches_stream(job_changes, |job| run_of(&job))
        .watches_stream(pod_changes, |pod| run_of(&pod))
        .watches(Api::<PostgresConnection>::all(context.client.clone()), all(), move |c| waiting(&for_connections, &c))
        .watches(Api::<BackupStore>::all(context.client.clone()), all(), move |store| waiting(&for_stores, &store))
        .run(move |run, context| reconcile::reconcile(run, context, caches.clone()), context::retry, context)
        .for_each(context::log_watch_error)
        .await;
}

/// A cache of the Jobs or pods of one kind of run, and the stream of their changes, which fills it.
fn watch_children<R: Run, K: Object>(
    context: &Context,
) -> (Store<K>, impl Stream<Item = Result<K, watcher::Error>> + use<R, K>) {
    let (cache, writer) = reflector::store();
    let ours = watcher::Config::default().labels(&format!("{}={}", names::LABEL_RUN_KIND, R::NOUN));
    let changes = watcher(Api::<K>::all(context.client.clone()), ours)
        .modify(|child| child.managed_fields_mut().clear())
        .reflect(writer)
        .touched_objects();
    (cache, changes)
}

fn run_of<R: Run>(child: &impl Object) -> Option<ObjectRef<R>> {
    Some(ObjectRef::new(child.annotations().get(names::ANNOTATION_RUN_NAME)?).within(&child.namespace()?))
}

/// The runs that a new or changed connection or store may let start.
fn waiting<R: Run, K: Object>(runs: &Store<R>, changed: &K) -> Vec<ObjectRef<R>> {
    let is_waiting = |run: &Arc<R>| run.phase() == pg_api::Phase::Pending && run.namespace() == changed.namespace();
    runs.state().into_iter().filter(is_waiting).map(|run| ObjectRef::from_obj(&*run)).collect()
}
