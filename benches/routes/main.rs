//! What choosing a route costs: `cargo bench --bench routes`. It fails if a ratio is past its limit.
//!
//! Each figure is the server's CPU time for a request that the route answers by itself, over plain HTTP/1.1. So no TLS
//! and no upstream hides the routing. The two sides of a ratio take turns, and the median of the rounds is shown.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use test_support::{Scratch, Terminator, build_release};

const ROUNDS: usize = 7;
/// Of CPU time, for each side of a round.
const ROUND: Duration = Duration::from_millis(200);
const REQUESTS_BETWEEN_LOOKS: u32 = 50;
/// Servers can read it in 1,024 ways.
const ODD: &str = "//a/b%2e%5c%3b;x/c";
const PLAIN: &str = "/a/bcdefghijklmn/c";

fn main() -> ExitCode {
    let filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if !filters.is_empty() && !filters.iter().any(|filter| "routes".contains(filter)) {
        return ExitCode::SUCCESS;
    }
    let (binary, files) = (build_release(), Scratch::new());
    let start = |count: usize, key: &str, pattern: &str| {
        let route = |number: usize| {
            let pattern = pattern.replace('N', &number.to_string());
            format!("[[listener.route]]\n{key} = '{pattern}'\nstatus = 204\n")
        };
        let config = format!(
            "workers = 1\n[[listener]]\nlisten = '127.0.0.1:0'\nmode = 'http'\nplain = true\n\
             [[listener.route]]\nstatus = 204\n{}",
            (0..count).map(route).collect::<String>()
        );
        let config = files.write(&format!("{count}-{}.toml", pattern.len()), config);
        Terminator::spawn(Command::new(&binary).args(["--config", &config]).stdin(Stdio::null()))
    };
    let (few, many) = (start(10, "path", "/service/N"), start(10_000, "path", "/service/N"));
    let (anchored, floating) =
        (start(100, "path_regex", "/vN/[a-z]+$"), start(100, "path_regex", "/.*[.]vN$"));
    let (deep, long) = ("/service/7/x", format!("{ODD}{}", "/d".repeat(100)));
    let lines = [
        ("10,000 prefixes, against 10", (&many, deep), (&few, deep), 1.25),
        (
            "1,024 readings, against a plain path: 100 regex routes",
            (&anchored, ODD),
            (&anchored, PLAIN),
            10.0,
        ),
        ("The same, 218 bytes long", (&anchored, &*long), (&anchored, PLAIN), 10.0),
        ("The same, regexes that start with .*", (&floating, ODD), (&floating, PLAIN), 10.0),
    ];
    let mut code = ExitCode::SUCCESS;
    for (title, measured, base, limit) in lines {
        let mut rounds = [(); ROUNDS].map(|()| (cost(measured), cost(base).0));
        rounds.sort_by(|((a, _), a_base), ((b, _), b_base)| (a / a_base).total_cmp(&(b / b_base)));
        let ((cost, status), base) = &rounds[ROUNDS / 2];
        println!("{title}: {cost:.1} / {base:.1} µs = {:.2} (limit {limit}; status {status})", cost / base);
        if cost / base > limit {
            code = ExitCode::FAILURE;
        }
    }
    code
}

/// In microseconds, with the status of the answers.
fn cost((terminator, path): (&Terminator, &str)) -> (f64, String) {
    let mut stream = BufReader::new(TcpStream::connect(terminator.address()).unwrap());
    let request = format!("HEAD {path} HTTP/1.1\r\nHost: a\r\n\r\n");
    let (before, mut count, mut head) = (terminator.cpu_time(), 0, String::new());
    while terminator.cpu_time() - before < ROUND {
        for _ in 0..REQUESTS_BETWEEN_LOOKS {
            stream.get_mut().write_all(request.as_bytes()).unwrap();
            head.clear();
            while !head.ends_with("\r\n\r\n") {
                assert!(stream.read_line(&mut head).unwrap() > 0, "the connection was closed");
            }
        }
        count += REQUESTS_BETWEEN_LOOKS;
    }
    ((terminator.cpu_time() - before).as_secs_f64() * 1e6 / f64::from(count), head[9..12].to_owned())
}
