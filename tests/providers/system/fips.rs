//! Debian 13's FIPS provider, with that root's OpenSSL under our binary.

use std::fs;
use std::process::Command;

use test_support::{
    Authority, CipherSuite, Client, KeyType, NamedGroup, Scratch, Terminator, Upstream, run, s_client, tool,
    tools_directory,
};

use super::{module, our_operations, refusal, serves_both_versions};

/// A host on which the module is installed, and the default provider is active too.
struct Host(Scratch);

impl Host {
    fn new() -> Self {
        let scratch = Scratch::new();
        let (fips, installed) = (scratch.path("fips.so"), scratch.path("fipsmodule.cnf"));
        fs::copy(module("fips.so"), &fips).unwrap();
        run(Command::new(tool("openssl-3.5")).args([
            "fipsinstall",
            "-pedantic",
            "-module",
            &fips,
            "-out",
            &installed,
        ]))
        .success();
        let host = Self(scratch);
        host.configure("default", "");
        host
    }

    fn configure(&self, other_provider: &str, algorithms: &str) {
        let config = format!(
            "config_diagnostics = 1\nopenssl_conf = init\n.include {}\n[init]\nproviders = all\nalg_section = algorithms\n\
             [all]\nfips = fips_sect\n{other_provider} = stock\n[stock]\nactivate = 1\n[algorithms]\n{algorithms}\n",
            self.0.path("fipsmodule.cnf")
        );
        self.0.write("openssl.cnf", config);
    }

    fn command(&self) -> Command {
        let libraries = tools_directory().join("trixie/usr/lib/x86_64-linux-gnu");
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries).arg(Terminator::binary());
        command.env("OPENSSL_CONF", self.0.path("openssl.cnf")).env("OPENSSL_MODULES", self.0.root());
        command
    }
}

#[test]
fn it_serves_with_none_of_our_crypto() {
    let (host, ca, upstream) = (Host::new(), Authority::root(), Upstream::echo());
    for key in [KeyType::Rsa2048, KeyType::P256] {
        let identity = ca.localhost(key);
        let flags = Terminator::flags(&identity, &upstream, &["--fips", "--log-level", "debug"]);
        let terminator = Terminator::spawn(host.command().args(flags));
        serves_both_versions(&terminator, &ca, &identity);
        assert_eq!(our_operations(&terminator), 0.0);
        assert_eq!(terminator.count_log("crypto backend ready"), 0);
        assert_eq!(terminator.count_log("records are pipelined"), 0);
    }
}

#[test]
fn clients_get_only_approved_algorithms() {
    let (host, ca, upstream) = (Host::new(), Authority::root(), Upstream::echo());
    let identity = ca.localhost(KeyType::Rsa2048);
    for (fips, is_served) in [("--fips=false", true), ("--fips", false)] {
        let flags = Terminator::flags(&identity, &upstream, &[fips, "--profile", "legacy"]);
        let terminator = Terminator::spawn(host.command().args(flags));
        for client in [
            Client::new(&ca).groups(&[NamedGroup::X25519]),
            Client::new(&ca).groups(&[NamedGroup::X25519MLKEM768]),
            Client::new(&ca).suites(&[CipherSuite::TLS13_CHACHA20_POLY1305_SHA256]),
            Client::new(&ca).suites(&[CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256]),
        ] {
            assert_eq!(client.connect(terminator.address()).is_ok(), is_served);
        }
        let rsa_key_exchange = ["-tls1_2", "-cipher", "AES128-GCM-SHA256"];
        let attempt = run(s_client(&ca, terminator.address(), "localhost").args(rsa_key_exchange));
        assert_eq!(attempt.status.success(), is_served, "{}", attempt.stderr);
    }
}

#[test]
fn the_default_provider_is_not_used_though_it_is_active() {
    let (host, identity) = (Host::new(), Authority::root().localhost(KeyType::P256));
    // This format derives its key with MD5, which only the default provider has.
    let cipher = openssl::symm::Cipher::aes_128_cbc();
    let key = identity.key.ec_key().unwrap().private_key_to_pem_passphrase(cipher, b"secret").unwrap();
    let (key, passphrase) = (host.0.write("key.pem", key), host.0.write("passphrase", "secret"));
    let flags = ["--key", &key, "--passphrase-file", &passphrase, "--fips"];
    run(host.command().arg("check").args(Terminator::flags(&identity, "127.0.0.1:1", &flags[..4]))).success();
    assert!(refusal(host.command(), &identity, &flags).contains("FIPS mode forbids"));
}

#[test]
fn settings_that_would_leave_the_module_are_refused() {
    let (host, identity) = (Host::new(), Authority::root().localhost(KeyType::P256));
    for (flag, value) in [
        ("--backend", "multibuffer"),
        ("--offload", "all"),
        ("--records", "pipelined"),
        ("--records-in-flight", "4"),
        ("--provider", "legacy"),
        ("--groups", "X25519"),
        ("--suites", "TLS_CHACHA20_POLY1305_SHA256"),
    ] {
        let log = refusal(host.command(), &identity, &["--fips", flag, value]);
        assert!(log.lines().last().unwrap().contains("FIPS mode"), "{log}");
    }
}

#[test]
fn it_does_not_start_without_a_sound_module() {
    let (host, identity) = (Host::new(), Authority::root().localhost(KeyType::P256));
    let is_refused = || {
        let log =
            run(host.command().args(Terminator::flags(&identity, "127.0.0.1:1", &["--fips"]))).failure();
        assert!(log.starts_with("error: cannot load the FIPS provider"), "{log}");
    };
    host.0.write("fips.so", [fs::read(module("fips.so")).unwrap(), vec![0]].concat());
    is_refused();
    fs::remove_file(host.0.path("fips.so")).unwrap();
    is_refused();
}

#[test]
fn a_host_in_fips_mode_is_not_served_with_our_crypto() {
    let (host, identity) = (Host::new(), Authority::root().localhost(KeyType::P256));
    for (other_provider, algorithms) in [("default", "default_properties = fips=yes"), ("base", "")] {
        host.configure(other_provider, algorithms);
        for flags in [&[][..], &["--provider", "default"]] {
            assert!(refusal(host.command(), &identity, flags).contains("serve with --fips"));
        }
    }
}
