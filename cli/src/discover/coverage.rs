//! Whether a connection points at a server.

use kube::ResourceExt;
use pg_api::PostgresConnection;

use super::server::Server;
use crate::connection::secret::SecretContents;
use crate::kubernetes::Session;

/// Where a connection logs in, as far as the user may know.
pub struct Login {
    pub namespace: String,
    pub name: String,
    secret: String,
    /// `None` if it is in a Secret that cannot be read.
    pub host: Option<String>,
}

impl Login {
    pub async fn of(session: &Session, connection: &PostgresConnection) -> Self {
        let namespace = connection.namespace().unwrap_or_default();
        let host = match &connection.spec.host {
            Some(host) => Some(host.clone()),
            None => host_in_secret(&session.in_namespace(&namespace), connection).await,
        };
        Self {
            namespace,
            name: connection.name_any(),
            secret: connection.spec.secret.name.clone(),
            host,
        }
    }

    pub fn covers(&self, server: &Server) -> bool {
        let Some(host) = &self.host else {
            return self.namespace == server.namespace && server.secret() == Some(&self.secret);
        };
        let host = host.trim().trim_end_matches('.').to_lowercase();
        server.addresses.contains(&host)
            || server
                .services
                .iter()
                .any(|service| self.names(&host, service, &server.namespace))
    }

    /// A host is [POD.]SERVICE, then its namespace unless that is our own, and then perhaps .svc and
    /// the cluster's domain.
    fn names(&self, host: &str, service: &str, namespace: &str) -> bool {
        let without_pod = host.split_once('.').map_or("", |(_, rest)| rest);
        let qualified = format!("{service}.{namespace}");
        let with_domain = format!("{qualified}.svc.");
        [host, without_pod].iter().any(|name| {
            (*name == service && self.namespace == namespace)
                || name.strip_suffix(".svc").unwrap_or(name) == qualified
                || name.starts_with(&with_domain)
        })
    }
}

async fn host_in_secret(session: &Session, connection: &PostgresConnection) -> Option<String> {
    let login = &connection.spec.secret;
    let secret = SecretContents::read(session, &login.name).await?;
    let url = login
        .keys
        .url
        .as_ref()
        .and_then(|key| secret.values.get(key));
    let in_url = url.and_then(|url| pg_core::login::Login::parse(url).ok()?.host);
    in_url.or_else(|| secret.values.get(&login.keys.host).cloned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(namespace: &str, host: Option<&str>) -> bool {
        let login = Login {
            namespace: namespace.into(),
            name: "db".into(),
            secret: "pg-app".into(),
            host: host.map(Into::into),
        };
        login.covers(&Server {
            namespace: "shop".into(),
            services: vec!["pg-rw".into()],
            addresses: vec!["10.96.0.9".into()],
            flags: vec![("secret", "pg-app".into())],
            ..Default::default()
        })
    }

    #[test]
    fn every_name_of_a_service_covers_it() {
        for host in [
            "pg-rw",
            "pg-rw.shop",
            "PG-RW.shop.svc\n",
            "pg-0.pg-rw.shop.svc.cluster.local.",
            "10.96.0.9",
        ] {
            assert!(covers("shop", Some(host)), "{host}");
        }
        assert!(covers("backups", Some("pg-rw.shop.svc")));
        assert!(covers("shop", None));
    }

    #[test]
    fn a_namesake_elsewhere_does_not() {
        for host in [
            "pg-rw.staging",
            "pg-rw.shop.example.com",
            "pg-rw2",
            "pg-rw.staging.svc",
        ] {
            assert!(!covers("shop", Some(host)), "{host}");
        }
        assert!(!covers("staging", Some("pg-rw")));
        assert!(!covers("staging", None));
    }
}
