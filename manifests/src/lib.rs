//! The objects that install the controller. Both `kubectl pg install` and the generated files in
//! `manifests/` come from here.

pub mod chart;
pub mod controller;
mod metadata;
pub mod olm;
mod options;
pub mod rbac;
pub mod reference;
mod yaml;

use serde_json::Value;

pub use self::metadata::{NAME_LABEL, VERSION, VERSION_LABEL};
pub use self::options::InstallOptions;
pub use self::yaml::to_yaml;

/// All objects of an installation, in an order in which they can be applied.
pub fn objects(options: &InstallOptions) -> Vec<Value> {
    let mut objects = if options.backups_only {
        pg_api::crd::of_backups()
    } else {
        pg_api::crd::all()
    };
    if !options.watch.is_empty() {
        let for_all_namespaces = pg_api::crd::of_policies();
        objects.retain(|crd| *crd != for_all_namespaces);
        objects.push(pg_api::crd::of_refused_policies());
    }
    objects.push(controller::namespace());
    objects.extend(rbac::user_roles(options.backups_only));
    objects.extend(rbac::controller_objects(
        &options.watch,
        options.backups_only,
    ));
    objects.push(controller::service());
    objects.push(controller::deployment(options));
    objects
}
