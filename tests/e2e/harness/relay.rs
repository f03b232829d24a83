//! A TCP relay to a port of the node, whose connections a test can break.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::{NODE, free_port};

pub struct Relay {
    pub port: u16,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let relay = Self { port: free_port(), clients: Arc::default() };
        let (listener, clients) = (TcpListener::bind((NODE, relay.port)).unwrap(), relay.clients.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect((NODE, target)).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                clients.lock().unwrap().push(client);
            }
        });
        relay
    }

    pub fn hang_up(&self) {
        self.clients.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}
