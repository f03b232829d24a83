//! The service accounts that a namespace's Jobs run as, and their permissions.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding, RoleRef, Subject};
use kube::api::ObjectMeta;
use pg_api::{names, rbac};

use crate::context::Context;
use crate::error::Result;

/// Creates the Role and binds it to `existing_account`, which a store can name. Without one, it
/// creates a service account with the same name as the Role.
pub async fn ensure(
    context: &Context,
    namespace: &str,
    role_name: &str,
    existing_account: Option<&str>,
) -> Result {
    let metadata = |name: &str| ObjectMeta {
        name: Some(name.into()),
        namespace: Some(namespace.into()),
        labels: Some([(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into())].into()),
        ..Default::default()
    };
    if existing_account.is_none() {
        let account = ServiceAccount {
            metadata: metadata(role_name),
            ..Default::default()
        };
        context.apply(&account).await?;
    }

    let role = Role {
        metadata: metadata(role_name),
        rules: Some(rbac::of_jobs(role_name)),
    };
    context.apply(&role).await?;

    let binding_name = match existing_account {
        Some(account) => names::shorten(&format!("{role_name}-{account}"), 253),
        None => role_name.into(),
    };
    let account_name = existing_account.unwrap_or(role_name);
    let binding = role_binding(metadata(&binding_name), role_name, account_name);
    context.apply(&binding).await?;
    Ok(())
}

/// Binds a Role to a service account. Both are in the namespace of `metadata`.
pub fn role_binding(metadata: ObjectMeta, role: &str, account: &str) -> RoleBinding {
    let subject = Subject {
        kind: "ServiceAccount".into(),
        name: account.into(),
        namespace: metadata.namespace.clone(),
        api_group: None,
    };
    RoleBinding {
        metadata,
        role_ref: RoleRef {
            api_group: "rbac.authorization.k8s.io".into(),
            kind: "Role".into(),
            name: role.into(),
        },
        subjects: Some(vec![subject]),
    }
}
