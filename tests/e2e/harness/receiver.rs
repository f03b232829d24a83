//! A mock of a webhook and of a ping URL, which records what it is sent.

use std::io::BufReader;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::proxy::{answer, read_request};
use super::testbed::{NODE, free_port};
use super::wait::{record, wait_for};

pub struct Receiver {
    pub url: String,
    /// The path and the body of each request.
    requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Receiver {
    /// It answers every request with this status.
    pub fn start(status: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind((NODE, port)).unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = requests.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (head, body) = read_request(&mut BufReader::new(&client)).unwrap();
                let path = head.split(' ').nth(1).unwrap_or_default().to_owned();
                let body = String::from_utf8(body).unwrap();
                recorded.lock().unwrap().push((path, body));
                answer(&client, status, "").ok();
            }
        });
        Self {
            url: format!("http://{NODE}:{port}"),
            requests,
        }
    }

    /// The bodies that were sent to this path, oldest first.
    pub fn bodies(&self, path: &str) -> Vec<String> {
        let mut requests = self.requests.lock().unwrap().clone();
        record("the receiver's requests", format!("{requests:?}"));
        requests.retain(|(to, _)| to == path);
        requests.into_iter().map(|(_, body)| body).collect()
    }

    /// Waits for the body that has so many before it.
    #[track_caller]
    pub fn wait_for(&self, path: &str, bodies_before: usize) -> String {
        wait_for(&format!("a request to {path}"), || {
            self.bodies(path).into_iter().nth(bodies_before)
        })
    }
}
