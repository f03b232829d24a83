//! A bucket of a test's own in the testbed's MinIO, and the executor on its own.

use serde_json::{Value, json};

use super::process::{Cmd, run};
use super::testbed::{NODE, state_path, testbed, unique};
use super::values::text;

pub struct Bucket {
    pub name: String,
}

/// MinIO's client. The alias `s3` stands for the testbed's server. URLs such as `s3://B/K` are
/// rewritten to `s3/B/K`.
pub fn mc(words: &str) -> Cmd {
    let id = testbed("AWS_ACCESS_KEY_ID");
    let key = testbed("AWS_SECRET_ACCESS_KEY");
    run("mc --quiet --no-color --config-dir")
        .arg(state_path("mc"))
        .env("MC_HOST_s3", format!("http://{id}:{key}@{NODE}:9000"))
        .words(&words.replace("s3://", "s3/"))
}

impl Bucket {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(flags: &str) -> Self {
        let name = unique("test");
        mc(&format!("mb {flags} s3/{name}")).ok();
        Self { name }
    }

    pub fn url(&self) -> String {
        format!("s3://{}", self.name)
    }

    /// The URLs of all its objects, in order.
    pub fn objects(&self) -> Vec<String> {
        let listing = mc(&format!("ls --recursive --json {}", self.url()))
            .ok()
            .out;
        let url = |line| {
            let entry: Value = serde_json::from_str(line).unwrap();
            format!("{}/{}", self.url(), text(&entry["key"]))
        };
        listing.lines().map(url).collect()
    }

    /// The URLs of the folders that have a manifest, oldest first.
    pub fn backups(&self) -> Vec<String> {
        self.objects()
            .iter()
            .filter_map(|url| url.strip_suffix("/manifest.json"))
            .map(Into::into)
            .collect()
    }

    /// The URLs of the objects that have a backup's rows.
    pub fn chunks(&self, backup: &str) -> Vec<String> {
        self.objects()
            .into_iter()
            .filter(|url| url.starts_with(backup) && url.contains("/data/"))
            .collect()
    }

    /// Makes an access key that allows only these actions in the bucket. Its secret equals its id.
    pub fn key_for(&self, actions: &[&str]) -> String {
        let name = &self.name;
        let resources = [
            format!("arn:aws:s3:::{name}"),
            format!("arn:aws:s3:::{name}/*"),
        ];
        let statement = json!({"Effect": "Allow", "Action": actions, "Resource": resources});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]});
        key_with(&policy)
    }

    pub fn back_up(&self, from: &str, flags: &str) -> Cmd {
        run("pg-executor backup --from")
            .arg(from)
            .arg("--to")
            .arg(self.url())
            .words(flags)
    }

    /// Takes a backup that must succeed, and gives its URL.
    #[track_caller]
    pub fn backup_of(&self, from: &str, flags: &str) -> String {
        text(&self.back_up(from, flags).json()["url"]).into()
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // This fails for a bucket with object lock, which stays until the testbed is stopped.
        mc(&format!("rb --force {}", self.url())).finish();
    }
}

/// Makes an access key that has this policy. Its secret equals its id.
pub fn key_with(policy: &Value) -> String {
    let id = unique("key");
    mc(&format!("admin user add s3 {id} {id}")).ok();
    mc(&format!("admin policy create s3 {id} /dev/stdin"))
        .input(policy.to_string())
        .ok();
    mc(&format!("admin policy attach s3 {id} --user {id}")).ok();
    id
}

pub fn read_object(url: &str) -> Vec<u8> {
    mc(&format!("cat {url}")).ok().bytes
}

pub fn write_object(url: &str, content: Vec<u8>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    mc(&format!("cp {} {url}", file.path().display())).ok();
}

pub fn edit_json(url: &str, edit: impl FnOnce(&mut Value)) {
    let mut content = serde_json::from_slice(&read_object(url)).unwrap();
    edit(&mut content);
    write_object(url, content.to_string().into());
}

pub fn flip_a_byte(url: &str) {
    let mut content = read_object(url);
    let middle = content.len() / 2;
    content[middle] ^= 1;
    write_object(url, content);
}

pub fn manifest(backup: &str) -> Value {
    serde_json::from_slice(&read_object(&format!("{backup}/manifest.json"))).unwrap()
}

pub fn restore(backup: &str, to: &str) -> Cmd {
    run("pg-executor restore --from")
        .arg(backup)
        .arg("--to")
        .arg(to)
}
