//! Counts what the workers write to each other's cache lines: `cargo bench --bench sharing -- --help`.
//!
//! The terminator runs with four workers under the Valgrind tool in `tool.c`, and its clients come one at a time.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use test_support::{
    Authority, Client, KeyType, Scratch, Terminator, Upstream, build_release, repository, run, tool,
};

const WORKERS: usize = 4;
/// Enough for each worker to have made its own copies of what it uses.
const WARM_UP: usize = 40 * WORKERS;
const EXCHANGES: usize = 25 * WORKERS;

#[derive(Parser)]
#[command(name = "sharing", about = "Counts the writes that tls-terminator's workers share")]
struct Options {
    /// Run the rows whose names contain any of these [default: all]
    filters: Vec<String>,
    /// The tls-terminator to measure [default: a fresh release build]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Also list where the lines change hands
    #[arg(long)]
    sites: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

const ROWS: [&str; 5] = ["ECDSA", "RSA", "Resumed", "Client certificate", "HTTP/1.1, kept alive"];

fn main() {
    let options = Options::parse();
    let is_wanted =
        |row: &&str| options.filters.is_empty() || options.filters.iter().any(|it| row.contains(it));
    let rows: Vec<_> = ROWS.into_iter().filter(is_wanted).collect();
    if rows.is_empty() {
        return;
    }
    let (binary, files) = (options.binary.clone().unwrap_or_else(build_release), Scratch::new());
    build_tool(&files);
    println!(
        "| Each exchange | Atomics | Writes to shared lines | Lines taken from another thread |\n|---|--:|--:|--:|"
    );
    for row in rows {
        let report = measure(row, &binary, &files);
        let each = |count: &str| count.parse::<f64>().expect("a count") / EXCHANGES as f64;
        let total = |name| each(report.lines().find_map(|line| line.strip_prefix(name)).expect(name));
        println!(
            "| {row} | {:.0} | {:.1} | {:.1} |",
            total("atomics "),
            total("shared_writes "),
            total("moves ")
        );
        for site in report.lines().filter_map(|line| line.strip_prefix("site ")).filter(|_| options.sites) {
            let (count, frames) = site.split_once('\t').expect("a site");
            eprintln!("{:6.2} {}", each(count), frames.replace('\t', " < "));
        }
    }
}

fn measure(row: &str, binary: &Path, files: &Scratch) -> String {
    let (ca, is_http) = (Authority::root(), row.starts_with("HTTP"));
    let identity = ca.intermediate().localhost(if row == "RSA" { KeyType::Rsa2048 } else { KeyType::P256 });
    let upstream = if is_http { Upstream::http("") } else { Upstream::echo() };
    let (workers, mut client) = (WORKERS.to_string(), Client::new(&ca));
    let mut flags = vec!["--workers", &workers, "--handshake-timeout", "5m"];
    match row {
        "Resumed" => client = client.resuming(),
        "Client certificate" => {
            client = client.identity(&ca.named("caller"));
            flags.extend(["--client-ca", &ca.cert_path]);
        }
        _ => flags.extend(is_http.then_some(["--mode", "http"]).into_iter().flatten()),
    }
    let mut valgrind = Command::new(tool("valgrind"));
    valgrind.env("VALGRIND_LIB", files.root()).args(["--quiet", "--tool=sharing"]).arg(binary);
    let terminator = Terminator::spawn(valgrind.args(Terminator::flags(&identity, &upstream, &flags)));
    let connect = || client.connect(terminator.address()).expect("a handshake");
    let mut kept: Vec<_> = (0..WORKERS).filter(|_| is_http).map(|_| BufReader::new(connect())).collect();
    let mut report_after = |exchanges: usize| {
        for turn in 0..exchanges {
            if let Some(connection) = kept.get_mut(turn % WORKERS) {
                connection.get_mut().send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").expect("a request");
                assert!(connection.lines().any(|line| line.expect("a response").is_empty()));
            } else {
                let mut connection = connect();
                connection.echo("ping").and_then(|()| connection.close_write()).expect("an echo");
                connection.read_all().expect("a close");
            }
        }
        run(Command::new(tool("vgdb")).arg(format!("--pid={}", terminator.pid())).arg("report")).success()
    };
    report_after(WARM_UP);
    report_after(EXCHANGES)
}

/// Valgrind looks for a tool in the one directory that also holds its own files.
fn build_tool(files: &Scratch) {
    let script = r#"
        set -e
        valgrind() { pkg-config "$@" valgrind; }
        platform=$(valgrind --variable=platform)
        ln -s "$(valgrind --variable=prefix)"/libexec/valgrind/* .
        cc -O2 -Wall -Werror -fno-builtin -fno-stack-protector -fno-pie -no-pie -static -nodefaultlibs -nostartfiles \
            -DVGA_"${platform%-*}" -DVGO_linux -DVGP_"${platform%-*}"_linux $(valgrind --cflags) "$0" -u _start \
            -Wl,-Ttext-segment="$(valgrind --variable=valt_load_address)" $(valgrind --libs) -lgcc-sup-"$platform" \
            -o sharing-"$platform"
    "#;
    let source = repository().join("benches/sharing/tool.c");
    run(Command::new("sh").args(["-c", script]).arg(source).current_dir(files.root())).success();
}
