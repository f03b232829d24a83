//! A proxy in front of the real MinIO, which can hold or refuse chosen requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Cmd, NODE, Process, free_port, wait_until};

pub enum Fault {
    None,
    /// Answer with this status and S3 error code.
    Refuse(u16, &'static str),
}

pub struct Proxy {
    pub endpoint: String,
    port: u16,
    closed: Arc<AtomicBool>,
}

type Rule = dyn Fn(&str) -> Fault + Send + Sync;

impl Proxy {
    /// `rule` is given each request's head. It holds the request for as long as it takes.
    pub fn new(rule: impl Fn(&str) -> Fault + Send + Sync + 'static) -> Self {
        let (port, rule, closed) = (free_port(), Arc::new(rule) as Arc<Rule>, Arc::new(AtomicBool::new(false)));
        let (listener, is_closed) = (TcpListener::bind((NODE, port)).unwrap(), closed.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !is_closed.load(Ordering::Relaxed)) {
                let rule = rule.clone();
                std::thread::spawn(move || serve(&client, &*rule));
            }
        });
        Self { endpoint: format!("http://{NODE}:{port}"), port, closed }
    }
}

/// A proxy that holds the requests whose first line has all of some words, until it is opened.
pub struct Gate {
    pub proxy: Proxy,
    reached: Arc<AtomicBool>,
    open: Arc<AtomicBool>,
}

impl Gate {
    pub fn new(words: &'static [&str]) -> Self {
        let (reached, open) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let (is_reached, is_open) = (reached.clone(), open.clone());
        let proxy = Proxy::new(move |head| {
            if words.iter().all(|word| head.lines().next().unwrap_or_default().contains(word)) {
                is_reached.store(true, Ordering::Relaxed);
                wait_until("the gate to open", || is_open.load(Ordering::Relaxed));
            }
            Fault::None
        });
        Self { proxy, reached, open }
    }

    /// Starts the executor, and returns once it is held.
    #[track_caller]
    pub fn hold(&self, executor: Cmd) -> Process {
        let mut process = executor.env("AWS_ENDPOINT_URL", &self.proxy.endpoint).start();
        wait_until("a request at the gate", || self.is_reached() || process.has_ended());
        assert!(self.is_reached(), "it ended before the gate: {}", process.errors());
        process
    }

    pub fn is_reached(&self) -> bool {
        self.reached.load(Ordering::Relaxed)
    }

    pub fn open(&self) {
        self.open.store(true, Ordering::Relaxed);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        TcpStream::connect((NODE, self.port)).ok();
    }
}

/// One request to a connection, which spares finding the end of the answer.
fn serve(mut client: &TcpStream, rule: &Rule) -> std::io::Result<()> {
    let (mut input, mut head) = (BufReader::new(client), String::new());
    while input.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    input.read_exact(&mut body)?;
    let limit = match rule(&head) {
        Fault::None => u64::MAX,
        Fault::Refuse(status, code) => {
            let error = format!("<Error><Code>{code}</Code><Message>injected</Message></Error>");
            let length = error.len();
            return write!(
                client,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{error}"
            );
        }
    };
    let mut server = TcpStream::connect((NODE, 9000))?;
    server.write_all(format!("{}\r\nConnection: close\r\n\r\n", head.trim_end()).as_bytes())?;
    server.write_all(&body)?;
    std::io::copy(&mut server.take(limit), &mut client).map(drop)
}
