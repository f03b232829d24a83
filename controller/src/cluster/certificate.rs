//! Generates the TLS certificate of a cluster that does not name its own.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use kube::ResourceExt;
use pg_api::PostgresCluster;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};

use super::metadata::{host, suffix};

const YEARS_VALID: i32 = 20;

/// The contents of the TLS Secret. The authority's key signs one certificate, and is not kept.
pub fn generate(cluster: &PostgresCluster) -> Result<BTreeMap<String, String>, rcgen::Error> {
    let name = cluster.name_any();
    let mut authority = params(format!("{name} authority"), Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = params(name + suffix::READ_WRITE_SERVICE, dns_names(cluster))?;
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = server.signed_by(&key, &authority)?;
    Ok(BTreeMap::from([
        ("ca.crt".into(), authority.pem()),
        ("tls.crt".into(), certificate.pem()),
        ("tls.key".into(), key.serialize_pem()),
    ]))
}

fn params(common_name: String, dns_names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let year = i32::from(Timestamp::now().to_zoned(TimeZone::UTC).year());
    let mut params = CertificateParams::new(dns_names)?;
    let subject = &mut params.distinguished_name;
    subject.push(DnType::CommonName, common_name);
    params.not_before = rcgen::date_time_ymd(year - 1, 12, 1);
    params.not_after = rcgen::date_time_ymd(year + YEARS_VALID, 1, 1);
    Ok(params)
}

/// Every name by which a client can reach a Service or a pod, from the shortest to the full one.
fn dns_names(cluster: &PostgresCluster) -> Vec<String> {
    let hosts = [
        host(cluster, suffix::READ_WRITE_SERVICE),
        host(cluster, suffix::READ_ONLY_SERVICE),
        format!("*.{}", host(cluster, suffix::HEADLESS_SERVICE)),
    ];
    let mut names = Vec::new();
    for host in hosts {
        let shorter = host.match_indices('.').map(|(dot, _)| &host[..dot]);
        names.extend(shorter.filter(|&name| name != "*").map(String::from));
        names.push(format!("{host}.cluster.local"));
        names.push(host);
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_certificate_has_short_and_full_names_but_no_bare_wildcard() {
        let mut cluster = PostgresCluster::new("db", Default::default());
        cluster.metadata.namespace = Some("n".into());
        assert_eq!(
            dns_names(&cluster).join(" "),
            "db-rw db-rw.n db-rw.n.svc.cluster.local db-rw.n.svc \
             db-ro db-ro.n db-ro.n.svc.cluster.local db-ro.n.svc \
             *.db-pods *.db-pods.n *.db-pods.n.svc.cluster.local *.db-pods.n.svc"
        );
    }
}
