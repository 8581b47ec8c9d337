//! A key in SoftHSM, through pkcs11-provider.

use std::process::Command;

use test_support::{Authority, Identity, KeyType, Scratch, Signal, Terminator, Upstream, run, tool};

use super::{module, our_operations, refusal, serves_both_versions};

const PIN: &str = "pin-of-the-token";
const URI: &str = "pkcs11:token=site;object=server;type=private";

struct Token {
    scratch: Scratch,
    ca: Authority,
    identity: Identity,
}

impl Token {
    fn holding(key: KeyType) -> Self {
        let (scratch, ca) = (Scratch::new(), Authority::root());
        let identity = ca.localhost(key);
        scratch.write("softhsm2.conf", format!("directories.tokendir = {}\n", scratch.root().display()));
        let key = scratch.write("key.pem", identity.key.private_key_to_pem_pkcs8().unwrap());
        for step in [
            &["--init-token", "--free", "--label", "site", "--so-pin", "officer"][..],
            &["--import", &key, "--token", "site", "--label", "server", "--id", "01"],
        ] {
            let mut command = Command::new(tool("softhsm2-util"));
            run(command.env("SOFTHSM2_CONF", scratch.path("softhsm2.conf")).args(step).args(["--pin", PIN]))
                .success();
        }
        Self { scratch, ca, identity }
    }

    fn command(&self) -> Command {
        let mut command = Terminator::command();
        command.env("SOFTHSM2_CONF", self.scratch.path("softhsm2.conf"));
        command.env("PKCS11_PROVIDER_MODULE", "/usr/lib/softhsm/libsofthsm2.so");
        command
    }
}

#[test]
fn a_key_named_in_the_file_serves_across_a_reload_and_its_pin_is_never_logged() {
    for key in [KeyType::Rsa2048, KeyType::P256] {
        let (token, upstream) = (Token::holding(key), Upstream::echo());
        token.scratch.write("pin", format!("{PIN}\n"));
        let (provider, cert) = (module("pkcs11.so"), &token.identity.cert_path);
        let config = format!(
            "provider = '{provider}'\nlog_level = 'trace'\nadmin = '127.0.0.1:0'\nworkers = 2\n\
             [[listener]]\nlisten = '127.0.0.1:0'\nupstream = '{upstream}'\n\
             cert = '{cert}'\nkey = '{URI}'\npassphrase_file = 'pin'\n"
        );
        let config = token.scratch.write("config.toml", config);
        let mut terminator = Terminator::spawn(token.command().args(["--config", &config]));
        serves_both_versions(&terminator, &token.ca, &token.identity);

        let renewed = token.ca.leaf("localhost").dns("localhost").key(token.identity.key.clone()).issue();
        std::fs::rename(&renewed.cert_path, cert).unwrap();
        terminator.signal(Signal::HUP);
        terminator.wait_for_log("reloaded");
        serves_both_versions(&terminator, &token.ca, &renewed);

        assert_eq!(our_operations(&terminator), 0.0);
        assert!(terminator.terminate().success());
        assert!(!terminator.log().contains(PIN));
        assert_eq!(terminator.count_log("records are pipelined"), 0);
    }
}

#[test]
fn a_provider_that_openssls_configuration_activates_holds_the_key_while_ours_does_the_rest() {
    let (token, upstream) = (Token::holding(KeyType::Rsa2048), Upstream::echo());
    let config = format!(
        "config_diagnostics = 1\nopenssl_conf = init\n[init]\nproviders = all\n[all]\ndefault = stock\npkcs11 = pkcs11\n\
         [stock]\nactivate = 1\n[pkcs11]\nmodule = {}\nactivate = 1\n",
        module("pkcs11.so")
    );
    let terminator = Terminator::spawn(
        (token.command().env("OPENSSL_CONF", token.scratch.write("openssl.cnf", config)))
            .env("TLS_TERMINATOR_PASSPHRASE", PIN)
            .args(Terminator::flags(&token.identity, &upstream, &["--key", URI])),
    );
    serves_both_versions(&terminator, &token.ca, &token.identity);
    assert_eq!(terminator.metric("crypto_operations_total", &[("operation", "rsa_sign")]), 0.0);
    assert!(terminator.metric("crypto_operations_total", &[("operation", "ecdh_derive")]) > 0.0);
}

#[test]
fn each_mistake_is_explained_without_the_pin() {
    let token = Token::holding(KeyType::P256);
    let stranger = token.ca.leaf("localhost").key(KeyType::P256.generate()).issue();
    let (provider, inline) = (module("pkcs11.so"), format!("{URI}?pin-value={PIN}"));
    for (identity, provider, flags, pin, cause) in [
        (&token.identity, &*provider, ["--key", URI], "pin-of-another", "are the URI and the PIN right?"),
        (&token.identity, &provider, ["--key", URI], "", "no PIN was given"),
        (
            &token.identity,
            &provider,
            ["--key", "pkcs11:token=site;object=absent"],
            PIN,
            "cannot open a private",
        ),
        (&token.identity, &provider, ["--key", &inline], "", "a PIN does not belong in the URI"),
        (&token.identity, &provider, ["--cert", &inline], "", "only a key may be a URI"),
        (&token.identity, "default", ["--key", URI], PIN, "is its provider loaded"),
        (&stranger, &provider, ["--key", URI], PIN, "the key does not match the certificate"),
    ] {
        let mut command = token.command();
        command.env("TLS_TERMINATOR_PASSPHRASE", pin).env("TLS_TERMINATOR_PROVIDER", provider);
        let log = refusal(command, identity, &flags);
        assert!(log.contains(flags[0]) && log.contains(cause) && !log.contains("pin-of"), "{cause}: {log}");
    }
}
