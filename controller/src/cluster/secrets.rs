//! A cluster's passwords and certificate. The controller can make a Secret and delete one, and never read one.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use pg_api::cluster::names::{APP_ROLE, REPLICATION_PASSWORD};
use pg_api::{Failure, PostgresCluster, names};
use rand::distr::{Alphanumeric, SampleString};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};

use super::objects::{self, host};
use crate::context::{Context, Result};
use crate::job::Unmade;

const PASSWORDS: [&str; 2] = ["-app", "-superuser"];
const YEARS_VALID: i32 = 20;

/// Makes those that are missing. `database` is needed only then.
pub async fn ensure(
    cluster: &PostgresCluster,
    database: Result<String, Failure>,
    context: &Context,
) -> Result<(), Unmade> {
    let api = context.beside::<Secret>(cluster);
    for suffix in PASSWORDS.into_iter().chain(cluster.spec.tls_secret.is_none().then_some("-tls")) {
        let mut secret = json!({"metadata": objects::metadata(cluster, cluster.name_any() + suffix)});
        for is_a_trial in [true, false] {
            let params = PostParams { dry_run: is_a_trial, field_manager: Some(names::CONTROLLER.into()) };
            match api.create(&params, &serde_json::from_value(secret.clone()).map_err(Failure::internal)?).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => break,
                result => result?,
            };
            if is_a_trial && suffix == "-tls" {
                (secret["type"], secret["stringData"]) =
                    (json!("kubernetes.io/tls"), certificate(cluster).map_err(Failure::internal)?);
            } else if is_a_trial {
                // They stay with the volumes, whose roles have them.
                secret["metadata"]["ownerReferences"] = Value::Null;
                secret["stringData"] = login(cluster, suffix == "-app", &database.clone()?);
            }
        }
    }
    Ok(())
}

pub async fn delete_passwords(cluster: &PostgresCluster, context: &Context) -> Result {
    for suffix in PASSWORDS {
        match context.beside::<Secret>(cluster).delete(&(cluster.name_any() + suffix), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            result => drop(result?),
        }
    }
    Ok(())
}

fn login(cluster: &PostgresCluster, is_the_apps: bool, database: &str) -> Value {
    let new_password = || Alphanumeric.sample_string(&mut rand::rng(), 32);
    let (host, role, password) =
        (host(cluster, "-rw"), if is_the_apps { APP_ROLE } else { "postgres" }, new_password());
    let uri = format!("postgresql://{role}:{password}@{host}:5432/{}?sslmode=require", names::segment(database));
    let mut login =
        json!({"host": host, "port": "5432", "dbname": database, "username": role, "password": password, "uri": uri});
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
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(year - 1, 12, 1), rcgen::date_time_ymd(year + YEARS_VALID, 1, 1));
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = about(Vec::new(), format!("{} authority", cluster.name_any()))?;
    (authority.is_ca, authority.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    let (authority, key) = (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
    let spellings = |full: String| {
        let shorter =
            Vec::from_iter(full.match_indices('.').map(|(at, _)| full[..at].to_owned()).filter(|name| name != "*"));
        shorter.into_iter().chain([format!("{full}.cluster.local"), full])
    };
    let names = [host(cluster, "-rw"), host(cluster, "-ro"), format!("*.{}", host(cluster, "-pods"))]
        .into_iter()
        .flat_map(spellings);
    let mut server = about(names.collect(), cluster.name_any() + "-rw")?;
    server.use_authority_key_identifier_extension = true;
    Ok(
        json!({"ca.crt": authority.pem(), "tls.crt": server.signed_by(&key, &authority)?.pem(), "tls.key": key.serialize_pem()}),
    )
}
