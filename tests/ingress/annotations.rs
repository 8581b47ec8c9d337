//! ingress-nginx's annotations, less those that guard a backend.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use openssl::ssl::{AlpnError, select_next_proto};
use test_support::kubernetes::{Pod, exchange, objects};
use test_support::{Authority, PATIENCE, eventually};

use crate::tenant::{Tenant, assert_outcomes, http, https, https_via, seen};

#[test]
fn plain_http_is_redirected_as_the_annotations_say() {
    let tenant = Tenant::new("redirects", &["hsts=max-age=60"]);
    let _pod = tenant.backend("app");
    tenant.certificate("tls", "*.tls.test");
    for (name, rule, annotations) in [
        ("usual", "usual.tls.test/ app", &[][..]),
        ("off", "off.tls.test/ app", &[("ssl-redirect", "false")]),
    ] {
        tenant.apply(objects::with_tls(tenant.annotated(name, &[rule], annotations), "*.tls.test", "tls"));
    }
    tenant.apply(tenant.annotated("forced", &["forced.test/ app"], &[("force-ssl-redirect", "true")]));
    tenant.apply(
        tenant.ingress("plain", &["plain.tls.test/ app", "usual.tls.test/.well-known/acme-challenge/x =app"]),
    );
    let controller = tenant.release.replica();
    let cases = [
        ("usual.tls.test/", "308"),
        ("usual.tls.test/.well-known/acme-challenge/x", "app"),
        ("off.tls.test/", "app"),
        ("forced.test/", "308"),
        ("plain.tls.test/", "app"),
    ];
    assert_outcomes(&controller, &cases);
    assert_eq!(
        http(&controller, "usual.tls.test/a?b").header("location"),
        Some("https://usual.tls.test/a?b")
    );
    let secure = https(&controller, &tenant.client(), "usual.tls.test/").unwrap();
    assert_eq!(secure.header("strict-transport-security"), Some("max-age=60"));
}

#[test]
fn a_rewrite_takes_groups_and_makes_the_hosts_paths_regular_expressions() {
    let tenant = Tenant::new("rewrites", &[]);
    let _pods = ["app", "other"].map(|name| tenant.backend(name));
    tenant.apply(tenant.annotated("rewrite", &["a.test/app(/|$)(.*) ~app"], &[("rewrite-target", "/v1/$2")]));
    tenant.apply(tenant.ingress("sibling", &["a.test/other other", "plain.test/other other"]));
    tenant.apply(tenant.annotated("regex", &["b.test/v[0-9]+$ ~app"], &[("use-regex", "true")]));
    let controller = tenant.release.replica();
    assert_eq!(seen(&http(&controller, "a.test/APP/x/y?q=1"))["target"], "/v1/x/y?q=1");
    assert_eq!(seen(&http(&controller, "a.test/OTHERS"))["target"], "/OTHERS");
    assert_outcomes(
        &controller,
        &[("plain.test/OTHERS", "404"), ("b.test/V12", "app"), ("b.test/v1x", "404")],
    );
}

#[test]
fn body_sizes_and_timeouts_are_kept() {
    let tenant = Tenant::new("limits", &[]);
    let _pod = tenant.backend("app");
    let silent = Pod::listen(tenant.cluster, "silent", |mut stream, _, _| {
        io::copy(&mut stream, &mut io::sink()).map(drop)
    });
    let _silent = tenant.expose(tenant.name, silent);
    tenant.apply(tenant.annotated("small", &["small/ app"], &[("proxy-body-size", "1k")]));
    tenant.apply(tenant.annotated(
        "any",
        &["any/ app"],
        &[("proxy-body-size", "0"), ("proxy-connect-timeout", "7")],
    ));
    tenant.apply(tenant.ingress("usual", &["usual/ app"]));
    tenant.apply(tenant.annotated("silent", &["silent/ silent"], &[("proxy-read-timeout", "1")]));
    let controller = tenant.release.replica();
    let connect = || TcpStream::connect(controller.listener("http")).unwrap();
    for (host, length) in [("small", 1024), ("usual", 1 << 20), ("any", 2 << 20)] {
        let response = exchange(connect(), &format!("POST / HTTP/1.1\r\nHost: {host}"), &"x".repeat(length));
        assert_eq!(response.unwrap().status, 200, "{host}");
    }
    for (host, length) in [("small", 1025), ("usual", (1 << 20) + 1)] {
        let (mut stream, mut start) = (connect(), [0; 12]);
        let head = format!("POST / HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(head.as_bytes()).and_then(|()| stream.read_exact(&mut start)).unwrap();
        assert_eq!(&start, b"HTTP/1.1 413", "{host}");
    }
    assert_outcomes(&controller, &[("silent/", "504")]);
    assert_eq!(controller.metric("upstream_healthy", &[("upstream", "limits/app:80/7s")]), 1.0);
}

#[test]
fn a_pod_that_takes_no_body_meets_the_send_timeout() {
    let tenant = Tenant::new("sending", &[]);
    let deaf = Pod::listen(tenant.cluster, "deaf", |_unread, _, _| {
        thread::sleep(PATIENCE);
        Ok(())
    });
    let _deaf = tenant.expose(tenant.name, deaf);
    let annotations = [("proxy-send-timeout", "1"), ("proxy-body-size", "0")];
    tenant.apply(tenant.annotated("deaf", &["deaf/ deaf"], &annotations));
    let controller = tenant.release.replica();
    let (mut stream, mut start) = (TcpStream::connect(controller.listener("http")).unwrap(), [0; 12]);
    // Short of the default timeouts, so that only the annotation can bring the answer.
    stream.set_read_timeout(Some(Duration::from_secs(45))).unwrap();
    stream.write_all(b"POST / HTTP/1.1\r\nHost: deaf\r\nContent-Length: 1000000000000\r\n\r\n").unwrap();
    let mut body = stream.try_clone().unwrap();
    thread::spawn(move || io::copy(&mut io::repeat(0), &mut body));
    stream.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"HTTP/1.1 504");
}

#[test]
fn grpcs_is_http2_inside_tls() {
    let tenant = Tenant::new("grpcs", &[]);
    let mut acceptor = Authority::root().named("any").acceptor();
    acceptor.set_alpn_select_callback(|_, offer| select_next_proto(b"\x02h2", offer).ok_or(AlpnError::NOACK));
    let (acceptor, (sender, openings)) = (acceptor.build(), mpsc::channel());
    let pod = Pod::listen(tenant.cluster, "grpcs", move |stream, _, _| {
        let (mut stream, mut preface) = (acceptor.accept(stream).map_err(io::Error::other)?, [0; 14]);
        stream.read_exact(&mut preface)?;
        let protocol = stream.ssl().selected_alpn_protocol().map(<[u8]>::to_vec);
        sender.send((protocol, preface)).map_err(io::Error::other)
    });
    let _pod = tenant.expose(tenant.name, pod);
    tenant.apply(tenant.annotated("grpcs", &["grpcs/ grpcs"], &[("backend-protocol", "GRPCS")]));
    http(&tenant.release.replica(), "grpcs/");
    assert_eq!(openings.try_recv().unwrap(), (Some(b"h2".to_vec()), *b"PRI * HTTP/2.0"));
}

#[test]
fn the_backend_protocol_is_spoken() {
    let tenant = Tenant::new("protocols", &[]);
    let _secure =
        tenant.expose(tenant.name, Pod::with_tls(tenant.cluster, "secure", &Authority::root().named("any")));
    let (sender, prefaces) = mpsc::channel();
    let grpc = Pod::listen(tenant.cluster, "grpc", move |mut stream, _, _| {
        let mut preface = [0; 14];
        stream.read_exact(&mut preface).map(|()| sender.send(preface).unwrap_or(()))
    });
    let _grpc = tenant.expose(tenant.name, grpc);
    tenant.apply(tenant.annotated("secure", &["secure/ secure"], &[("backend-protocol", "HTTPS")]));
    tenant.apply(tenant.annotated("grpc", &["grpc/ grpc"], &[("backend-protocol", "GRPC")]));
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("secure/", "secure")]);
    http(&controller, "grpc/");
    assert_eq!(&prefaces.try_recv().unwrap(), b"PRI * HTTP/2.0");
}

#[test]
fn passthrough_leaves_the_handshake_to_the_pod() {
    let tenant = Tenant::new("passthrough", &[]);
    let identity = tenant.authority.named("pod.test");
    let _pod = tenant.expose(tenant.name, Pod::with_tls(tenant.cluster, "pod", &identity));
    tenant.certificate("tls", "other.test");
    tenant.apply(tenant.annotated("pod", &["pod.test/ pod"], &[("ssl-passthrough", "true")]));
    tenant.apply(objects::with_tls(tenant.ingress("other", &["other.test/ pod"]), "other.test", "tls"));
    let (controller, client) = (tenant.release.replica(), tenant.client());
    assert!(client.connect_as(controller.listener("https"), "pod.test").unwrap().served_by(&identity));
    assert_eq!(https(&controller, &client, "pod.test/").unwrap().outcome(), "pod");
    assert_eq!(https_via(&controller, &client, "other.test", "pod.test/").unwrap().status, 421);
    assert_outcomes(&controller, &[("pod.test/", "308")]);

    // A source range cannot be applied to relayed bytes.
    let both = [("ssl-passthrough", "true"), ("allowlist-source-range", "192.0.2.0/24")];
    let ingress = tenant.apply(tenant.annotated("pod", &["pod.test/ pod"], &both));
    tenant.wait_for_event(&ingress, "NotServed", "ssl-passthrough");
    eventually("the relay to end", || https(&controller, &client, "pod.test/").is_err());
}

#[test]
fn an_unknown_annotation_gets_an_event_and_one_that_is_not_needed_gets_none() {
    let tenant = Tenant::new("unknown", &[]);
    let _pod = tenant.backend("app");
    let quiet = tenant.site("buffers", &[("proxy-buffer-size", "8k"), ("proxy-buffering", "on")]);
    let ingress = tenant.site("picky", &[("ssl-ciphers", "HIGH")]);
    let controller = tenant.release.replica();
    assert_outcomes(&controller, &[("picky/", "app"), ("buffers/", "app")]);
    let event = tenant.wait_for_event(&ingress, "IgnoredAnnotation", "ssl-ciphers");
    assert_eq!(event["involvedObject"]["uid"], tenant.cluster.read(&ingress)["metadata"]["uid"]);
    // Events are written in the order of the Ingresses' names.
    assert!(tenant.events(&quiet).is_empty() && controller.count_log("unknown/buffers") == 0);
}
