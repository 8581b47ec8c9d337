//! PostgreSQL and psql.

use std::net::SocketAddr;
use std::process::Command;

use test_support::{
    Authority, Finished, KeyType, Process, ReservedPort, Scratch, Signal, Terminator, eventually, run, tool,
};

use super::files_of;
use crate::common::{example, serve, serve_file};

struct Postgres {
    server: Process,
    port: ReservedPort,
    ca: Authority,
    files: Scratch,
}

impl Postgres {
    /// It asks for a password by SCRAM. With `ssl` it has a certificate of its own.
    fn start(ssl: bool) -> Self {
        let (ca, port) = (Authority::root(), ReservedPort::new());
        let (files, own) = (files_of(&ca, &ca.localhost(KeyType::P256)), ca.localhost(KeyType::P256));
        let (data, password) = (files.path("data"), files.write("password", "secret"));
        let init = [
            "-D",
            &data,
            "-U",
            "app",
            "-A",
            "scram-sha-256",
            "--pwfile",
            &password,
            "--no-sync",
            "--no-locale",
        ];
        run(unprivileged("initdb").args(init)).success();
        let mut server = unprivileged("postgres");
        server.args([
            "-D",
            &data,
            "-h",
            "127.0.0.1",
            "-p",
            &port.address().port().to_string(),
            "-k",
            "",
            "-F",
        ]);
        if ssl {
            let pem = files.write("own.pem", own.bundle_pem());
            server.args(["--ssl=on", &format!("--ssl-cert-file={pem}"), &format!("--ssl-key-file={pem}")]);
        }
        let server = Process::spawn(&mut server);
        server.wait_for_log("ready to accept connections");
        Self { server, port, ca, files }
    }

    fn behind_the_example(&self, more: &str) -> Terminator {
        let values = [(":5432", "127.0.0.1:0"), ("127.0.0.1:5433", &self.port.to_string())];
        serve_file(&self.files, &(example("postgres.toml", &values) + more))
    }

    fn psql(&self, address: SocketAddr, settings: &str, query: &str) -> Command {
        let place = format!("host=localhost hostaddr=127.0.0.1 port={} dbname=postgres", address.port());
        let all = format!("{place} user=app password=secret sslrootcert={} {settings}", self.ca.cert_path);
        let mut psql = Command::new(tool("psql"));
        psql.args(["-XAt", "-c", query, &all]).env("LC_ALL", "C");
        psql
    }

    fn ask(&self, front: &Terminator, settings: &str) -> Finished {
        run(&mut self.psql(front.address(), settings, "select 6 * 7"))
    }

    /// psql sends the request without TLS, whatever its session has.
    fn assert_cancels(&self, front: &Terminator, settings: &str) {
        let mut sleeper = Process::spawn(&mut self.psql(front.address(), settings, "select pg_sleep(600)"));
        let asleep = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
        eventually("the query to run", || {
            run(&mut self.psql(self.port.address(), "", asleep)).stdout == "1\n"
        });
        sleeper.signal(Signal::INT);
        sleeper.wait();
        assert!(sleeper.log().contains("canceling statement due to user request"), "{}", sleeper.log());
    }
}

impl Drop for Postgres {
    /// A kill would leave its shared memory behind.
    fn drop(&mut self) {
        if self.server.is_running() {
            self.server.signal(Signal::QUIT);
            self.server.wait();
        }
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged(program: &str) -> Command {
    if !rustix::process::geteuid().is_root() {
        return Command::new(tool(program));
    }
    let mut command = Command::new(tool("unshare"));
    command.args(["--map-user=nobody", "--map-group=65534"]).arg(tool(program));
    command
}

#[test]
fn psql_connects_in_both_ways_and_cancels() {
    let postgres = Postgres::start(false);
    let front = postgres.behind_the_example("");
    for settings in ["sslmode=require", "sslmode=verify-full", "sslmode=verify-full sslnegotiation=direct"] {
        assert_eq!(postgres.ask(&front, settings).success(), "42\n", "{settings}");
        postgres.assert_cancels(&front, settings);
    }
    let many =
        run(&mut postgres.psql(front.address(), "sslmode=require", "select generate_series(1, 200000)"));
    assert_eq!(many.success().lines().count(), 200_000);
    assert!(postgres.ask(&front, "sslmode=disable").failure().contains("only connections with TLS"));
    assert!(
        postgres.ask(&front, "sslmode=require password=wrong").failure().contains("authentication failed")
    );
    assert!(
        postgres.ask(&front, "sslmode=require channel_binding=require").failure().contains("channel binding")
    );

    let front = postgres.behind_the_example("client_ca = 'clients/ca.pem'");
    let client = postgres.ca.named("app");
    postgres.ask(&front, "sslmode=require").failure();
    postgres.assert_cancels(
        &front,
        &format!("sslmode=require sslcert={} sslkey={}", client.cert_path, client.key_path),
    );
}

#[test]
fn tls_goes_on_to_the_server_where_channel_binding_notices_us() {
    let postgres = Postgres::start(true);
    let front = postgres.behind_the_example("upstream_ca = 'servers/ca.pem'\nupstream_alpn = 'postgresql'");
    assert!(postgres.ask(&front, "sslmode=require").failure().contains("channel binding"));
    postgres.assert_cancels(&front, "sslmode=require channel_binding=disable");

    let (upstream, own) = (&postgres.port, postgres.files.path("own.pem"));
    let tls =
        format!("--upstream {upstream} --upstream-ca {} --upstream-alpn postgresql", postgres.ca.cert_path);
    let twin = serve(&format!("--starttls postgres --cert {own} {tls}"));
    assert_eq!(postgres.ask(&twin, "sslmode=require channel_binding=require").success(), "42\n");
}
