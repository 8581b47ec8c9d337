//! What SNI chooses: the certificate, the upstream, or passthrough.

use std::io::Write;
use std::net::TcpStream;

use test_support::{
    Authority, Client, Identity, KeyType, Scratch, Terminator, Upstream, Version, run, s_client,
};

use crate::site::{
    Backend, Site, assert_contains, assert_cut_off, configured, echoed, listener_table, wait_for_failures,
    with_echo,
};

on_every_backend!(one_name_has_both_an_rsa_and_an_ecdsa_certificate);

/// A directory of certificates, of which the first is the default.
fn directory(identities: &[&Identity]) -> Scratch {
    let files = Scratch::new();
    for (index, identity) in identities.iter().enumerate() {
        files.write(&format!("{index}.pem"), identity.bundle_pem());
    }
    files
}

#[test]
fn an_exact_name_beats_a_wildcard_which_spans_one_label() {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let default = ca.leaf("default").dns("a.b.example.test").dns("example.test").issue();
    let (wildcard, exact) = (ca.named("*.example.test"), ca.named("api.example.test"));
    let files = directory(&[&default, &wildcard, &exact]);
    let server = Terminator::serve(&default, &upstream, &["--cert", &files.path("")]);
    for version in Version::ALL {
        for (name, expected) in
            [("api.example.test", &exact), ("www.example.test", &wildcard), ("example.test", &default)]
        {
            let connection = echoed(&Client::new(&ca).version(version).name(name), server.address()).unwrap();
            assert!(connection.served_by(expected), "{name}");
        }
    }
    let subject = |name| {
        let mut command = s_client(&ca, server.address(), "a.b.example.test");
        run(command.args(["-servername", name])).stdout
    };
    assert_contains(&subject("x.y.example.test"), &["subject=CN=default"]);
    let shouted = run(&mut s_client(&ca, server.address(), "API.Example.TEST")).success();
    assert_contains(&shouted, &["subject=CN=api.example.test"]);
}

#[test]
fn a_client_without_a_name_gets_the_first_certificate() {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let (first, second) = (ca.named("z.test"), ca.named("a.test"));
    let files = directory(&[&first, &second]);
    let server = Terminator::serve(&first, &upstream, &["--cert", &files.path("")]);
    assert!(
        echoed(&Client::new(&ca).name("z.test").without_sni(), server.address()).unwrap().served_by(&first)
    );
}

#[test]
fn strict_sni_refuses_an_unknown_name_and_no_name() {
    let site = Site::echo(&["--strict-sni"]);
    for version in Version::ALL {
        let client = || site.client().version(version);
        echoed(&client(), site.address()).unwrap();
        for stranger in [client().name("other.test"), client().without_sni()] {
            assert_contains(
                &stranger.connect(site.address()).unwrap_err().to_string(),
                &["UnrecognisedName"],
            );
        }
    }
    wait_for_failures(&site.server, "unknown_name", 4);
}

fn one_name_has_both_an_rsa_and_an_ecdsa_certificate(backend: Backend) {
    let (root, upstream) = (Authority::root(), Upstream::echo());
    // Each has an issuer of its own, so each must come with its own chain.
    let [rsa, ecdsa] = [KeyType::Rsa2048, KeyType::P256].map(|key| root.intermediate().localhost(key));
    let files = directory(&[&rsa, &ecdsa]);
    let server = backend.serve(&rsa, &upstream, &["--cert", &files.path("")]);
    for version in ["-tls1_2", "-tls1_3"] {
        for (offered, expected) in [("rsa_pss_rsae_sha256", "2048 bit"), ("ECDSA+SHA256", "256 bit")] {
            let output =
                run(s_client(&root, server.address(), "localhost").args([version, "-sigalgs", offered]));
            assert_contains(&output.success(), &[&format!("Server public key is {expected}")]);
        }
    }
    for version in Version::ALL {
        let capable = echoed(&Client::new(&root).version(version), server.address()).unwrap();
        assert!(capable.served_by(&ecdsa), "the cheaper signature is preferred");
    }
}

#[test]
fn a_wildcard_serves_a_client_that_can_use_no_key_of_the_exact_name() {
    let (root, upstream) = (Authority::root(), Upstream::echo());
    let keys = [
        (KeyType::Rsa2048, "rsa_pss_rsae_sha256"),
        (KeyType::P256, "ECDSA+SHA256"),
        (KeyType::Ed25519, "ed25519"),
    ];
    let issue = |name, key_type| root.intermediate().leaf(name).dns(name).key_type(key_type).issue();
    for (own, spare) in [(0, 1), (1, 0), (2, 1), (0, 2)].map(|(own, spare)| (keys[own], keys[spare])) {
        let (exact, wildcard) = (issue("www.shop.test", own.0), issue("*.shop.test", spare.0));
        let files = directory(&[&exact, &wildcard]);
        let server = Terminator::serve(&exact, &upstream, &["--cert", &files.path("")]);
        for version in ["-tls1_2", "-tls1_3"] {
            let both = format!("{}:{}", spare.1, own.1);
            for (offered, expected) in
                [(spare.1, "subject=CN=*.shop.test"), (&both, "subject=CN=www.shop.test")]
            {
                let mut command = s_client(&root, server.address(), "www.shop.test");
                assert_contains(&run(command.args([version, "-sigalgs", offered])).success(), &[expected]);
            }
        }
    }
}

#[test]
fn a_client_without_a_name_gets_the_certificate_for_the_address_that_it_reached() {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let first = ca.named("first.test");
    let [local, behind_proxy] = ["127.0.0.1", "2001:db8::7"].map(|ip| ca.leaf("by address").ip(ip).issue());
    let files = directory(&[&first, &local, &behind_proxy]);
    let server = Terminator::serve(&first, &upstream, &["--cert", &files.path("")]);
    for version in Version::ALL {
        let served = |name| echoed(&Client::new(&ca).version(version).name(name), server.address()).unwrap();
        // No client sends an address as its name.
        assert!(served("127.0.0.1").served_by(&local) && served("first.test").served_by(&first));
    }

    let server =
        Terminator::serve(&first, &upstream, &["--cert", &files.path(""), "--accept-proxy", "127.0.0.1"]);
    for (reached, name, expected) in
        [("2001:db8::7", "2001:db8::7", &behind_proxy), ("2001:db8::8", "first.test", &first)]
    {
        let mut socket = TcpStream::connect(server.address()).unwrap();
        write!(socket, "PROXY TCP6 2001:db8::1 {reached} 5000 443\r\n").unwrap();
        let connection = Client::new(&ca).name(name).without_sni().start(socket).unwrap();
        assert!(connection.finish_handshake().unwrap().served_by(expected), "{reached}");
    }
}

#[test]
fn each_name_has_its_own_upstream() {
    let (ca, files) = (Authority::root(), Scratch::new());
    let identity = ca.leaf("all").dns("*.example.test").dns("localhost").issue();
    let [default, wildcard, exact] = ["default", "wildcard", "exact"].map(Upstream::named);
    let hosts = format!(
        "[[listener.host]]\nnames = ['*.example.test']\nupstream = '{wildcard}'\n\
         [[listener.host]]\nnames = ['api.example.test']\nupstream = '{exact}'\n"
    );
    let server = configured(&files, &(listener_table("main", &identity, &default) + &hosts));
    let greeting = |client: Client| client.connect(server.address()).unwrap().read_line().unwrap();
    for (name, expected) in
        [("api.example.test", "exact"), ("www.example.test", "wildcard"), ("localhost", "default")]
    {
        assert_eq!(greeting(Client::new(&ca).name(name)), expected);
    }
    assert_eq!(greeting(Client::new(&ca).name("api.example.test").without_sni()), "default");
}

/// The server behind is another terminator, whose certificate the one in front does not have.
fn with_passthrough(files: &Scratch) -> (Site, Site) {
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let inner = Site { server: Terminator::serve(&ca.named("vault.test"), &upstream, &[]), ca, upstream };
    let (ca, upstream) = (Authority::root(), Upstream::echo());
    let host = format!(
        "[[listener.host]]\nnames = ['vault.test']\npassthrough = true\nupstream = '{}'\n",
        inner.address()
    );
    let server =
        configured(files, &(listener_table("main", &ca.localhost(KeyType::P256), &upstream) + &host));
    (Site { server, ca, upstream }, inner)
}

#[test]
fn a_passthrough_name_reaches_its_upstream_with_tls_untouched() {
    let files = Scratch::new();
    let (front, inner) = with_passthrough(&files);
    for version in Version::ALL {
        let mut connection =
            echoed(&inner.client().version(version).name("vault.test"), front.address()).unwrap();
        connection.close_write().unwrap();
        assert_eq!(connection.read_all().unwrap(), b"");
    }
    assert_cut_off(front.client().name("vault.test").connect(front.address()));
    assert_eq!(front.server.metric("handshakes_total", &[]), 0.0);
    front.established();
}

#[test]
fn passthrough_finds_the_name_in_a_hello_split_over_records() {
    let files = Scratch::new();
    let (front, inner) = with_passthrough(&files);
    let mut connection = inner.client().name("vault.test").start(front.socket()).unwrap();
    let mut hello = Vec::new();
    connection.tls.conn.write_tls(&mut hello).unwrap();
    for fragment in hello[5..].chunks(17) {
        connection.tls.sock.write_all(&[&[22, 3, 1, 0, fragment.len() as u8], fragment].concat()).unwrap();
    }
    with_echo(connection.finish_handshake().unwrap()).unwrap();
}
