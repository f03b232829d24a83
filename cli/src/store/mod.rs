//! `kubectl pg store`.

use kube::ResourceExt;
use pg_api::store::{BackupStoreSpec, KeysSecret, S3Url, StoreMode, default_region};
use pg_api::{Backup, BackupStore, PostgresConnection};

use crate::cluster::Cluster;
use crate::error::Result;
use crate::flags::{DryRun, object_name, one_of};
use crate::output::{self, Row};

const EXAMPLES: &str = "\
Examples:
  kubectl pg store add s3 --url s3://my-bucket/postgres --region eu-central-1 --secret s3-keys
  kubectl pg store add minio --url s3://backups --endpoint http://minio.minio.svc:9000 --secret minio-keys";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Describe a bucket, which must exist.
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// List the stores.
    #[command(visible_aliases = ["ls", "get"])]
    List,
}

#[derive(clap::Args)]
pub struct Add {
    /// The store's name.
    #[arg(value_parser = object_name)]
    name: String,
    /// The bucket, and a folder in it if you like.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    url: String,
    /// The URL of an S3-compatible service. Leave it out for AWS.
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The bucket's region.
    #[arg(long, default_value_t = default_region())]
    region: String,
    /// The Secret that has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[arg(long, value_parser = object_name, required_unless_present = "service_account")]
    secret: Option<String>,
    /// A service account for the Jobs. With a cloud identity it takes the place of --secret.
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    service_account: Option<String>,
    /// What may be done to the bucket.
    #[arg(long, default_value_t, value_parser = one_of::<StoreMode>(), ignore_case = true)]
    mode: StoreMode,
}

impl Command {
    pub async fn run(self, cluster: &Cluster) -> Result {
        match self {
            Self::Add(add) => {
                let store = cluster.create(add.build()?).await?;
                if let Some(secret) = &store.spec.secret {
                    cluster.warn_if_missing(&secret.name).await;
                }
                let lacks_connection = cluster.flags.dry_run == DryRun::None
                    && cluster.list::<PostgresConnection>().await.is_ok_and(|all| all.is_empty());
                let next = if lacks_connection {
                    cluster.to_make::<PostgresConnection>()
                } else {
                    cluster.to_make::<Backup>()
                };
                output::created(cluster, &store, &next)
            }
            Self::List => output::list(cluster, &cluster.list::<BackupStore>().await?),
        }
    }
}

impl Add {
    fn build(self) -> Result<BackupStore> {
        let S3Url { bucket, key } = self.url.parse()?;
        let spec = BackupStoreSpec {
            bucket,
            prefix: Some(key).filter(|key| !key.is_empty()),
            endpoint: self.endpoint,
            region: self.region,
            secret: self.secret.map(|name| KeysSecret { name, keys: Default::default() }),
            service_account_name: self.service_account,
            mode: self.mode,
            pod: Default::default(),
        };
        spec.validate()?;
        Ok(BackupStore::new(&self.name, spec))
    }
}

impl Row for BackupStore {
    const COLUMNS: &'static [&'static str] = &["URL", "MODE", "READY", "AGE", "ENDPOINT", "REGION", "SECRET"];
    const WIDE: usize = 3;

    fn cells(&self) -> Vec<String> {
        let spec = &self.spec;
        vec![
            spec.url().map(|url| url.to_string()).unwrap_or_default(),
            spec.mode.to_string(),
            output::readiness(self.status.as_ref().map_or(&[], |status| &status.conditions)),
            output::age(self.creation_timestamp()),
            spec.endpoint.clone().unwrap_or_default(),
            spec.region.clone(),
            spec.secret.as_ref().map(|secret| secret.name.clone()).unwrap_or_default(),
        ]
    }
}
