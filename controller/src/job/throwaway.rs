//! The server that a verification restores into. It runs the source's own functions, so its container has no
//! credentials and no API token, and it listens only within the pod.

use k8s_openapi::api::core::v1::{
    Container, EphemeralVolumeSource, PersistentVolumeClaimSpec, PersistentVolumeClaimTemplate,
    PodSecurityContext, PodSpec, SecurityContext, Volume, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use pg_api::pod::{container_security, pod_security};
use pg_api::verification::{ScratchVolume, Verification};

use super::pod::resources;
use super::volumes::{in_memory, mounted};

pub const CONTAINER: &str = "postgres";

/// SIGTERM would make the server wait for its sessions, and write out data that nobody wants.
const SCRIPT: &str = r#"
rm -rf /scratch/data
initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C --pgdata=/scratch/data
trap exit TERM
postgres -D /scratch/data "$@" &
wait $!"#;

const SETTINGS: [&str; 8] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "full_page_writes=off",
    "autovacuum=off",
    "max_locks_per_transaction=256",
    "dynamic_shared_memory_type=mmap",
    // A failed statement's text can have rows or a user mapping's password in it.
    "log_min_messages=fatal",
];

pub fn add(pod: &mut PodSpec, settings: &Verification, major: u32) {
    let own = settings
        .parameters
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let arguments = SETTINGS
        .map(String::from)
        .into_iter()
        .chain(own)
        .flat_map(|setting| ["-c".into(), setting]);
    let command = ["sh", "-ec", SCRIPT, CONTAINER]
        .map(String::from)
        .into_iter()
        .chain(arguments);
    let scratch = Volume {
        empty_dir: Some(Default::default()),
        ..Default::default()
    };
    let (volumes, mounts): (Vec<_>, _) = [
        mounted(
            "scratch",
            "/scratch",
            settings.volume.as_ref().map_or(scratch, claim),
        ),
        mounted("server-tmp", "/tmp", in_memory()),
    ]
    .into_iter()
    .unzip();
    let user = Some(settings.run_as_user).filter(|&id| id > 0);
    pod.volumes.get_or_insert_default().extend(volumes);
    pod.security_context = Some(PodSecurityContext {
        fs_group: user,
        ..pod_security()
    });
    // As a sidecar it ends when the executor does.
    pod.init_containers = Some(vec![Container {
        name: CONTAINER.into(),
        image: Some(
            settings
                .image
                .clone()
                .unwrap_or(format!("postgres:{major}")),
        ),
        // The kubelet would expand `$(NAME)`.
        command: Some(command.map(|word| word.replace('$', "$$")).collect()),
        restart_policy: Some("Always".into()),
        resources: Some(resources(settings.resources.as_ref(), ["256Mi", "1Gi"])),
        security_context: Some(SecurityContext {
            run_as_user: user,
            ..container_security()
        }),
        volume_mounts: Some(mounts),
        ..Default::default()
    }]);
}

fn claim(volume: &ScratchVolume) -> Volume {
    let requests = Some([("storage".into(), Quantity(volume.size.clone()))].into());
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        storage_class_name: volume.storage_class_name.clone(),
        resources: Some(VolumeResourceRequirements {
            requests,
            limits: None,
        }),
        ..Default::default()
    };
    let volume_claim_template = Some(PersistentVolumeClaimTemplate {
        spec,
        metadata: None,
    });
    Volume {
        ephemeral: Some(EphemeralVolumeSource {
            volume_claim_template,
        }),
        ..Default::default()
    }
}
