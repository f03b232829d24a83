//! A proxy in front of the real MinIO or API server. It can hold, refuse or cut chosen requests.
//! It speaks HTTP by hand, because it must be able to break the protocol at any byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::process::{Cmd, Process};
use super::testbed::{NODE, free_port};
use super::wait::wait_until;

/// What the proxy does with a request.
pub enum Fault {
    /// Pass it on.
    None,
    /// Answer with this status and S3 error code.
    Refuse(u16, &'static str),
    /// Answer with this, as a mock.
    Answer(String),
    /// Answer with only these headers, as a mock.
    Headers(String),
    /// Hang up without passing the request on.
    Drop,
    /// Pass the request on, and hang up after this many bytes of the answer.
    Cut(u64),
    /// As `Cut`, but keep the connection open and silent.
    Stall(u64),
    /// Pass the request on, and hold the answer until this function returns.
    Late(Box<dyn FnOnce()>),
}

pub struct Proxy {
    pub endpoint: String,
    closed: Arc<AtomicBool>,
}

type Target = (&'static str, u16);
type Rule = dyn Fn(&str) -> Fault + Send + Sync;

impl Proxy {
    /// A proxy for MinIO. `rule` is given each request's head, and the request is held until
    /// `rule` returns.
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
        let port = free_port();
        let listener = TcpListener::bind((host, port)).unwrap();
        let rule: Arc<Rule> = Arc::new(rule);
        let closed = Arc::new(AtomicBool::new(false));
        let is_closed = closed.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if is_closed.load(Ordering::Relaxed) {
                    break;
                }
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

impl Drop for Proxy {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        // This wakes the thread that accepts connections.
        TcpStream::connect(self.endpoint.trim_start_matches("http://")).ok();
    }
}

impl Cmd {
    /// Makes the executor send its S3 requests through the proxy.
    pub fn through(self, proxy: &Proxy) -> Self {
        self.env("AWS_ENDPOINT_URL", &proxy.endpoint)
    }
}

/// A proxy that holds the requests whose first line has all of some words, until it is opened.
/// With [`ANSWER`] among them, it lets the request through and holds the answer.
pub struct Gate {
    pub proxy: Proxy,
    state: Arc<State>,
}

/// Every line contains this word, so it does not change which requests a [`Gate`] holds.
pub const ANSWER: &str = "";

#[derive(Default)]
struct State {
    reached: AtomicBool,
    open: AtomicBool,
    cut_off: AtomicBool,
}

impl State {
    fn hold(&self) {
        self.reached.store(true, Ordering::Relaxed);
        wait_until("the gate to open", || self.open.load(Ordering::Relaxed));
    }
}

impl Gate {
    pub fn new(words: &'static [&str]) -> Self {
        let state = Arc::new(State::default());
        let shared = state.clone();
        let proxy = Proxy::new(move |head| {
            let request_line = head.lines().next().unwrap_or_default();
            if words.iter().all(|word| request_line.contains(word)) {
                if words.contains(&ANSWER) && !shared.open.load(Ordering::Relaxed) {
                    let shared = shared.clone();
                    return Fault::Late(Box::new(move || shared.hold()));
                }
                shared.hold();
            }
            if shared.cut_off.load(Ordering::Relaxed) {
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
        let mut process = executor.through(&self.proxy).start();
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

/// Serves one request and then closes the connection, so the end of the answer need not be parsed.
fn serve(mut client: &TcpStream, target: Target, rule: &Rule) -> std::io::Result<()> {
    let mut input = BufReader::new(client);
    let (head, body) = read_request(&mut input)?;

    let mut limit = u64::MAX;
    let mut hold = None;
    let mut stays_open = false;
    match rule(&head) {
        Fault::None => {}
        Fault::Cut(bytes) => limit = bytes,
        Fault::Stall(bytes) => {
            limit = bytes;
            stays_open = true;
        }
        Fault::Late(function) => hold = Some(function),
        Fault::Drop => return client.shutdown(Shutdown::Both),
        Fault::Answer(content) => return answer(client, 200, &content),
        Fault::Headers(headers) => {
            let usual = "Connection: close\r\nContent-Length: 0";
            return write!(client, "HTTP/1.1 200 X\r\n{usual}\r\n{headers}\r\n\r\n");
        }
        Fault::Refuse(status, code) => {
            let error = format!("<Error><Code>{code}</Code><Message>injected</Message></Error>");
            return answer(client, status, &error);
        }
    }

    let mut server = TcpStream::connect(target)?;
    server.write_all(format!("{}\r\nConnection: close\r\n\r\n", head.trim_end()).as_bytes())?;
    server.write_all(&body)?;
    // Once the answer begins, the server has acted on the request.
    server.peek(&mut [0])?;
    if let Some(hold) = hold {
        hold();
    }
    std::io::copy(&mut server.take(limit), &mut client)?;
    if stays_open {
        std::io::copy(&mut input, &mut std::io::sink())?;
    }
    Ok(())
}

/// Its head and its body.
pub fn read_request(input: &mut impl BufRead) -> std::io::Result<(String, Vec<u8>)> {
    let mut head = String::new();
    // An empty line ends the head.
    while input.read_line(&mut head)? > "\r\n".len() {}
    let mut body = vec![0; content_length(&head)];
    input.read_exact(&mut body)?;
    Ok((head, body))
}

fn content_length(head: &str) -> usize {
    let head = head.to_lowercase();
    let value = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    value.map_or(0, |length| length.parse().unwrap())
}

pub fn answer(mut client: &TcpStream, status: u16, body: &str) -> std::io::Result<()> {
    let length = body.len();
    write!(
        client,
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}
