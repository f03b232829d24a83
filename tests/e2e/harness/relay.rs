//! A TCP relay to a port of the node. A test can break its connections, or hold what a client asks of PostgreSQL.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{NODE, free_port};

const CANCEL_REQUEST: u32 = 80_877_102;
const PROTOCOL_MAJOR: u32 = 3;

pub struct Relay {
    pub port: u16,
    target: u16,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

/// What a client asks of PostgreSQL.
pub enum Asked<'a> {
    Cancel,
    Statement { application: &'a str, sql: &'a str },
}

impl Relay {
    pub fn to(target: u16) -> Self {
        Self::start(target, |client, server| {
            std::io::copy(client, server).map(drop)
        })
    }

    /// For PostgreSQL without TLS. A request is passed on once `watch` has returned, unless that says to hang up.
    pub fn watching(target: u16, watch: impl Fn(Asked) -> Verdict + Send + Sync + 'static) -> Self {
        Self::start(target, move |client, server| {
            forward_messages(client, server, &watch)
        })
    }

    fn start(
        target: u16,
        forward: impl Fn(&mut TcpStream, &mut TcpStream) -> std::io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let relay = Self {
            port: free_port(),
            target,
            clients: Arc::default(),
        };
        let listener = TcpListener::bind((NODE, relay.port)).unwrap();
        let clients = relay.clients.clone();
        let forward = Arc::new(forward);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect((NODE, target)) else {
                    continue;
                };
                let both_ends = || {
                    [&client, &server].map(|end| {
                        end.set_nodelay(true).ok();
                        end.try_clone().unwrap()
                    })
                };
                let [mut from, mut to] = both_ends();
                let forward = forward.clone();
                std::thread::spawn(move || {
                    (forward(&mut from, &mut to), to.shutdown(Shutdown::Both))
                });
                let [mut to, mut from] = both_ends();
                std::thread::spawn(move || {
                    (
                        std::io::copy(&mut from, &mut to),
                        to.shutdown(Shutdown::Both),
                    )
                });
                clients.lock().unwrap().push(client);
            }
        });
        relay
    }

    /// A URL of the target, changed to lead through the relay.
    pub fn route(&self, url: &str) -> String {
        url.replace(&format!(":{}/", self.target), &format!(":{}/", self.port))
    }

    pub fn hang_up(&self) {
        self.clients
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.hang_up();
    }
}

#[derive(PartialEq)]
pub enum Verdict {
    Pass,
    HangUp,
}

fn forward_messages(
    client: &mut TcpStream,
    server: &mut TcpStream,
    watch: &impl Fn(Asked) -> Verdict,
) -> std::io::Result<()> {
    // Up to the startup message, no message has a byte for its type.
    let application = loop {
        let message = read_message(client, 0)?;
        let code = u32::from_be_bytes(message[4..8].try_into().unwrap());
        if code == CANCEL_REQUEST && watch(Asked::Cancel) == Verdict::HangUp {
            return Ok(());
        }
        server.write_all(&message)?;
        if code >> 16 == PROTOCOL_MAJOR {
            let parameters = String::from_utf8_lossy(&message[8..]);
            let mut from_name = parameters
                .split('\0')
                .skip_while(|word| *word != "application_name");
            break from_name.nth(1).unwrap_or_default().to_owned();
        }
    };
    loop {
        let message = read_message(client, 1)?;
        // A simple query, or the first message of an extended one.
        if matches!(message[0], b'Q' | b'P') {
            let sql = String::from_utf8_lossy(&message[5..]);
            if watch(Asked::Statement {
                application: &application,
                sql: &sql,
            }) == Verdict::HangUp
            {
                return Ok(());
            }
        }
        server.write_all(&message)?;
    }
}

fn read_message(client: &mut TcpStream, type_bytes: usize) -> std::io::Result<Vec<u8>> {
    let mut message = vec![0; type_bytes + 4];
    client.read_exact(&mut message)?;
    let length = u32::from_be_bytes(message[type_bytes..].try_into().unwrap());
    message.resize(type_bytes + length as usize, 0);
    client.read_exact(&mut message[type_bytes + 4..])?;
    Ok(message)
}
