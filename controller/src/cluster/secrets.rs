//! A cluster's passwords and certificate. The controller can make a Secret and delete one, and never read one.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use pg_api::cluster::names::{self as ours, APP_ROLE, REPLICATION_PASSWORD, RESTORE_ROLE};
use pg_api::{Failure, PostgresCluster, names};
use rand::distr::{Alphanumeric, SampleString};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use super::drift;
use super::objects::{self, host};
use crate::context::{Context, Result};
use crate::job::Unmade;

const PASSWORDS: [&str; 2] = ["-superuser", "-app"];
const YEARS_VALID: i32 = 20;

/// Makes those that are missing. `database` is needed only then.
pub async fn ensure(
    cluster: &PostgresCluster,
    database: Result<String, Failure>,
    has_volumes: bool,
    context: &Context,
) -> Result<(), Unmade> {
    let api = context.beside::<Secret>(cluster);
    // Ours are made in order, so the second alone is someone else's.
    if !has_volumes
        && !exists(cluster, PASSWORDS[0], &api).await?
        && exists(cluster, PASSWORDS[1], &api).await?
    {
        return Err(
            drift::taken(cluster, &format!("Secret \"{}-app\"", cluster.name_any())).into(),
        );
    }
    for suffix in PASSWORDS
        .into_iter()
        .chain(cluster.spec.tls_secret.is_none().then_some("-tls"))
    {
        if exists(cluster, suffix, &api).await? {
            continue;
        }
        let mut secret =
            json!({"metadata": objects::metadata(cluster, cluster.name_any() + suffix)});
        if suffix == "-tls" {
            (secret["type"], secret["stringData"]) = (
                json!("kubernetes.io/tls"),
                certificate(cluster).map_err(Failure::internal)?,
            );
        } else {
            // They stay with the volumes, whose roles have them.
            secret["metadata"]["ownerReferences"] = Value::Null;
            secret["stringData"] = login(cluster, suffix == "-app", &database.clone()?);
        }
        create(secret, &api).await?;
    }
    // No application has this password, so it goes with the cluster, and the next primary sets a new one.
    let name = ours::restore_secret(&cluster.name_any());
    if !is_taken(name.clone(), &api).await? {
        let login = json!({"username": RESTORE_ROLE, "password": new_password()});
        create(
            json!({"metadata": objects::metadata(cluster, name), "stringData": login}),
            &api,
        )
        .await?;
    }
    Ok(())
}

async fn create(secret: Value, api: &Api<Secret>) -> Result<(), Unmade> {
    let params = PostParams {
        dry_run: false,
        field_manager: Some(names::CONTROLLER.into()),
    };
    api.create(
        &params,
        &serde_json::from_value(secret).map_err(Failure::internal)?,
    )
    .await?;
    Ok(())
}

async fn exists(cluster: &PostgresCluster, suffix: &str, api: &Api<Secret>) -> Result<bool> {
    is_taken(cluster.name_any() + suffix, api).await
}

async fn is_taken(name: String, api: &Api<Secret>) -> Result<bool> {
    let mut secret = Secret::default();
    secret.metadata.name = Some(name);
    match api
        .create(
            &PostParams {
                dry_run: true,
                field_manager: None,
            },
            &secret,
        )
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(true),
        result => result.map(|_| false),
    }
}

/// Only a cluster that has run on them has shown that they are its own.
pub async fn delete_passwords(cluster: &PostgresCluster, context: &Context) -> Result {
    let has_run = cluster
        .status
        .as_ref()
        .is_some_and(|status| status.version.is_some());
    for suffix in PASSWORDS.into_iter().rev().filter(|_| has_run) {
        match context
            .beside::<Secret>(cluster)
            .delete(&(cluster.name_any() + suffix), &DeleteParams::default())
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            result => drop(result?),
        }
    }
    Ok(())
}

fn new_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 32)
}

fn login(cluster: &PostgresCluster, is_the_apps: bool, database: &str) -> Value {
    let (host, role, password) = (
        host(cluster, "-rw"),
        if is_the_apps { APP_ROLE } else { "postgres" },
        new_password(),
    );
    let uri = format!(
        "postgresql://{role}:{password}@{host}:5432/{}?sslmode=require",
        names::segment(database)
    );
    let mut login = json!({"host": host, "port": "5432", "dbname": database, "username": role, "password": password, "uri": uri});
    if !is_the_apps {
        login[REPLICATION_PASSWORD] = json!(new_password());
    }
    login
}

/// The authority's key signs this one certificate, and is then forgotten.
fn certificate(cluster: &PostgresCluster) -> Result<Value, rcgen::Error> {
    let year = i32::from(Timestamp::now().to_zoned(TimeZone::UTC).year());
    let about = |names: Vec<String>, subject: String| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, subject);
        (params.not_before, params.not_after) = (
            rcgen::date_time_ymd(year - 1, 12, 1),
            rcgen::date_time_ymd(year + YEARS_VALID, 1, 1),
        );
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = about(Vec::new(), format!("{} authority", cluster.name_any()))?;
    (authority.is_ca, authority.key_usages) = (
        IsCa::Ca(BasicConstraints::Constrained(0)),
        vec![KeyUsagePurpose::KeyCertSign],
    );
    let (authority, key) = (
        CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?,
        KeyPair::generate()?,
    );
    let spellings = |full: String| {
        let shorter = Vec::from_iter(
            full.match_indices('.')
                .map(|(at, _)| full[..at].to_owned())
                .filter(|name| name != "*"),
        );
        shorter
            .into_iter()
            .chain([format!("{full}.cluster.local"), full])
    };
    let names = [
        host(cluster, "-rw"),
        host(cluster, "-ro"),
        format!("*.{}", host(cluster, "-pods")),
    ]
    .into_iter()
    .flat_map(spellings);
    let mut server = about(names.collect(), cluster.name_any() + "-rw")?;
    server.use_authority_key_identifier_extension = true;
    Ok(
        json!({"ca.crt": authority.pem(), "tls.crt": server.signed_by(&key, &authority)?.pem(), "tls.key": key.serialize_pem()}),
    )
}
