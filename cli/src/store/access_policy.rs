//! `kubectl pg store access-policy`. Whoever can start a pod in a namespace gets what its Jobs get, so
//! only the bucket can keep one namespace out of another's folder.

use kube::ResourceExt;
use pg_api::BackupStore;
use pg_api::store::BackupStoreSpec;
use pg_core::store::StoreMode;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::findings;

const EXAMPLES: &str = "\
Examples:
  kubectl pg store access-policy -n shop >shop.json
  aws iam put-role-policy --role-name pg-shop --policy-name backups --policy-document file://shop.json
  mc admin policy create minio pg-shop shop.json";
/// EKS Pod Identity gives each session this tag.
const NAMESPACE_OF_THE_POD: &str = "${aws:PrincipalTag/kubernetes-namespace}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct AccessPolicy {
    /// The store's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// Print one policy for all namespaces, for a role that they share through EKS Pod Identity.
    #[arg(long)]
    pod_identity: bool,
}

impl AccessPolicy {
    pub async fn run(self, session: &Session) -> Result {
        let mut store: BackupStore = session
            .named_or_only(self.name.as_deref(), "its name")
            .await?;
        if !store.spec.provider.is_s3() {
            return Err(Error::new(
                format!(
                    "store {:?} is in Azure, which has no such policies",
                    store.name_any()
                ),
                "give each namespace a container of its own, with a SAS token or a role for only \
                 that container; a policy takes --url az://pg-{namespace}",
            ));
        }
        let mut namespace = session.namespace.as_str();
        if self.pod_identity {
            namespace = NAMESPACE_OF_THE_POD;
            store.spec.import_from.clear();
        }
        let policy = policy(&store.spec, namespace)?;
        findings::print(session, &policy, &format!("{policy:#}"))
    }
}

fn policy(store: &BackupStoreSpec, namespace: &str) -> Result<Value> {
    let root = store.root()?;
    let bucket = format!("arn:{}:s3:::{}", partition(&store.region), root.bucket);
    // The last slash keeps `shop` out of the folder of `shop-staging`.
    let folder = |namespace: &str| match escaped(&root.key).as_str() {
        "" => format!("{namespace}/*"),
        prefix => format!("{prefix}/{namespace}/*"),
    };
    let mut readable = vec![folder(namespace)];
    readable.extend(store.import_from.iter().map(|other| folder(other)));
    let objects = Vec::from_iter(readable.iter().map(|folder| format!("{bucket}/{folder}")));
    let allow = |actions: &[&str], resources: &[String]| -> Value {
        json!({"Effect": "Allow", "Action": actions, "Resource": resources})
    };

    let mut list = allow(&["s3:ListBucket"], &[bucket]);
    list["Condition"] = json!({"StringLike": {"s3:prefix": readable}});
    let mut statements = vec![list, allow(&["s3:GetObject"], &objects)];
    let mut writes = vec!["s3:PutObject", "s3:AbortMultipartUpload"];
    if store.mode == StoreMode::ReadWrite {
        writes.push("s3:DeleteObject");
    }
    if store.mode != StoreMode::ReadOnly {
        statements.push(allow(&writes, &objects[..1]));
    }
    // An ID or an alias is no resource of a policy.
    if let Some(key) = &store.encryption.kms_key_id
        && key.starts_with("arn:")
    {
        statements.push(allow(
            &["kms:GenerateDataKey", "kms:Decrypt"],
            std::slice::from_ref(key),
        ));
    }
    Ok(json!({"Version": "2012-10-17", "Statement": statements}))
}

fn partition(region: &str) -> &'static str {
    if region.starts_with("cn-") {
        "aws-cn"
    } else if region.starts_with("us-gov-") {
        "aws-us-gov"
    } else {
        "aws"
    }
}

/// In a policy, these characters would be wildcards, or begin a variable.
fn escaped(prefix: &str) -> String {
    let escape = |c: char| match c {
        '*' | '?' | '$' => format!("${{{c}}}"),
        _ => c.into(),
    };
    prefix.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statements(spec: Value) -> Value {
        let policy = policy(&serde_json::from_value(spec).unwrap(), "shop").unwrap();
        policy["Statement"].clone()
    }

    #[test]
    fn another_namespace_may_be_read_and_never_written() {
        let found = statements(json!({"bucket": "b", "prefix": "a*", "importFrom": ["prod"]}));
        let folders = json!(["a${*}/shop/*", "a${*}/prod/*"]);
        assert_eq!(found[0]["Condition"]["StringLike"]["s3:prefix"], folders);
        assert_eq!(found[2]["Resource"], json!(["arn:aws:s3:::b/a${*}/shop/*"]));
    }

    #[test]
    fn the_bucket_enforces_the_stores_mode() {
        let actions = |mode| statements(json!({"bucket": "b", "mode": mode})).to_string();
        assert!(actions("ReadWrite").contains("DeleteObject"));
        assert!(!actions("AppendOnly").contains("DeleteObject"));
        assert!(!actions("ReadOnly").contains("PutObject"));
    }
}
