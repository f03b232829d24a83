//! The Helm chart: the usual objects, with Helm expressions in place of the options.

use pg_api::names::SYSTEM_NAMESPACE;
use serde_json::{Value, json};

use crate::metadata::VERSION;
use crate::options::InstallOptions;
use crate::yaml::to_yaml;
use crate::{controller, rbac};

const VALUES: &str = "\
# The image, in a registry that the cluster can pull from. It is required.
image: \"\"
# A Secret for pulling the image. Create it in kubectl-pg-system, and in each namespace that you use.
imagePullSecret: \"\"
# Watch only these namespaces, with Roles and no ClusterRole. An empty list means all namespaces.
watch: []
# Leave out PostgresCluster and the permissions that it needs.
backupsOnly: false
# How many backups may run at once.
maxJobs: 10
# The ID of an installation that no longer exists, so that its backups can be pruned and deleted.
installation: \"\"
";

/// The placeholders in the objects, and the Helm expressions that replace them in the YAML.
const EXPRESSIONS: [(&str, &str); 4] = [
    (
        "THE_IMAGE",
        "{{ required \"set image to where the cluster can pull it\" .Values.image | quote }}",
    ),
    (
        "THE_ARGUMENTS",
        "{{ compact (list (print \"--max-jobs=\" .Values.maxJobs) \
        (and .Values.watch (print \"--watch=\" (join \",\" .Values.watch))) \
        (and .Values.imagePullSecret (print \"--image-pull-secret=\" .Values.imagePullSecret)) \
        (ternary \"--backups-only\" \"\" .Values.backupsOnly) \
        (and .Values.installation (print \"--installation=\" .Values.installation))) | toJson }}",
    ),
    (
        "THE_PULL_SECRETS",
        "[{{ with .Values.imagePullSecret }}{name: {{ quote . }} }{{ end }}]",
    ),
    ("THE_NAMESPACE", "{{ quote . }}"),
];

/// Each file's path within the chart, and its content.
pub fn files() -> Result<Vec<(&'static str, String)>, String> {
    let chart = json!({
        "apiVersion": "v2",
        "name": "kubectl-pg",
        "version": VERSION,
        "appVersion": VERSION,
        "kubeVersion": ">=1.31.0-0",
        "description": "Back up PostgreSQL to S3, and restore it",
    });
    let policies = pg_api::crd::of_policies();
    let mut backup_crds = pg_api::crd::of_backups();
    backup_crds.retain(|crd| *crd != policies);
    let policy_crd = [
        "{{ if .Values.watch }}\n",
        &crd_template(vec![pg_api::crd::of_refused_policies()])?,
        "{{ else }}\n",
        &crd_template(vec![policies])?,
        "{{ end }}\n",
    ];
    let rbac = if_backups_only(&rbac_template(true)?, &rbac_template(false)?);
    let cluster_crds = if_backups_only("", &crd_template(vec![pg_api::crd::of_clusters()])?);
    Ok(vec![
        ("Chart.yaml", to_yaml(&[chart])?),
        ("values.yaml", VALUES.into()),
        ("templates/crds.yaml", crd_template(backup_crds)?),
        ("templates/policy-crd.yaml", policy_crd.concat()),
        ("templates/rbac.yaml", rbac),
        ("templates/cluster-crd.yaml", cluster_crds),
        ("templates/deployment.yaml", deployment_template()?),
    ])
}

/// Helm upgrades CRDs only if they are templates. Without the annotation, it would then delete them
/// on uninstall, and every object with them.
fn crd_template(mut crds: Vec<Value>) -> Result<String, String> {
    for crd in &mut crds {
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    }
    to_yaml(&crds)
}

fn rbac_template(backups_only: bool) -> Result<String, String> {
    let mut always = rbac::user_roles(backups_only);
    always.extend(rbac::system_namespace_objects());
    let for_one_namespace = rbac::watch_role(Some("THE_NAMESPACE"), backups_only);
    let for_all_namespaces = rbac::watch_role(None, backups_only);

    let mut template = to_yaml(&always)?;
    template += "{{- range .Values.watch }}\n---\n";
    template += &to_yaml(&for_one_namespace)?;
    template += "{{- else }}\n---\n";
    template += &to_yaml(&for_all_namespaces)?;
    template += "{{- end }}\n";
    Ok(replace_placeholders(template))
}

fn deployment_template() -> Result<String, String> {
    let mut deployment = controller::deployment(&InstallOptions {
        image: "THE_IMAGE".into(),
        ..Default::default()
    });
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["containers"][0]["args"] = json!("THE_ARGUMENTS");
    pod["imagePullSecrets"] = json!("THE_PULL_SECRETS");

    let mut template = replace_placeholders(to_yaml(&[controller::service(), deployment])?);
    // The controller works only in its own namespace.
    template += &format!("{{{{- if ne .Release.Namespace \"{SYSTEM_NAMESPACE}\" }}}}");
    template +=
        &format!("{{{{ fail \"add --namespace {SYSTEM_NAMESPACE} --create-namespace\" }}}}");
    template += "{{ end }}\n";
    Ok(template)
}

fn if_backups_only(then: &str, otherwise: &str) -> String {
    [
        "{{ if .Values.backupsOnly }}\n",
        then,
        "{{ else }}\n",
        otherwise,
        "{{ end }}\n",
    ]
    .concat()
}

fn replace_placeholders(mut template: String) -> String {
    for (placeholder, expression) in EXPRESSIONS {
        template = template.replace(placeholder, expression);
    }
    template
}
