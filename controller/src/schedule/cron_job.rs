//! The CronJob of a schedule. Its pod makes one Backup and waits for it, so that no two firings overlap.

use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, JobSpec, JobTemplateSpec};
use k8s_openapi::api::core::v1::{Container, EnvVar, EnvVarSource, ObjectFieldSelector, PodSpec};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::pod::PodSettings;
use pg_api::{BackupSchedule, names};

use crate::job::{self, pod};

pub fn build(schedule: &BackupSchedule, settings: &PodSettings, default_image: &str) -> CronJob {
    let name = schedule.name_any();
    let metadata = job::metadata(names::cron_job(&name), "schedule", schedule, schedule);
    let field_ref = Some(ObjectFieldSelector {
        field_path: "metadata.labels['batch.kubernetes.io/job-name']".into(),
        api_version: None,
    });
    let job_name = EnvVar {
        name: "JOB".into(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref,
            ..Default::default()
        }),
    };
    let container = Container {
        env: Some(vec![job_name]),
        resources: Some(pod::small()),
        ..pod::container(
            settings,
            default_image,
            &["kubectl-pg", "schedule", "run", &name, "--as-job=$(JOB)"],
        )
    };
    let pod = PodSpec {
        service_account_name: Some(names::CREATOR_ACCOUNT.into()),
        automount_service_account_token: Some(true),
        containers: vec![container],
        ..Default::default()
    };
    let job = JobSpec {
        backoff_limit: Some(6),
        active_deadline_seconds: Some(schedule.spec.backup.spec().run.deadline_seconds + 300),
        template: pod::template(settings, &metadata, pod),
        ..Default::default()
    };
    let of_job = ObjectMeta {
        labels: metadata.labels.clone(),
        annotations: metadata.annotations.clone(),
        ..Default::default()
    };
    let spec = CronJobSpec {
        schedule: schedule.spec.cron.clone(),
        time_zone: Some(schedule.spec.time_zone.clone()),
        suspend: Some(schedule.spec.suspend),
        concurrency_policy: Some("Forbid".into()),
        successful_jobs_history_limit: Some(1),
        failed_jobs_history_limit: Some(1),
        starting_deadline_seconds: None,
        job_template: JobTemplateSpec {
            metadata: Some(of_job),
            spec: Some(job),
        },
    };
    CronJob {
        metadata,
        spec: Some(spec),
        status: None,
    }
}
