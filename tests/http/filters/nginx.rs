//! The same settings in nginx and here must give the same answers.

use std::net::TcpStream;
use std::process::Command;

use test_support::{PATIENCE, Process, ReservedPort, Scratch, Upstream, eventually, run, tool};

use super::{htpasswd, login};
use crate::http1::Http1;
use crate::rig::{PLAIN, Recorder, Rig};

struct Nginx(ReservedPort, #[expect(dead_code, reason = "kept until the end")] (Process, Scratch));

impl Nginx {
    fn new(http: &str, location: &str) -> Self {
        let (files, port) = (Scratch::new(), ReservedPort::new());
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path t;"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} \
             http {{ access_log off; {} {http} server {{ listen {port}; location / {{ {location} }} }} }}",
            temporary.concat()
        );
        let arguments = ["-e", "stderr", "-p", &files.path(""), "-c", &files.write("nginx.conf", config)];
        let process = Process::spawn(Command::new(tool("nginx")).args(arguments));
        eventually("nginx to listen", || {
            assert!(process.is_running(), "{}", process.log());
            TcpStream::connect(port.address()).is_ok()
        });
        Self(port, (process, files))
    }

    fn connect(&self) -> Http1<TcpStream> {
        let socket = TcpStream::connect(self.0.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Http1::new(socket)
    }

    /// Our response parser knows only lower-case names, and so reads this body to the end of the connection.
    fn status(&self, path: &str, headers: &str) -> u16 {
        self.connect().get(path, &format!("{headers}Connection: close\n")).status
    }
}

fn plain(upstream: &Upstream, keys: &str) -> Rig {
    Rig::to(upstream, &format!("{PLAIN}upstream = '{upstream}'\n{keys}"))
}

#[test]
fn variables_have_nginxs_values() {
    const TEXT: &str = "$remote_addr|$scheme|$host|$http_host|$request_uri|$uri|$args|$is_args|$arg_b|$arg_no|\
        $request_method|$server_protocol|$http_x_one|$cookie_id|$proxy_add_x_forwarded_for|${https}x";
    let recorder = Recorder::new();
    let upstream = &recorder.upstream;
    let nginx = Nginx::new("", &format!("proxy_pass http://{upstream}; proxy_set_header X-All '{TEXT}';"));
    let rig = plain(upstream, &format!("request_headers_set = ['X-All: {TEXT}']"));
    for (target, headers) in [
        ("/", "Host: a.test\n"),
        ("/a//b/../c?a=1&B=%20x&b=2", "Host: A.Test.:81\nX-One: 1\nX-One: 2\nCookie: xid=0; ID=7; id=8\n"),
        ("/%7ea?", "Host: [::1]:81\nX_One: no\nCookie: id=\n"),
    ] {
        let seen = [nginx.connect(), rig.connect_plain()].map(|mut client| {
            assert_eq!(
                client.ask(&format!("GET {target} HTTP/1.1\n{headers}Connection: close\n\n")).status,
                200
            );
            recorder.last().header("x-all").unwrap().to_owned()
        });
        assert_eq!(seen[1], seen[0]);
    }
}

#[test]
fn every_kind_of_password_hash_admits_whom_nginx_does() {
    let passwords = ["x", "pä:ss word", "a password that is longer than two blocks of MD5"];
    let openssl = |name: &str, password: &str| {
        format!("{name}:{}", run(Command::new(tool("openssl")).args(["passwd", "-1", password])).success())
    };
    let (mut text, mut users) = (String::from("# staff\n\nlocked:!\n"), Vec::new());
    for (number, password) in passwords.into_iter().enumerate() {
        for kind in ["-m", "-B", "-s", "-2", "-5", "-d", "md5", "plain"] {
            let name = format!("u{number}{kind}");
            text += &match kind {
                "md5" => openssl(&name, password),
                "plain" => format!("{name}:{{PLAIN}}{password}\n"),
                flag => htpasswd(flag, &name, password).replace('\n', ":a comment\r\n"),
            };
            users.push((name, password));
        }
    }
    let (files, upstream) = (Scratch::new(), Upstream::http("ok"));
    let file = files.write("users", text);
    let nginx =
        Nginx::new("", &format!("auth_basic x; auth_basic_user_file {file}; proxy_pass http://{upstream};"));
    let rig = plain(&upstream, &format!("basic_auth = '{file}'"));
    let mut admitted = 0;
    for (name, password) in users.into_iter().chain([("locked".into(), "!"), ("nobody".into(), "x")]) {
        for password in [password, "wrong", ""] {
            let header = login(&name, password);
            let is_in = rig.connect_plain().get("/", &header).status == 200;
            assert_eq!(is_in, nginx.status("/", &header) == 200, "{name} {password:?}");
            admitted += usize::from(is_in);
        }
    }
    // A colon ends a plain password's field.
    assert_eq!(admitted, 23);
    rig.terminator.wait_for_log("line 3: its hash is of no known kind");
}

#[test]
fn a_burst_is_as_large_as_in_nginx() {
    let upstream = Upstream::http("ok");
    let nginx = Nginx::new(
        "limit_req_zone $binary_remote_addr zone=z:1m rate=1r/m;",
        &format!("limit_req zone=z burst=3 nodelay; proxy_pass http://{upstream};"),
    );
    let rig = plain(&upstream, "limit = [{ rate = '1r/m', burst = 3, status = 503 }]");
    assert_eq!(
        [(); 7].map(|()| rig.connect_plain().get("/", "").status),
        [(); 7].map(|()| nginx.status("/", ""))
    );
}
