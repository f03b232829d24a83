//! The Helm chart: the installation's own objects, with Helm's expressions where the settings go.

use pg_api::names::SYSTEM_NAMESPACE;
use serde_json::json;

use crate::{Settings, VERSION, rbac, to_yaml, workload};

const VALUES: &str = "\
# The image, where the cluster can pull it. It is required.
image: \"\"
# A Secret in kubectl-pg-system to pull it with.
imagePullSecret: \"\"
# The namespaces to serve, with Roles alone. With none, all are served.
watch: []
# Leave out PostgresCluster and the rights that it needs.
backupsOnly: false
# How many backups may run at once.
maxJobs: 10
# The id of an installation that is gone, whose backups this one may then prune and delete.
installation: \"\"
";

/// Each takes the place of a quoted or bare word in the YAML.
const EXPRESSIONS: [(&str, &str); 4] = [
    (
        "THE_IMAGE",
        "{{ required \"set image to where the cluster can pull it\" .Values.image | quote }}",
    ),
    (
        "THE_ARGUMENTS",
        "{{ compact (list (print \"--max-jobs=\" .Values.maxJobs) \
        (and .Values.watch (print \"--watch=\" (join \",\" .Values.watch))) \
        (ternary \"--backups-only\" \"\" .Values.backupsOnly) \
        (and .Values.installation (print \"--installation=\" .Values.installation))) | toJson }}",
    ),
    (
        "THE_PULL_SECRETS",
        "[{{ with .Values.imagePullSecret }}{name: {{ quote . }} }{{ end }}]",
    ),
    ("THE_NAMESPACE", "{{ quote . }}"),
];

/// Paths within the chart, and their content.
pub fn files() -> Result<Vec<(&'static str, String)>, String> {
    let about = json!({
        "apiVersion": "v2", "name": "kubectl-pg", "version": VERSION, "appVersion": VERSION, "kubeVersion": ">=1.31.0-0",
        "description": "Back up PostgreSQL to S3, and restore it",
    });
    // Helm upgrades definitions only as templates, and would then delete them, with every object, on uninstall.
    let mut definitions = pg_api::crd::all();
    definitions.iter_mut().for_each(|crd| {
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"})
    });
    let mut workload = workload(&Settings {
        image: "THE_IMAGE".into(),
        ..Default::default()
    });
    let pod = &mut workload[1]["spec"]["template"]["spec"];
    (pod["containers"][0]["args"], pod["imagePullSecrets"]) =
        (json!("THE_ARGUMENTS"), json!("THE_PULL_SECRETS"));
    let guard = format!(
        "{{{{- if ne .Release.Namespace \"{SYSTEM_NAMESPACE}\" }}}}{{{{ fail \"add --namespace {SYSTEM_NAMESPACE} --create-namespace\" }}}}{{{{ end }}}}\n"
    );
    let roles = |backups_only| {
        Ok::<_, String>(format!(
            "{}{{{{- range .Values.watch }}}}\n---\n{}{{{{- else }}}}\n---\n{}{{{{- end }}}}\n",
            to_yaml(&[rbac::of_people(backups_only), rbac::at_home()].concat())?,
            to_yaml(&rbac::at_work(Some("THE_NAMESPACE"), backups_only))?,
            to_yaml(&rbac::at_work(None, backups_only))?
        ))
    };
    let either = |backups_only: String, all: String| {
        format!(
            "{{{{ if .Values.backupsOnly }}}}\n{backups_only}{{{{ else }}}}\n{all}{{{{ end }}}}\n"
        )
    };
    let of_clusters = definitions.split_off(pg_api::crd::of_backups().len());
    let fill = |text: String| {
        EXPRESSIONS.iter().fold(text, |text, (word, expression)| {
            text.replace(word, expression)
        })
    };
    Ok(vec![
        ("Chart.yaml", to_yaml(&[about])?),
        ("values.yaml", VALUES.into()),
        ("templates/crds.yaml", to_yaml(&definitions)?),
        (
            "templates/rbac.yaml",
            fill(either(roles(true)?, roles(false)?)),
        ),
        (
            "templates/cluster-crd.yaml",
            either(String::new(), to_yaml(&of_clusters)?),
        ),
        (
            "templates/deployment.yaml",
            fill(to_yaml(&workload)?) + &guard,
        ),
    ])
}
