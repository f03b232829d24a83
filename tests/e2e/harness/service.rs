//! An empty bucket in any of the services that the same store tests run on.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::azurite::Azurite;
use super::bucket::{Bucket, mc};
use super::namespace::Namespace;
use super::process::{Cmd, Process, run};
use super::proxy::{Fault, Proxy};
use super::testbed::{NODE, free_port, testbed};
use super::values::text;
use super::wait::wait_until;

pub struct Service {
    /// That of the bucket.
    pub url: String,
    host: &'static str,
    port: u16,
    server: Server,
}

enum Server {
    Minio { _bucket: Bucket },
    SeaweedFs { _process: Process, _folder: TempDir },
    Azurite(Azurite),
}

/// Each constructor takes the address to listen on. The testbed's MinIO is always on the node's.
impl Service {
    pub fn minio(_: &'static str) -> Self {
        let bucket = Bucket::new();
        Self {
            url: bucket.url(),
            host: NODE,
            port: 9000,
            server: Server::Minio { _bucket: bucket },
        }
    }

    pub fn azurite(host: &'static str) -> Self {
        let azurite = Azurite::start(host);
        Self {
            url: format!("az://{}", Azurite::CONTAINER),
            host,
            port: azurite.port,
            server: Server::Azurite(azurite),
        }
    }

    pub fn seaweedfs(host: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let keys = json!({
            "accessKey": testbed("AWS_ACCESS_KEY_ID"),
            "secretKey": testbed("AWS_SECRET_ACCESS_KEY"),
        });
        let actions = ["Admin", "Read", "Write", "List"];
        let identity = json!({"name": "test", "credentials": [keys], "actions": actions});
        let settings = json!({"identities": [identity]});
        std::fs::write(folder.path().join("s3.json"), settings.to_string()).unwrap();
        let [master, volume, filer, port] = std::array::from_fn(|_| free_port());
        let process = run(&format!(
            "weed server -dir=. -ip={host} -s3 -s3.config=s3.json"
        ))
        .words(&format!("-master.port={master} -volume.port={volume}"))
        .words(&format!(
            "-filer.port={filer} -s3.port={port} -s3.port.iceberg=0"
        ))
        .words("-master.volumeSizeLimitMB=64 -volume.max=30 -master.telemetry=false")
        .dir(&folder)
        .start();
        let service = Self {
            url: "s3://backups".into(),
            host,
            port,
            server: Server::SeaweedFs {
                _process: process,
                _folder: folder,
            },
        };
        wait_until("SeaweedFS", || service.mc("mb").succeeds());
        service
    }
}

impl Service {
    /// The keys of the bucket's objects.
    pub fn keys(&self) -> Vec<String> {
        if let Server::Azurite(azurite) = &self.server {
            return azurite.blobs();
        }
        let listing = self.mc("ls --recursive --json").ok().out;
        let key = |line| {
            let entry: Value = serde_json::from_str(line).unwrap();
            text(&entry["key"]).to_owned()
        };
        listing.lines().map(key).collect()
    }

    pub fn proxy(&self, rule: impl Fn(&str) -> Fault + Send + Sync + 'static) -> Proxy {
        Proxy::between(self.host, (self.host, self.port), rule)
    }

    /// Gives the executor the service's endpoint and its keys.
    pub fn reach(&self, executor: Cmd) -> Cmd {
        self.reach_at(&self.address(), executor)
    }

    pub fn reach_through(&self, proxy: &Proxy, executor: Cmd) -> Cmd {
        self.reach_at(&proxy.endpoint, executor)
    }

    /// Adds a store, and a Secret of the same name.
    pub fn add_store(&self, namespace: &Namespace, name: &str, flags: &str) {
        let mut endpoint = self.address();
        if let Server::Azurite(azurite) = &self.server {
            endpoint = azurite.endpoint();
            let values = json!({
                "AZURE_STORAGE_ACCOUNT": Azurite::ACCOUNT,
                "AZURE_STORAGE_KEY": Azurite::key(),
            });
            namespace.secret(name, values);
        } else {
            namespace.root_keys(name);
        }
        namespace
            .pg(&format!("store add {name} --secret {name} {flags}"))
            .words(&format!("--url {} --endpoint {endpoint}", self.url))
            .ok();
    }

    fn address(&self) -> String {
        format!("http://{}:{}", self.host, self.port)
    }

    fn reach_at(&self, address: &str, executor: Cmd) -> Cmd {
        match self.server {
            Server::Azurite(_) => executor
                .env(
                    "AZURE_STORAGE_ENDPOINT",
                    format!("{address}/{}", Azurite::ACCOUNT),
                )
                .env("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT)
                .env("AZURE_STORAGE_KEY", Azurite::key()),
            _ => executor.env("AWS_ENDPOINT_URL", address),
        }
    }

    fn mc(&self, words: &str) -> Cmd {
        let id = testbed("AWS_ACCESS_KEY_ID");
        let key = testbed("AWS_SECRET_ACCESS_KEY");
        let alias = format!("http://{id}:{key}@{}:{}", self.host, self.port);
        mc(&format!("{words} {}", self.url)).env("MC_HOST_s3", alias)
    }
}
