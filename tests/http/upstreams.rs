//! Pools, retries, TLS to upstreams, and what a client is told when an upstream fails.

use std::io::{BufRead, BufReader, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use openssl::ssl::{SslAcceptor, SslMethod};
use test_support::{Authority, Request, ReservedPort, Terminator, Upstream, http_response};

use crate::frames::{self, DATA, END_HEADERS, END_STREAM, GOAWAY, HEADERS, OK, RST_STREAM};
use crate::limits::silent;
use crate::rig::{Gate, Recorder, Rig, VERSIONS, after_head, assert_cut_short, hear_out, route};

#[test]
fn clients_share_one_kept_alive_connection() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "");
    for version in VERSIONS.repeat(2) {
        assert_eq!(rig.curl_status("/", &[version]), "200");
        assert_eq!(rig.curl_status("/", &[version, "-d", "body"]), "200");
    }
    assert_eq!(upstream.accepted(), 1);
}

#[test]
fn a_connection_that_may_be_logged_in_is_not_pooled() {
    let upstream = Upstream::http("ok");
    let rig = Rig::to(&upstream, "");
    for scheme in ["NTLM", "negotiate", "Bearer", "Bearer"] {
        rig.connect().get("/", &format!("Authorization: {scheme} token\n"));
    }
    assert_eq!(upstream.accepted(), 3);
}

#[test]
fn a_connection_with_a_proxy_header_serves_only_its_own_client() {
    let upstream = Upstream::with(|stream| {
        let (mut reader, mut header) = (BufReader::new(stream), String::new());
        reader.read_line(&mut header)?;
        while Request::read(&mut reader)?.is_some() {
            reader.get_mut().write_all(&http_response(200, &[], header.as_bytes()))?;
        }
        Ok(())
    });
    let rig = Rig::to(&upstream, "send_proxy = 'v1'");
    let mut clients = [rig.connect(), rig.connect()];
    for index in [0, 1, 0, 1] {
        let port = clients[index].0.get_ref().local_address().port().to_string();
        assert_eq!(clients[index].get("/", "").text().split(' ').nth(4), Some(&*port));
    }
    assert_eq!(upstream.accepted(), 2);
}

/// Answers one request on each connection, then reads the next and closes. It lists all that it read.
fn closing_under_a_request() -> (Upstream, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::<Mutex<Vec<_>>>::default();
    let log = Arc::clone(&seen);
    let upstream = Upstream::with(move |stream| {
        let mut reader = BufReader::new(stream);
        for is_answered in [true, false] {
            let Some(request) = Request::read(&mut reader)? else { break };
            log.lock().unwrap().push(request.method);
            if is_answered {
                reader.get_mut().write_all(&http_response(200, &[], &request.body))?;
            }
        }
        Ok(())
    });
    (upstream, seen)
}

#[test]
fn an_idempotent_request_survives_a_stale_connection() {
    let (upstream, seen) = closing_under_a_request();
    let rig = Rig::to(&upstream, "");
    let mut client = rig.connect();
    assert_eq!([client.get("/", "").status, client.get("/", "").status], [200, 200]);
    for body in ["short".to_owned(), "long".repeat(50_000)] {
        let response =
            client.ask(&format!("PUT / HTTP/1.1\nHost: a\nContent-Length: {}\n\n{body}", body.len()));
        assert!(response.text() == body);
    }
    assert_eq!(*seen.lock().unwrap(), ["GET", "GET", "GET", "PUT", "PUT", "PUT"]);
    assert_eq!(rig.terminator.metric("http_retries_total", &[]), 2.0);
}

#[test]
fn a_connection_that_closed_or_spoke_while_idle_is_not_used() {
    for unasked in [&b""[..], b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n"] {
        let ((is_idle, awaits_idle), (has_closed, awaits_close)) = (Gate::pair(), Gate::pair());
        let upstream = after_head(move |_, stream| {
            stream.get_mut().write_all(&http_response(200, &[], b"ok"))?;
            awaits_idle.wait();
            stream.get_mut().write_all(unasked)?;
            stream.get_mut().shutdown(std::net::Shutdown::Write)?;
            has_closed.open();
            Ok(())
        });
        let rig = Rig::to(&upstream, "");
        assert_eq!(rig.get("/").status, 200);
        is_idle.open();
        awaits_close.wait();
        assert_eq!(rig.connect().ask("POST / HTTP/1.1\nHost: a\n\n").status, 200);
    }
}

#[test]
fn any_other_request_is_never_delivered_twice() {
    let (upstream, seen) = closing_under_a_request();
    let rig = Rig::to(&upstream, "");
    for (method, body) in [("POST", "x"), ("PATCH", "")] {
        assert_eq!(rig.get("/").status, 200);
        assert_eq!(rig.curl_status("/", &["-X", method, "-d", body]), "502");
    }
    assert_eq!(*seen.lock().unwrap(), ["GET", "POST", "GET", "PATCH"]);
}

#[test]
fn a_post_that_an_http2_upstream_turned_away_unread_is_sent_again() {
    for kind in [RST_STREAM, GOAWAY] {
        let is_first = AtomicBool::new(true);
        let upstream = frames::server(move |server| {
            let request = server.until(DATA)?;
            assert_eq!(request.flags, END_STREAM);
            match (is_first.swap(false, Ordering::SeqCst), kind) {
                (true, RST_STREAM) => server.send(RST_STREAM, 0, request.stream, &[0, 0, 0, 7]),
                (true, _) => server.send(GOAWAY, 0, 0, &[0; 8]),
                (false, _) => {
                    server.send(HEADERS, END_HEADERS, request.stream, OK)?;
                    server.send(DATA, END_STREAM, request.stream, &request.payload)
                }
            }
        });
        let rig = Rig::route(&upstream, "upstream_protocol = 'http2'");
        assert_eq!(rig.connect().ask("POST / HTTP/1.1\nHost: a\nContent-Length: 4\n\nbody").text(), "body");
    }
}

#[test]
fn a_post_that_an_http2_upstream_took_is_not_sent_again() {
    let upstream = frames::server(|server| {
        server.until(DATA)?;
        server.send(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0])?;
        Err(std::io::ErrorKind::ConnectionAborted.into())
    });
    let rig = Rig::route(&upstream, "upstream_protocol = 'http2'");
    assert_eq!((&*rig.curl_status("/", &["-d", "body"]), upstream.accepted()), ("502", 1));
}

#[test]
fn concurrent_requests_share_one_http2_connection() {
    let upstream = frames::server(|server| {
        let streams = (0..10).map(|_| server.until(HEADERS)).collect::<Result<Vec<_>, _>>()?;
        streams
            .iter()
            .try_for_each(|request| server.send(HEADERS, END_HEADERS | END_STREAM, request.stream, OK))
    });
    let rig = Rig::route(&upstream, "upstream_protocol = 'http2'");
    let mut clients: Vec<_> = (0..10).map(|_| rig.connect()).collect();
    for client in &mut clients {
        client.send("GET / HTTP/1.1\nHost: a\n\n");
    }
    assert!(clients.iter_mut().all(|client| client.response().unwrap().status == 200));
    assert_eq!(upstream.accepted(), 1);
}

#[test]
fn a_refused_connect_moves_any_request_to_the_next_address() {
    let (dead, recorder) = (ReservedPort::new(), Recorder::new());
    let rig = Rig::new(&format!("upstream = ['{dead}', '{}']\nmax_fails = 0", recorder.upstream));
    for _ in 0..4 {
        assert_eq!(rig.curl_status("/", &["-d", "body"]), "200");
        assert_eq!(recorder.last().body, b"body");
    }
}

#[test]
fn an_unreachable_or_senseless_upstream_is_502() {
    let dead = ReservedPort::new();
    let senseless = after_head(|head, stream| {
        stream.get_mut().write_all(match head.split(' ').nth(1).unwrap() {
            "/garbage" => b"SSH-2.0\r\n\r\n",
            "/lengths" => b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
            "/switch" => b"HTTP/1.1 101 Switching Protocols\r\nupgrade: x\r\n\r\n",
            _ => b"",
        })
    });
    let rig = Rig::to(&senseless, &route("/dead", &dead, ""));
    for path in ["/dead", "/garbage", "/lengths", "/switch", "/nothing"] {
        assert_eq!(rig.get(path).status, 502, "{path}");
    }
}

#[test]
fn an_upstream_that_is_silent_or_takes_no_body_is_504() {
    let (silent, (done, stuck)) = (silent(), Gate::pair());
    let deaf = after_head(move |_, _| {
        stuck.wait();
        Ok(())
    });
    let routes = [
        route("/silent", &silent, "read_timeout = '200ms'"),
        route("/deaf", &deaf, "send_timeout = '200ms'"),
    ];
    let rig = Rig::new(&routes.concat());
    assert_eq!(rig.get("/silent").status, 504);
    assert_eq!(rig.curl_status("/silent", &["-d", "body"]), "504");
    assert_eq!(rig.curl_status("/deaf", &["--http1.1", "-T", "/dev/zero"]), "504");
    done.open();
}

#[test]
fn an_upstream_that_falls_silent_in_mid_body_breaks_the_response() {
    let upstream = after_head(|_, stream| {
        stream.get_mut().write_all(crate::bodies::CHUNKED.as_bytes())?;
        hear_out(stream)
    });
    assert_cut_short(&mut Rig::route(&upstream, "read_timeout = '500ms'").curl("/", &[]));
}

#[test]
fn a_tls_upstream_must_have_the_right_name_and_authority() {
    let (ca, stranger, origin) = (Authority::root(), Authority::root(), Upstream::http("secret"));
    let upstream = Terminator::serve(&ca.named("backend.test"), &origin, &[]);
    let tls = |path, ca: &Authority, name| {
        let keys =
            format!("upstream_tls = true\nupstream_ca = '{}'\nupstream_server_name = '{name}'", ca.cert_path);
        route(path, upstream.address(), &keys)
    };
    let routes = [
        tls("/good", &ca, "backend.test"),
        tls("/name", &ca, "b.test"),
        tls("/ca", &stranger, "backend.test"),
    ];
    let rig = Rig::new(&routes.concat());
    assert_eq!(["/good", "/name", "/ca", "/good"].map(|path| rig.get(path).status), [200, 502, 502, 200]);
}

#[test]
fn a_tls_upstream_may_end_a_body_without_close_notify_but_not_with_a_reset_or_a_cut_record() {
    let ca = Authority::root();
    let identity = ca.named("backend.test");
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_certificate(&identity.cert).unwrap();
    acceptor.set_private_key(&identity.key).unwrap();
    let acceptor = acceptor.build();
    let upstream = Upstream::with(move |socket| {
        let mut stream = acceptor.accept(socket.try_clone()?).unwrap();
        let target = Request::read(&mut BufReader::new(&mut stream))?.unwrap().target;
        let length = if target == "/short" { "content-length: 9\r\n" } else { "" };
        stream.write_all(format!("HTTP/1.1 200 OK\r\n{length}\r\nbody").as_bytes())?;
        std::thread::sleep(std::time::Duration::from_millis(100));
        match &*target {
            "/reset" => test_support::reset(socket),
            "/record" => (&socket).write_all(&[23, 3, 3, 0, 40, 0]),
            _ => Ok(()),
        }
    });
    let keys = format!("upstream_ca = '{}'\nupstream_server_name = 'backend.test'", ca.cert_path);
    let rig = Rig::route(&upstream, &keys);
    for version in VERSIONS {
        assert_eq!(test_support::run(&mut rig.curl("/", &[version])).success(), "body");
        for path in ["/short", "/reset", "/record"] {
            assert_cut_short(&mut rig.curl(path, &[version]));
        }
    }
}
