//! Clients that keep asking while something is replaced. They send POSTs, which no retry can save.

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use test_support::kubernetes::{Response, exchange};
use test_support::{Authority, Client, Connection, PATIENCE, eventually, run, tool};

use crate::shop::HOST;

/// Between a client's requests. It leaves the CPU that the node needs, and makes a connection idle most of the time.
const PAUSE: Duration = Duration::from_millis(20);
/// Bounds a run that hangs.
const LONGEST_RUN: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Habit {
    /// A new connection for each request.
    Reconnects,
    /// One HTTP/1.1 connection, until a response says `Connection: close`.
    KeepsAlive,
    /// curl, with several requests on each HTTP/2 connection.
    Http2,
}

pub(crate) const EVERY_HABIT: [Habit; 4] =
    [Habit::Reconnects, Habit::KeepsAlive, Habit::KeepsAlive, Habit::Http2];

/// Where the clients find the shop just now.
pub(crate) type Resolver<'a> = &'a (dyn Fn() -> SocketAddr + Sync);

pub(crate) struct Load {
    tallies: Vec<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    rounds: usize,
    served: usize,
    pods: BTreeSet<String>,
    failures: Vec<String>,
}

impl Load {
    /// Runs `work` under load, and asserts that no request failed. Returns the pods that answered.
    #[track_caller]
    pub(crate) fn during(
        authority: &Authority,
        clients: &[(Habit, Resolver<'_>)],
        work: impl FnOnce(&Self),
    ) -> BTreeSet<String> {
        for (_, resolve) in clients {
            wait_until_served(authority, resolve());
        }
        let load = Self { tallies: clients.iter().map(|_| Mutex::default()).collect() };
        let started = Instant::now();
        thread::scope(|scope| {
            // The clients stop when this goes, even in a panic.
            let wanted = Arc::new(());
            for (&(habit, resolve), tally) in clients.iter().zip(&load.tallies) {
                let wanted = Arc::downgrade(&wanted);
                scope.spawn(move || {
                    let mut visitor = Visitor::new(authority, habit);
                    while wanted.strong_count() > 0 && started.elapsed() < LONGEST_RUN {
                        let answers = visitor.ask(resolve());
                        tally.lock().unwrap().add(answers, habit, started.elapsed());
                        sleep(PAUSE);
                    }
                });
            }
            load.wait_for_every_client();
            work(&load);
            load.wait_for_every_client();
        });
        let tallies: Vec<_> = load.tallies.into_iter().map(|tally| tally.into_inner().unwrap()).collect();
        let served: usize = tallies.iter().map(|tally| tally.served).sum();
        let failures: Vec<_> = tallies.iter().flat_map(|tally| &tally.failures).collect();
        println!("{served} requests served and {} failed in {:.0?}", failures.len(), started.elapsed());
        assert!(failures.is_empty(), "the first failures: {:#?}", &failures[..failures.len().min(20)]);
        tallies.into_iter().flat_map(|tally| tally.pods).collect()
    }

    /// Waits until each client has had the answer to a request that it began after this call.
    pub(crate) fn wait_for_every_client(&self) {
        for (tally, before) in
            self.tallies.iter().map(|it| (it, it.lock().unwrap().rounds)).collect::<Vec<_>>()
        {
            eventually("a client's next answers", || tally.lock().unwrap().rounds > before + 1);
        }
    }
}

impl Tally {
    fn add(&mut self, answers: Vec<Result<String, String>>, habit: Habit, time: Duration) {
        self.rounds += 1;
        for answer in answers {
            match answer {
                Ok(pod) => {
                    self.served += 1;
                    self.pods.insert(pod);
                }
                Err(failure) => self.failures.push(format!("{habit:?} at {time:.1?}: {failure}")),
            }
        }
    }
}

struct Visitor<'a> {
    authority: &'a Authority,
    client: Client,
    habit: Habit,
    kept: Option<(SocketAddr, Connection)>,
}

impl<'a> Visitor<'a> {
    fn new(authority: &'a Authority, habit: Habit) -> Self {
        Self { authority, client: Client::new(authority).name(HOST), habit, kept: None }
    }

    /// For each request, the pod that answered or what went wrong.
    fn ask(&mut self, address: SocketAddr) -> Vec<Result<String, String>> {
        match self.habit {
            Habit::Http2 => self.ask_with_curl(address),
            _ => vec![self.post(address).map_err(|error| error.to_string()).and_then(|it| pod_of(&it))],
        }
    }

    fn post(&mut self, address: SocketAddr) -> io::Result<Response> {
        let mut connection = match self.kept.take() {
            Some((peer, connection)) if peer == address => connection,
            _ => connect(&self.client, address)?,
        };
        let response = exchange(&mut connection, &format!("POST / HTTP/1.1\r\nHost: {HOST}"), "order")?;
        if matches!(self.habit, Habit::KeepsAlive) && response.header("connection") != Some("close") {
            self.kept = Some((address, connection));
        }
        Ok(response)
    }

    fn ask_with_curl(&self, address: SocketAddr) -> Vec<Result<String, String>> {
        let mut curl = Command::new(tool("curl"));
        curl.env_clear().args([
            "--silent",
            "--http2",
            "--rate",
            "25/s",
            "--data",
            "order",
            "--max-time",
            "20",
        ]);
        curl.args(["--fail-early", "--cacert", &self.authority.cert_path]);
        curl.args(["--connect-to", &format!("::{address}"), &format!("https://{HOST}/[1-20]")]);
        let finished =
            run(curl.args(["--write-out", "%{stderr}HTTP/%{http_version} %{http_code} %{errormsg}\\n"]));
        let mut bodies = serde_json::Deserializer::from_str(&finished.stdout).into_iter::<Value>().flatten();
        let answer = |outcome: &str| match bodies.next() {
            Some(body) if outcome.trim() == "HTTP/2 200" => Ok(body["pod"].as_str().unwrap().to_owned()),
            _ => Err(outcome.to_owned()),
        };
        let answers: Vec<_> = finished.stderr.lines().map(answer).collect();
        assert!(!answers.is_empty(), "{finished:?}");
        answers
    }
}

pub(crate) fn wait_until_served(authority: &Authority, address: SocketAddr) {
    eventually(&format!("the shop at {address}"), || {
        get(authority, address, "").is_ok_and(|response| pod_of(&response).is_ok())
    });
}

/// One try. `headers` is empty, or starts with a line ending.
pub(crate) fn get(authority: &Authority, address: SocketAddr, headers: &str) -> io::Result<Response> {
    let connection = connect(&Client::new(authority).name(HOST), address)?;
    exchange(connection, &format!("GET / HTTP/1.1\r\nHost: {HOST}{headers}"), "")
}

fn connect(client: &Client, address: SocketAddr) -> io::Result<Connection> {
    client.start(TcpStream::connect_timeout(&address, PATIENCE / 3)?)?.finish_handshake()
}

fn pod_of(response: &Response) -> Result<String, String> {
    let echo = serde_json::from_str::<Value>(&response.body).ok().filter(|_| response.status == 200);
    echo.and_then(|echo| echo["pod"].as_str().map(str::to_owned)).ok_or_else(|| format!("{response:?}"))
}
