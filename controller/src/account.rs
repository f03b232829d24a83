//! The service account that a namespace's Jobs run as, and its right to report on runs.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use pg_api::names::{self, EXECUTOR_ACCOUNT};

use crate::context::Context;

/// Binds the store's own service account where it names one; otherwise makes ours and binds that.
pub async fn ensure(context: &Context, namespace: &str, named: Option<&str>) -> Result<(), kube::Error> {
    let metadata = |name: String| ObjectMeta {
        name: Some(name),
        namespace: Some(namespace.into()),
        labels: Some([(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into())].into()),
        ..Default::default()
    };
    let binding = match named {
        Some(account) => names::shorten(&format!("{EXECUTOR_ACCOUNT}-{account}"), 253),
        None => {
            context
                .apply(&ServiceAccount { metadata: metadata(EXECUTOR_ACCOUNT.into()), ..Default::default() })
                .await?;
            EXECUTOR_ACCOUNT.into()
        }
    };
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: named.unwrap_or(EXECUTOR_ACCOUNT).into(),
        namespace: Some(namespace.into()),
        api_group: None,
    };
    let role_ref = RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: "ClusterRole".into(),
        name: EXECUTOR_ACCOUNT.into(),
    };
    context.apply(&RoleBinding { metadata: metadata(binding), role_ref, subjects: Some(vec![subject]) }).await?;
    Ok(())
}
