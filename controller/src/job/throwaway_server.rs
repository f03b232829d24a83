//! The temporary server of a verification or a recovery. It runs code from the backup, so its container
//! has no credentials and no API token, and listens only inside the pod.

use k8s_openapi::api::core::v1::{
    Container, EphemeralVolumeSource, PersistentVolumeClaimTemplate,
    PersistentVolumeClaimVolumeSource, PodSecurityContext, PodSpec, SecurityContext, Volume,
    VolumeMount,
};
use pg_api::image;
use pg_api::pod::{container_security, pod_security};
use pg_api::task::{Task, Work, mounts};
use pg_api::verification::{Depth, Verification};

use super::pod::{SERVER_MEMORY, claim_spec, resources};
use super::volumes::{in_memory, mounted};

pub const CONTAINER: &str = "postgres";

/// The shell handles SIGTERM and exits at once. The server would wait for its sessions, and then
/// write data that nobody needs.
const EMPTY_SERVER: &str = r#"
rm -rf /scratch/data
initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C --pgdata=/scratch/data
trap exit TERM
postgres -D /scratch/data "$@" &
wait $!"#;

const SETTINGS: [&str; 10] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "full_page_writes=off",
    "autovacuum=off",
    "max_locks_per_transaction=256",
    "dynamic_shared_memory_type=mmap",
    // The text of a failed statement can contain rows, or the password of a user mapping.
    "log_min_messages=fatal",
    // A scheduled job would change the restored rows before they are compared.
    "cron.launch_active_jobs=off",
    "timescaledb.max_background_workers=0",
];

/// Runs each script that the executor puts into SCRIPTS, once. A script that had begun before this
/// container did was killed.
const RUN_SCRIPTS: &str = r#"
trap exit TERM
cd /tmp
while true; do
  for script in "$SCRIPTS"/*.sh; do
    step=${script##*/}
    step=$RESULTS/${step%.sh}
    if [ ! -f "$script" ] || [ -e "$step.exit" ]; then continue; fi
    code=137
    if [ ! -e "$step.log" ]; then
      sh -e "$script" "$@" >"$step.log" 2>&1 &
      wait $! && code=0 || code=$?
    fi
    cat "$step.log"
    echo $code >"$step.new"
    mv "$step.new" "$step.exit"
  done
  sleep 0.1
done"#;

pub struct ThrowawayServer<'a> {
    settings: &'a Verification,
    image: String,
    volume: Volume,
    /// True if the executor fills its data folder. Otherwise it starts empty.
    replays: bool,
    /// True if the executor keeps a backup of it on its volume.
    stages: bool,
}

impl<'a> ThrowawayServer<'a> {
    /// `None` if the task needs none.
    pub fn of(task: &'a Task) -> Option<Self> {
        let settings = &task.connection.verification;
        let (image, volume) = match &task.work {
            Work::Verify {
                depth: Depth::Full,
                major,
                ..
            }
            | Work::RestoreFromArchive { major, .. } => {
                let default_image = image::official(&major.to_string());
                let mut image = settings.image.clone().unwrap_or(default_image);
                // A base backup from before a major upgrade needs its own major version.
                if task.work.replays() {
                    image = image::with_major(&image, *major);
                }
                (image, scratch_volume(settings))
            }
            Work::Recover(recover) => (settings.image.clone()?, existing_volume(&recover.claim)),
            _ => return None,
        };
        Some(Self {
            settings,
            image,
            volume,
            replays: task.work.replays(),
            stages: matches!(task.work, Work::RestoreFromArchive { .. }),
        })
    }

    /// Adds the server to the pod as a sidecar, so that it stops when the executor exits.
    pub fn add_to(self, pod: &mut PodSpec) {
        let settings = self.settings;
        // 0 leaves the choice of the user to the image or the platform.
        let user = Some(settings.run_as_user).filter(|&id| id > 0);
        pod.security_context = Some(PodSecurityContext {
            fs_group: user,
            // A server takes only a data folder that its own user owns.
            run_as_user: user.filter(|_| self.replays),
            ..pod_security()
        });
        let command = Some(self.command());
        let (scratch, mut scratch_mount) = mounted("scratch", mounts::SCRATCH, self.volume);
        if self.stages {
            set_aside_staging(pod, &mut scratch_mount);
        }
        let (tmp, tmp_mount) = mounted("server-tmp", "/tmp", in_memory());
        pod.volumes.get_or_insert_default().extend([scratch, tmp]);
        let mut volume_mounts = vec![scratch_mount.clone(), tmp_mount];
        if self.replays {
            volume_mounts.extend(share_with_the_executor(pod, scratch_mount));
        }
        pod.init_containers = Some(vec![Container {
            name: CONTAINER.into(),
            image: Some(self.image),
            command,
            restart_policy: Some("Always".into()),
            resources: Some(resources(settings.resources.as_ref(), SERVER_MEMORY)),
            security_context: Some(SecurityContext {
                run_as_user: user,
                ..container_security()
            }),
            volume_mounts: Some(volume_mounts),
            ..Default::default()
        }]);
    }

    fn command(&self) -> Vec<String> {
        let (script, our_settings) = if self.replays {
            let folders = format!("\nSCRIPTS={} RESULTS={}", mounts::SCRIPTS, mounts::RESULTS);
            (folders + RUN_SCRIPTS, &[][..])
        } else {
            (EMPTY_SERVER.into(), &SETTINGS[..])
        };
        let script = format!("{}{script}", image::ENSURE_USER_NAME);
        let mut words = ["sh", "-ec", &script, CONTAINER].map(String::from).to_vec();
        for &setting in our_settings {
            words.extend(["-c".into(), setting.into()]);
        }
        for (name, value) in &self.settings.parameters {
            words.extend(["-c".into(), format!("{name}={value}")]);
        }
        // The kubelet expands `$(NAME)` in a command, unless the `$` is doubled.
        words.iter().map(|word| word.replace('$', "$$")).collect()
    }
}

/// The server must not reach the backup that the executor takes of it, and then restores.
fn set_aside_staging(pod: &mut PodSpec, scratch: &mut VolumeMount) {
    scratch.sub_path = Some("server".into());
    let staging = VolumeMount {
        mount_path: mounts::STAGING.into(),
        sub_path: Some("staging".into()),
        ..scratch.clone()
    };
    for executor in &mut pod.containers {
        executor
            .volume_mounts
            .get_or_insert_default()
            .push(staging.clone());
    }
}

/// Returns the server's further mounts.
fn share_with_the_executor(pod: &mut PodSpec, scratch: VolumeMount) -> [VolumeMount; 2] {
    let (scripts, scripts_mount) = mounted("scripts", mounts::SCRIPTS, in_memory());
    let (results, results_mount) = mounted("results", mounts::RESULTS, on_the_nodes_disk());
    pod.volumes
        .get_or_insert_default()
        .extend([scripts, results]);
    let read_only = |mount: &VolumeMount| VolumeMount {
        read_only: Some(true),
        ..mount.clone()
    };
    for executor in &mut pod.containers {
        let shared = [
            scratch.clone(),
            scripts_mount.clone(),
            read_only(&results_mount),
        ];
        executor
            .volume_mounts
            .get_or_insert_default()
            .extend(shared);
    }
    [read_only(&scripts_mount), results_mount]
}

fn on_the_nodes_disk() -> Volume {
    Volume {
        empty_dir: Some(Default::default()),
        ..Default::default()
    }
}

fn existing_volume(claim: &str) -> Volume {
    let source = PersistentVolumeClaimVolumeSource {
        claim_name: claim.into(),
        read_only: None,
    };
    Volume {
        persistent_volume_claim: Some(source),
        ..Default::default()
    }
}

fn scratch_volume(settings: &Verification) -> Volume {
    let Some(volume) = &settings.volume else {
        return on_the_nodes_disk();
    };
    let claim = PersistentVolumeClaimTemplate {
        spec: claim_spec(&volume.size, volume.storage_class_name.clone()),
        metadata: None,
    };
    Volume {
        ephemeral: Some(EphemeralVolumeSource {
            volume_claim_template: Some(claim),
        }),
        ..Default::default()
    }
}
