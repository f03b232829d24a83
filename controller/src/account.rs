//! The service accounts that a namespace's Jobs run as, and their rights.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use pg_api::{names, roles};

use crate::context::{Context, Result};

/// Binds the role to the store's own service account where it names one. Otherwise it makes one of the role's name.
pub async fn ensure(context: &Context, namespace: &str, role: &str, named: Option<&str>) -> Result {
    let metadata = |name: &str| ObjectMeta {
        name: Some(name.into()),
        namespace: Some(namespace.into()),
        labels: Some([(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into())].into()),
        ..Default::default()
    };
    if named.is_none() {
        context
            .apply(&ServiceAccount {
                metadata: metadata(role),
                ..Default::default()
            })
            .await?;
    }
    context
        .apply(&Role {
            metadata: metadata(role),
            rules: Some(roles::of_jobs(role)),
        })
        .await?;
    let binding = named.map_or(role.into(), |account| {
        names::shorten(&format!("{role}-{account}"), 253)
    });
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: named.unwrap_or(role).into(),
        namespace: Some(namespace.into()),
        api_group: None,
    };
    let role_ref = RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: "Role".into(),
        name: role.into(),
    };
    context
        .apply(&RoleBinding {
            metadata: metadata(&binding),
            role_ref,
            subjects: Some(vec![subject]),
        })
        .await
        .map(drop)
}
