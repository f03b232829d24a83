//! The instance's log, whose lines appear among those of PostgreSQL.

use k8s_openapi::jiff::Timestamp;

pub fn log(message: &str) {
    let time = Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.3f UTC");
    eprintln!("{time} pg-instance: {message}");
}
