//! Tickets and session IDs: they work, they never skip a check, and their keys rotate and can be shared.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use foreign_types::ForeignType;
use openssl::base64::encode_block;
use openssl::ssl::{Ssl, SslContext, SslMethod, SslOptions, SslSession, SslVersion};
use test_support::{
    Authority, Client, Identity, KeyType, Resume, Scratch, Terminator, Upstream, Version, eventually,
    eventually_some, go_client, payload, run_with_input,
};

use crate::site::{
    Backend, Site, assert_contains, assert_cut_off, configured, echoed, listener_table, reload, with_echo,
};

on_every_backend!(a_ticket_resumes_on_any_worker_without_a_signature);

fn a_ticket_resumes_on_any_worker_without_a_signature(backend: Backend) {
    let site = Site::on(backend, &[]);
    for way in Resume::ALL {
        let client = with_ticket(site.client().resuming_by(way), site.address());
        assert!((0..4).all(|_| resumes(&client, site.address())));
    }
    assert_eq!(site.server.metric("crypto_operations_total", &[("operation", "rsa_sign")]), 3.0);
    assert_eq!(site.server.metric("handshakes_total", &[("resumed", "true")]), 12.0);
}

#[test]
fn go_resumes_over_both_versions() {
    let site = Site::echo(&[]);
    for version in Version::ALL {
        let mut go = go_client(&site.ca, site.address(), "localhost");
        let output = run_with_input(go.args(["-version", version.number(), "-connections", "2"]), b"ping");
        assert_contains(&output.stderr, &["resumed=false", "resumed=true"]);
        assert_eq!(output.success(), "pingping");
    }
}

#[test]
fn a_ticket_from_another_name_or_listener_gets_a_full_handshake() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    let identity = ca.named("*.example.test");
    let server =
        configured(&files, &["one", "two"].map(|name| listener_table(name, &identity, &upstream)).concat());
    let (one, two) = (server.listener("one"), server.listener("two"));
    for way in Resume::ALL {
        let client = || with_ticket(Client::new(&ca).resuming_by(way).name("a.example.test"), one);
        assert!(resumes(&client(), one));
        assert!(!resumes(&client(), two));
        assert!(!with_echo(client().connect_as(one, "b.example.test").unwrap()).unwrap().resumed());
    }
}

#[test]
fn a_ticket_from_an_open_name_does_not_open_a_guarded_one() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    let host = format!(
        "[[listener.host]]\nnames = ['admin.example.test']\nupstream = '{upstream}'\nclient_ca = '{}'\n",
        ca.cert_path
    );
    let server =
        configured(&files, &(listener_table("main", &ca.named("*.example.test"), &upstream) + &host));
    for way in Resume::ALL {
        let client =
            with_ticket(Client::new(&ca).resuming_by(way).name("www.example.test"), server.address());
        assert_cut_off(client.connect_as(server.address(), "admin.example.test").and_then(with_echo));
    }
}

#[test]
fn a_ticket_from_before_a_stricter_client_policy_lets_nobody_in() {
    let (ca, other, upstream) = (Authority::root(), Authority::root(), Upstream::echo());
    let (table, alice) =
        (listener_table("main", &ca.localhost(KeyType::P256), &upstream), ca.leaf("alice").issue());
    let trust = |authority: &Authority| format!("client_ca = '{}'\n", authority.cert_path);
    let changes = [
        (String::new(), trust(&ca), None),
        (trust(&ca) + "client_auth = 'optional'", trust(&ca), None),
        (trust(&ca), trust(&other), Some(&alice)),
        (trust(&ca), trust(&ca) + "allow_cn = 'bob'", Some(&alice)),
    ];
    for (before, after, identity) in changes {
        let files = Scratch::new();
        let server = configured(&files, &(table.clone() + &before));
        let clients = Resume::ALL.map(|way| {
            with_ticket(
                identity.into_iter().fold(Client::new(&ca).resuming_by(way), Client::identity),
                server.address(),
            )
        });
        files.write("terminator.toml", table.clone() + &after);
        reload(&server);
        clients.iter().for_each(|client| assert_cut_off(echoed(client, server.address())));
    }
}

#[test]
fn a_revoked_client_cannot_resume() {
    let (root, files) = (Authority::root(), Scratch::new());
    let issuer = root.intermediate();
    let (alice, mallory) = (issuer.named("alice.test"), issuer.named("mallory.test"));
    let revoke = |revoked: &[&Identity]| files.write("crl.pem", root.crl(&[]) + &issuer.crl(revoked));
    let site = Site::echo(&["--client-ca", &root.cert_path, "--crl", &revoke(&[])]);
    let [honest, revoked] = [&alice, &mallory].map(|identity| {
        Resume::ALL.map(|way| with_ticket(site.client().resuming_by(way).identity(identity), site.address()))
    });
    assert!(revoked.iter().all(|client| resumes(client, site.address())));

    revoke(&[&mallory]);
    reload(&site.server);
    revoked.iter().for_each(|client| assert_cut_off(echoed(client, site.address())));
    honest.iter().for_each(|client| drop(echoed(client, site.address()).unwrap()));
}

#[test]
fn a_client_whose_certificate_has_expired_cannot_resume() {
    let ca = Authority::root();
    let site = Site::echo(&["--client-ca", &ca.cert_path]);
    let clients = eventually_some("tickets before the certificate expires", || {
        let identity = ca.leaf("brief").valid_seconds(-60, 2).issue();
        let clients = Resume::ALL.map(|way| site.client().resuming_by(way).identity(&identity));
        let resumed = |client| echoed(client, site.address()).and_then(|_| echoed(client, site.address()));
        clients.iter().all(|client| resumed(client).is_ok_and(|second| second.resumed())).then_some(clients)
    });
    sleep(Duration::from_secs(3));
    clients.iter().for_each(|client| assert_cut_off(echoed(client, site.address())));
}

#[test]
fn a_session_id_cannot_be_traded_for_a_ticket_that_outlives_the_certificate() {
    let ca = Authority::root();
    let site = Site::echo(&["--client-ca", &ca.cert_path]);
    let (context, traded) = eventually_some("a ticket before the certificate expires", || {
        let identity = ca.leaf("brief").valid_seconds(-60, 2).issue();
        let mut context = SslContext::builder(SslMethod::tls_client()).unwrap();
        context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
        context.set_certificate(&identity.cert).and(context.set_private_key(&identity.key)).unwrap();
        let context = context.build();
        let by_id = openssl_session(&site, &context, None)?;
        let traded = openssl_session(&site, &context, Some(&by_id))?;
        // A ticket is a session's bulk, and only a resumed handshake keeps the master secret.
        let [before, after] = [&by_id, &traded].map(|session| {
            let mut secret = [0; 48];
            session.master_key(&mut secret);
            (secret, session.to_der().unwrap().len())
        });
        (after.0 == before.0 && after.1 > before.1 + 100).then_some((context, traded))
    });
    sleep(Duration::from_secs(3));
    assert!(openssl_session(&site, &context, Some(&traded)).is_none());
    site.server.wait_for_log("certificate has expired");
}

/// Resumes `earlier` and asks for a ticket, or else makes a new session without one.
#[allow(unsafe_code)]
fn openssl_session(site: &Site, context: &SslContext, earlier: Option<&SslSession>) -> Option<SslSession> {
    unsafe extern "C" {
        fn SSL_set_options(ssl: *mut openssl_sys::SSL, options: u64) -> u64;
    }
    let mut ssl = Ssl::new(context).unwrap();
    // SAFETY: the SSL object is live, and the session came from the same context.
    unsafe {
        match earlier {
            Some(session) => ssl.set_session(session).unwrap(),
            None => _ = SSL_set_options(ssl.as_ptr(), SslOptions::NO_TICKET.bits()),
        }
    }
    let mut stream = ssl.connect(site.socket()).ok()?;
    stream.shutdown().unwrap();
    stream.ssl().session().map(ToOwned::to_owned)
}

#[test]
fn a_resumed_client_keeps_its_identity() {
    let root = Authority::root();
    let alice = root.intermediate().leaf("alice").uri("spiffe://corp/alice").issue();
    let site = Site::echo(&["--client-ca", &root.cert_path, "--allow-cn", "alice", "--access-log"]);
    for way in Resume::ALL {
        let client = with_ticket(site.client().resuming_by(way).identity(&alice), site.address());
        // Twice, since a TLS 1.3 ticket that was issued on a resumption must carry the identity on.
        for _ in 0..2 {
            let peer = echoed(&client, site.address()).unwrap().local_address();
            let line = site.server.wait_for_stdout(&format!("\"{peer}\""));
            assert_contains(&line, &["resumed=true", "CN=alice", "spiffe://corp/alice"]);
        }
    }
}

#[test]
fn tickets_survive_a_reload() {
    let site = Site::echo(&[]);
    let clients = Resume::ALL.map(|way| with_ticket(site.client().resuming_by(way), site.address()));
    reload(&site.server);
    assert!(clients.iter().all(|client| resumes(client, site.address())));
}

#[test]
fn a_ticket_outlives_one_rotation_but_not_three() {
    let site = Site::echo(&["--ticket-rotation", "1s"]);
    // On a stalled machine the rotations come late or together, so each case gets more than one try.
    eventually("the old key opens a ticket, and is then forgotten", || {
        let clients = || Resume::ALL.map(|way| with_ticket(site.client().resuming_by(way), site.address()));
        let (young, old) = (clients(), clients());
        let issued = Instant::now();
        sleep(Duration::from_millis(1200));
        let outlives_one = young.iter().all(|client| resumes(client, site.address()));
        sleep(Duration::from_millis(3300).saturating_sub(issued.elapsed()));
        outlives_one && !old.iter().any(|client| resumes(client, site.address()))
    });
}

#[test]
fn replicas_share_tickets_through_nginx_and_haproxy_key_files() {
    let fleet = Fleet::new();
    for length in [48, 80] {
        let [old, current, next] = [1, 2, 3].map(|seed| payload(seed, length));
        let lines = [&old, &current, &next].map(|key| encode_block(key) + "\n").concat();
        let (nginx, haproxy) = (fleet.replica(Some(&current)), fleet.replica(Some(lines.as_bytes())));
        assert!(fleet.shares_tickets(&nginx, &haproxy));
        assert!(fleet.shares_tickets(&haproxy, &nginx), "the middle key seals");
        let behind = fleet.replica(Some(&old));
        assert!(fleet.shares_tickets(&behind, &haproxy), "the other keys open");
        assert!(!fleet.shares_tickets(&behind, &nginx));
    }
}

#[test]
fn replicas_without_a_key_file_share_nothing() {
    let fleet = Fleet::new();
    assert!(!fleet.shares_tickets(&fleet.replica(None), &fleet.replica(None)));
}

struct Fleet {
    ca: Authority,
    identity: Identity,
    upstream: Upstream,
    files: Scratch,
}

impl Fleet {
    fn new() -> Self {
        let ca = Authority::root();
        Self { identity: ca.localhost(KeyType::P256), ca, upstream: Upstream::echo(), files: Scratch::new() }
    }

    fn replica(&self, keys: Option<&[u8]>) -> Terminator {
        let file = keys.map(|keys| self.files.write(&format!("{}.key", fastrand::u64(..)), keys));
        let flags: Vec<_> = file.iter().flat_map(|file| ["--ticket-keys", file]).collect();
        Terminator::serve(&self.identity, &self.upstream, &flags)
    }

    fn shares_tickets(&self, from: &Terminator, to: &Terminator) -> bool {
        let [tls13, tls12] = Version::ALL.map(|version| {
            resumes(&with_ticket(Client::new(&self.ca).version(version), from.address()), to.address())
        });
        assert_eq!(tls13, tls12);
        tls13
    }
}

#[track_caller]
fn with_ticket(client: Client, address: SocketAddr) -> Client {
    let client = client.resuming();
    assert!(!resumes(&client, address));
    client
}

#[track_caller]
fn resumes(client: &Client, address: SocketAddr) -> bool {
    echoed(client, address).unwrap().resumed()
}
