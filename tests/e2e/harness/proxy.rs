//! A proxy in front of the real MinIO or API server, which can hold, refuse or cut chosen requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Cmd, NODE, Process, free_port, wait_until};

pub enum Fault {
    None,
    /// Answer with this status and S3 error code.
    Refuse(u16, &'static str),
    /// Answer with this, as a mock.
    Answer(String),
    /// Hang up without passing the request on.
    Drop,
    /// Pass the request on, and hang up after this many bytes of the answer.
    Cut(u64),
    /// Pass the request on, and hold the answer for as long as this takes.
    Late(Box<dyn FnOnce()>),
}

pub struct Proxy {
    pub endpoint: String,
    closed: Arc<AtomicBool>,
}

type Target = (&'static str, u16);
type Rule = dyn Fn(&str) -> Fault + Send + Sync;

impl Proxy {
    /// `rule` is given each request's head. It holds the request for as long as it takes.
    pub fn new(rule: impl Fn(&str) -> Fault + Send + Sync + 'static) -> Self {
        Self::on(NODE, rule)
    }

    pub fn on(host: &str, rule: impl Fn(&str) -> Fault + Send + Sync + 'static) -> Self {
        Self::between(host, (NODE, 9000), rule)
    }

    pub fn between(
        host: &str,
        target: Target,
        rule: impl Fn(&str) -> Fault + Send + Sync + 'static,
    ) -> Self {
        let (port, rule, closed) = (
            free_port(),
            Arc::new(rule) as Arc<Rule>,
            Arc::new(AtomicBool::new(false)),
        );
        let (listener, is_closed) = (TcpListener::bind((host, port)).unwrap(), closed.clone());
        std::thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !is_closed.load(Ordering::Relaxed))
            {
                let rule = rule.clone();
                std::thread::spawn(move || serve(&client, target, &*rule));
            }
        });
        Self {
            endpoint: format!("http://{host}:{port}"),
            closed,
        }
    }
}

/// A proxy that holds the requests whose first line has all of some words, until it is opened.
/// With [`ANSWER`] among them, it lets the request through and holds the answer.
pub struct Gate {
    pub proxy: Proxy,
    state: Arc<State>,
}

pub const ANSWER: &str = "";

#[derive(Default)]
struct State {
    reached: AtomicBool,
    open: AtomicBool,
    cut_off: AtomicBool,
}

impl Gate {
    pub fn new(words: &'static [&str]) -> Self {
        let state = Arc::new(State::default());
        let seen = state.clone();
        let proxy = Proxy::new(move |head| {
            let state = seen.clone();
            let hold = move || {
                state.reached.store(true, Ordering::Relaxed);
                wait_until("the gate to open", || state.open.load(Ordering::Relaxed));
            };
            match words
                .iter()
                .all(|word| head.lines().next().unwrap_or_default().contains(word))
            {
                true if words.contains(&ANSWER) && !seen.open.load(Ordering::Relaxed) => {
                    return Fault::Late(Box::new(hold));
                }
                true => hold(),
                false => {}
            }
            if seen.cut_off.load(Ordering::Relaxed) {
                Fault::Drop
            } else {
                Fault::None
            }
        });
        Self { proxy, state }
    }

    /// While it is cut off, it hangs up on every request.
    pub fn cut_off(&self, is_cut_off: bool) {
        self.state.cut_off.store(is_cut_off, Ordering::Relaxed);
    }

    /// Starts the executor, and returns once it is held.
    #[track_caller]
    pub fn hold(&self, executor: Cmd) -> Process {
        let mut process = executor
            .env("AWS_ENDPOINT_URL", &self.proxy.endpoint)
            .start();
        wait_until("a request at the gate", || {
            self.is_reached() || process.has_ended()
        });
        assert!(
            self.is_reached(),
            "it ended before the gate: {}",
            process.errors()
        );
        process
    }

    pub fn is_reached(&self) -> bool {
        self.state.reached.load(Ordering::Relaxed)
    }

    pub fn open(&self) {
        self.state.open.store(true, Ordering::Relaxed);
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
        TcpStream::connect(self.endpoint.trim_start_matches("http://")).ok();
    }
}

/// One request to a connection, which spares finding the end of the answer.
fn serve(mut client: &TcpStream, target: Target, rule: &Rule) -> std::io::Result<()> {
    let (mut input, mut head) = (BufReader::new(client), String::new());
    while input.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    input.read_exact(&mut body)?;
    let mut answer = |status, body: &str| {
        write!(
            client,
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let (limit, hold) = match rule(&head) {
        Fault::None => (u64::MAX, None),
        Fault::Cut(bytes) => (bytes, None),
        Fault::Late(hold) => (u64::MAX, Some(hold)),
        Fault::Drop => return client.shutdown(Shutdown::Both),
        Fault::Answer(body) => return answer(200, &body),
        Fault::Refuse(status, code) => {
            return answer(
                status,
                &format!("<Error><Code>{code}</Code><Message>injected</Message></Error>"),
            );
        }
    };
    let mut server = TcpStream::connect(target)?;
    server.write_all(format!("{}\r\nConnection: close\r\n\r\n", head.trim_end()).as_bytes())?;
    server.write_all(&body)?;
    server.peek(&mut [0])?;
    hold.into_iter().for_each(|hold| hold());
    std::io::copy(&mut server.take(limit), &mut client).map(drop)
}
