//! Certificates from Pebble. Every test names a directory on loopback.

mod challenges;
mod pebble;
mod renewal;
mod soak;
mod storage;

use std::fs;
use std::path::PathBuf;

use openssl::x509::X509;
use test_support::{Client, Terminator, Upstream, eventually_some};

use self::pebble::Pebble;
use crate::common::{assert_refused, serve};

const NAME: &str = "shop.test";
const ISSUED: &str = "Issued certificate";
const NEW_ORDER: &str = "/order-plz";

impl Pebble {
    /// For [`NAME`], on the port that is validated.
    fn front(&self, upstream: &Upstream, flags: &str) -> Terminator {
        serve(&format!(
            "--listen {} --upstream {upstream} --acme {NAME} {} {flags}",
            self.tls_port,
            self.flags()
        ))
    }

    fn stored(&self, file: &str) -> PathBuf {
        let mut entries =
            fs::read_dir(self.files.path("storage")).unwrap().map(|entry| entry.unwrap().path());
        entries.find(|path| path.is_dir()).unwrap().join(file)
    }
}

/// Verified, and only if the connection then works.
fn certificate(client: &Client, server: &Terminator, name: &str) -> Option<X509> {
    let mut connection = client.connect_as(server.address(), name).ok()?;
    connection.echo("ping").ok().map(|()| connection.server_chain().remove(0))
}

#[track_caller]
fn wait_for_certificate(client: &Client, server: &Terminator, other_than: Option<&X509>) -> X509 {
    eventually_some("a new certificate", || {
        certificate(client, server, NAME).filter(|new| Some(new) != other_than)
    })
}

#[test]
fn an_authority_that_cannot_be_verified_is_sent_nothing() {
    let (pebble, stranger) = (Pebble::start(), test_support::Authority::root());
    let flags = pebble.flags().replace(&pebble.ca.cert_path, &stranger.cert_path);
    let server = serve(&format!("--upstream :1 --acme {NAME} {flags}"));
    assert_eq!(server.wait_for_log("cannot get").matches("certificate verify failed").count(), 1);
    assert_eq!(pebble.requests("/"), 0);
}

#[test]
fn a_mistake_is_named() {
    let files = test_support::Scratch::new();
    let usual = format!("--upstream 127.0.0.1:1 --acme-storage {}", files.path("storage"));
    assert_refused(
        &format!("{usual} --acme-directory https://127.0.0.1:1 --acme a.test"),
        &["--acme-agree-terms"],
    );
    assert_refused(
        &format!("{usual} --acme-directory http://127.0.0.1:1 --acme a.test --acme-agree-terms"),
        &["https://"],
    );
    let key = files.write("eab", "not base64!");
    for (flags, expected) in [
        ("--acme *.a.test", "wildcard"),
        ("--acme ../a.test", "not a name"),
        ("--acme a.test --acme-email nobody", "e-mail"),
        ("--acme a.test --acme-challenge dns-01", "tls-alpn-01, http-01"),
        ("--acme a.test --acme-eab-id one", "--acme-eab-key-file"),
        (&format!("--acme a.test --acme-eab-id one --acme-eab-key-file {key}"), "base64"),
        ("--acme a.test --plain", "no TLS"),
    ] {
        assert_refused(
            &format!("{usual} --acme-directory https://127.0.0.1:1 --acme-agree-terms {flags}"),
            &[expected],
        );
    }
}
