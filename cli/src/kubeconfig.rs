//! Loading the kubeconfig, as the global flags ask for it.

use std::time::Duration;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::flags::Global;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// In a pod that has no kubeconfig, this uses the pod's service account.
pub async fn load(flags: &Global) -> Result<Config, String> {
    let file = match &flags.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let mut config = match file {
        Ok(file) => from_file(file, flags).await?,
        Err(error) if refer_to_a_kubeconfig(flags) => return Err(error.to_string()),
        Err(error) => Config::incluster().map_err(|_| error.to_string())?,
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    if flags.as_user.is_some() {
        config.auth_info.impersonate.clone_from(&flags.as_user);
    }
    if !flags.as_group.is_empty() {
        config.auth_info.impersonate_groups = Some(flags.as_group.clone());
    }
    Ok(config)
}

async fn from_file(file: Kubeconfig, flags: &Global) -> Result<Config, String> {
    let options = KubeConfigOptions {
        context: flags.context.clone(),
        cluster: flags.cluster.clone(),
        user: flags.user.clone(),
    };
    Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| error.to_string())
}

fn refer_to_a_kubeconfig(flags: &Global) -> bool {
    flags.kubeconfig.is_some()
        || flags.context.is_some()
        || flags.cluster.is_some()
        || flags.user.is_some()
}
