//! Lists what `discover` looks at. A kind that the user may not list costs only a warning.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use pg_api::PostgresConnection;
use pg_api::object::Data;

use super::operators::Operator;
use super::plain::Workload;
use crate::error::{Error, Result};
use crate::kubernetes::{Scope, Session};

const PAGE_SIZE: u32 = 500;

pub struct Survey {
    pub services: Vec<Service>,
    pub connections: Vec<PostgresConnection>,
    /// The operators' own objects.
    pub resources: Vec<(Operator, DynamicObject)>,
    pub workloads: Vec<Workload>,
    pub warnings: Vec<String>,
}

impl Survey {
    /// Without the Services, "nothing was found" would mislead. So that is an error.
    pub async fn take(session: &Session) -> Result<Self> {
        let services = list(&session.api_in::<Service>(session.scope())?).await?;
        let connections = match session.list().await {
            Err(Error::NotInstalled) => Vec::new(),
            listed => listed?,
        };
        let mut survey = Self {
            services,
            connections,
            resources: Vec::new(),
            workloads: Vec::new(),
            warnings: Vec::new(),
        };
        let groups = session.client()?.list_api_groups().await?.groups;
        for operator in Operator::ALL {
            let (group, kind, plural) = operator.resource();
            let served = groups.iter().find(|served| served.name == group);
            let Some(version) = served.and_then(|served| served.preferred_version.as_ref()) else {
                continue;
            };
            let kind = GroupVersionKind::gvk(group, &version.version, kind);
            let resource = ApiResource::from_gvk_with_plural(&kind, plural);
            let objects = survey.list_if_allowed(session, &resource).await?;
            survey
                .resources
                .extend(objects.into_iter().map(|object| (operator, object)));
        }
        for resource in [
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<Deployment>(&()),
        ] {
            for object in survey.list_if_allowed(session, &resource).await? {
                let template = object.data["spec"]["template"].clone();
                survey.workloads.push(Workload {
                    namespace: object.namespace().unwrap_or_default(),
                    template: serde_json::from_value(template).unwrap_or_default(),
                });
            }
        }
        Ok(survey)
    }

    async fn list_if_allowed(
        &mut self,
        session: &Session,
        resource: &ApiResource,
    ) -> Result<Vec<DynamicObject>> {
        let api = match session.scope() {
            Scope::AllNamespaces => Api::all_with(session.client()?, resource),
            Scope::Namespace => {
                Api::namespaced_with(session.client()?, &session.namespace, resource)
            }
        };
        match list(&api).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            Err(kube::Error::Api(status)) if status.code == 403 => {
                let ApiResource { plural, group, .. } = resource;
                let warning = format!(
                    "you may not list {plural}.{group}, so only their Services were looked at"
                );
                self.warnings.push(warning);
                Ok(Vec::new())
            }
            listed => Ok(listed?),
        }
    }
}

async fn list<K: Data>(api: &Api<K>) -> kube::Result<Vec<K>> {
    let mut objects = Vec::new();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}
