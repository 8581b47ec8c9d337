//! One corpus of odd messages, through us, nginx and HAProxy. What both of them serve, we must serve alike.

mod requests;
mod responses;
mod stage;

use self::stage::{Outcome, Stage};

/// Where we part from both, with the words by which the manual lists each.
const EXCEPTIONS: &[(&str, &str)] = &[
    ("a host with an escape", "`%` in a host"),
    ("a last chunk with bare line feeds", "bare line feed"),
    ("a control character in a value", "control character"),
    ("DEL in a value", "control character"),
    ("h2: a control character in a value", "control character"),
    ("h2: DEL in a value", "control character"),
    ("h2: JSON in a query", "in an HTTP/2 target"),
    ("h2: angle brackets in a query", "in an HTTP/2 target"),
    ("h2: angle brackets in a path", "in an HTTP/2 target"),
    ("h2: Latin-1", "not UTF-8"),
    ("h2: a backtick in a path", "in an HTTP/2 target"),
];
const MANUAL: &str = include_str!("../../../docs/http.md");

/// Collects every difference, so that one run shows them all.
#[derive(Default)]
struct Verdicts {
    served_by_both: usize,
    faults: Vec<String>,
}

impl Verdicts {
    fn judge(&mut self, name: &str, [ours, nginx, haproxy]: [Outcome; 3]) {
        let is_served_by_both = nginx.is_some() && haproxy.is_some();
        let is_wrong = is_served_by_both && (ours.is_none() || nginx == haproxy && ours != nginx);
        self.served_by_both += usize::from(is_served_by_both);
        let [ours, nginx, haproxy] =
            [ours, nginx, haproxy].map(|outcome| format!("{:.150}", format!("{outcome:?}")));
        println!("{name}\n  we: {ours}\n  nginx: {nginx}\n  HAProxy: {haproxy}");
        if is_wrong != EXCEPTIONS.iter().any(|(exception, _)| *exception == name) {
            let fault = if is_wrong { "differs" } else { "is no longer an exception" };
            self.faults.push(format!("{name} {fault}: we {ours}, nginx {nginx}, HAProxy {haproxy}"));
        }
    }

    #[track_caller]
    fn assert_sound(self, least_served: usize) {
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
        assert!(self.served_by_both >= least_served, "the peers served only {}", self.served_by_both);
    }
}

#[test]
fn http1_requests_are_served_as_the_peers_serve_them() {
    let (stage, mut verdicts) = (Stage::echoing(), Verdicts::default());
    for (name, request) in requests::in_http1() {
        verdicts.judge(name, stage.each(|address| stage::echo_over_http1(address, &request)));
    }
    verdicts.assert_sound(70);
}

#[test]
fn http2_requests_are_served_as_the_peers_serve_them() {
    let (stage, mut verdicts) = (Stage::echoing(), Verdicts::default());
    for (name, request) in requests::in_http2() {
        let echo =
            |address| stage::over_http2(address, &request).filter(|body| body.starts_with(stage::ECHO));
        verdicts.judge(&format!("h2: {name}"), stage.each(echo));
    }
    verdicts.assert_sound(45);
}

#[test]
fn responses_are_served_as_the_peers_serve_them() {
    let corpus = responses::all();
    let stage = Stage::replaying(corpus.iter().map(|(_, _, response)| response.clone()).collect());
    let mut verdicts = Verdicts::default();
    for (number, (name, method, _)) in corpus.iter().enumerate() {
        for version in ["1.1", "1.0"] {
            let request = format!("{method} /{number} HTTP/{version}\r\nHost: a\r\n\r\n");
            let outcomes = stage.each(|address| stage::replay_over_http1(address, request.as_bytes()));
            verdicts.judge(&format!("response: {name}"), outcomes);
        }
        let request = requests::Streamed::new(method, format!("/{number}"));
        let body =
            |address| stage::over_http2(address, &request).filter(|body| !body.contains("Bad Gateway"));
        verdicts.judge(&format!("h2: response: {name}"), stage.each(body));
    }
    verdicts.assert_sound(150);
}

#[test]
fn the_manual_lists_every_exception() {
    let (_, section) = MANUAL.split_once("## Where we differ from nginx and HAProxy").unwrap();
    for (name, words) in EXCEPTIONS {
        assert!(section.contains(words), "{name}");
    }
}
