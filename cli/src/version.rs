//! `kubectl pg version`.

use pg_manifests::VERSION;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::install::controller::Controller;
use crate::kubernetes::Session;
use crate::output::{describe, findings};

#[derive(clap::Args)]
pub struct Version {
    /// Show only the plugin's version. This needs no cluster.
    #[arg(long)]
    client: bool,
}

impl Version {
    pub async fn run(self, session: &Session) -> Result {
        let mut fields = vec![("Plugin", VERSION.to_owned())];
        let mut report = json!({"plugin": VERSION, "controller": Value::Null});
        if !self.client {
            let description = match Controller::read(session).await {
                Ok(Some(controller)) => {
                    let version = controller.version;
                    let image = controller.options.image;
                    report["controller"] = json!({"version": version, "image": image});
                    format!("{version} ({image})")
                }
                Ok(None) => "not installed".into(),
                Err(Error::Failed { cause, .. }) => format!("unknown: {cause}"),
                Err(_) => String::new(),
            };
            fields.push(("Controller", description));
        }
        findings::print(session, &report, &describe::fields(&fields))
    }
}
