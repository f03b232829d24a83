//! The controller: turns Backups and Restores into Jobs, and reports what their executors cannot.

mod account;
mod context;
mod events;
mod run;
mod settings;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use pg_api::{Backup, BackupStore, PostgresConnection, Restore};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::context::{Context, Options};

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,pg_controller=info".into());
    tracing_subscriber::fmt().with_env_filter(filter).init();
    match serve(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("cannot start: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let context = Arc::new(Context::new(options).await?);
    tracing::info!(installation = context.installation, image = context.executor_image, "watching all namespaces");
    let controllers = async {
        tokio::join!(
            run::control::<Backup>(context.clone()),
            run::control::<Restore>(context.clone()),
            settings::control::<PostgresConnection>(context.clone()),
            settings::control::<BackupStore>(context.clone()),
        )
    };
    // Every step is idempotent, so stopping between any two requests is safe.
    tokio::select! {
        _ = controllers => Err("the watches ended".into()),
        _ = terminate.recv() => Ok(()),
    }
}
