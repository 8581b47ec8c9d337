//! Versions, suites, groups and ALPN.

use test_support::{
    Authority, CipherSuite, Finished, KeyType, NamedGroup, Scratch, Terminator, Upstream, Version, run,
    s_client,
};

use crate::site::{Backend, Site, assert_contains, assert_cut_off, echoed, wait_for_failures};

#[test]
fn tls_1_3_is_preferred() {
    assert_eq!(Site::echo(&[]).established().version(), Version::Tls13);
}

#[test]
fn the_post_quantum_group_is_preferred_even_at_the_cost_of_a_retry() {
    let site = Site::echo(&[]);
    let [hybrid, classical] = [NamedGroup::X25519MLKEM768, NamedGroup::X25519];
    for groups in [[hybrid, classical], [classical, hybrid]] {
        let client = site.client().groups(&groups).one_share();
        assert_eq!(echoed(&client, site.address()).unwrap().group(), hybrid);
    }
    assert_contains(&openssl(&site, &[]).success(), &["Negotiated TLS1.3 group: X25519MLKEM768"]);
}

#[test]
fn the_default_takes_each_of_mozillas_intermediate_suites() {
    let (rsa, ecdsa) = (Site::on(Backend::Software, &[]), Site::echo(&[]));
    for suite in ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"] {
        assert_contains(
            &openssl(&rsa, &["-ciphersuites", suite]).success(),
            &[&format!("Cipher is {suite}")],
        );
    }
    for (site, signature) in [(&rsa, "RSA"), (&ecdsa, "ECDSA")] {
        for cipher in ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"] {
            let suite = format!("ECDHE-{signature}-{cipher}");
            let output = openssl(site, &["-tls1_2", "-cipher", &suite]).success();
            assert_contains(&output, &[&format!("Cipher is {suite}")]);
        }
    }
}

#[test]
fn the_default_refuses_every_other_suite_and_older_versions() {
    let site = Site::on(Backend::Software, &[]);
    let others = "ALL:COMPLEMENTOFALL:!ECDHE+AESGCM:!ECDHE+CHACHA20:@SECLEVEL=0";
    assert_contains(&openssl(&site, &["-tls1_2", "-cipher", others]).failure(), &["alert handshake failure"]);
    wait_for_failures(&site.server, "no_shared_algorithm", 1);
    for version in ["-tls1", "-tls1_1"] {
        assert_contains(
            &openssl(&site, &[version, "-cipher", "ALL:@SECLEVEL=0"]).failure(),
            &["alert protocol version"],
        );
    }
    wait_for_failures(&site.server, "version", 2);
}

#[test]
fn a_profile_or_a_list_of_versions_leaves_out_the_other() {
    let cases = [
        (["--profile", "modern"], Version::Tls13, Version::Tls12),
        (["--tls-versions", "1.3"], Version::Tls13, Version::Tls12),
        (["--tls-versions", "1.2"], Version::Tls12, Version::Tls13),
    ];
    for (flags, kept, left_out) in cases {
        let site = Site::echo(&flags);
        assert_eq!(site.established().version(), kept);
        assert_cut_off(site.client().version(left_out).connect(site.address()));
        wait_for_failures(&site.server, "version", 1);
    }
}

#[test]
fn listed_suites_are_the_only_ones_and_the_first_wins() {
    use CipherSuite::*;
    let suites = "TLS_AES_256_GCM_SHA384,TLS_AES_128_GCM_SHA256,ECDHE-ECDSA-CHACHA20-POLY1305";
    let site = Site::echo(&["--suites", suites]);
    let offer = |suites: &[_]| echoed(&site.client().suites(suites), site.address()).map(|it| it.suite());
    assert_eq!(
        offer(&[TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384]).unwrap(),
        TLS13_AES_256_GCM_SHA384
    );
    assert_cut_off(offer(&[TLS13_CHACHA20_POLY1305_SHA256]));
    let tls12 = echoed(&site.client().version(Version::Tls12), site.address()).unwrap();
    assert_eq!(tls12.suite(), TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
}

#[test]
fn listed_groups_are_the_only_ones() {
    let site = Site::on(Backend::Software, &["--groups", "P-384"]);
    for version in Version::ALL {
        let client = || site.client().version(version);
        assert_eq!(echoed(&client(), site.address()).unwrap().group(), NamedGroup::secp384r1);
        assert_cut_off(client().groups(&[NamedGroup::X25519]).connect(site.address()));
    }
}

#[test]
fn the_hosts_openssl_configuration_changes_nothing() {
    let (ca, files, upstream) = (Authority::root(), Scratch::new(), Upstream::echo());
    let settings = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = system\n[system]\n\
                    MaxProtocol = TLSv1.2\nGroups = P-384\nCiphersuites = TLS_AES_256_GCM_SHA384\n";
    let mut command = Terminator::command();
    command.env("OPENSSL_CONF", files.write("openssl.cnf", settings));
    let server =
        Terminator::spawn(command.args(Terminator::flags(&ca.localhost(KeyType::P256), &upstream, &[])));
    let connection = Site { server, ca, upstream }.established();
    assert_eq!(
        (connection.group(), connection.suite()),
        (NamedGroup::X25519, CipherSuite::TLS13_AES_128_GCM_SHA256)
    );
}

#[test]
fn alpn_follows_the_servers_order_and_refuses_a_client_with_only_others() {
    let site = Site::echo(&["--alpn", "h2,http/1.1"]);
    for version in Version::ALL {
        let offer = |protocols: &[_]| echoed(&site.client().version(version).alpn(protocols), site.address());
        assert_eq!(offer(&["http/1.1", "h2"]).unwrap().alpn(), Some("h2"));
        assert_eq!(offer(&["imap", "http/1.1"]).unwrap().alpn(), Some("http/1.1"));
        assert_eq!(offer(&[]).unwrap().alpn(), None);
        assert_contains(&offer(&["imap"]).unwrap_err().to_string(), &["NoApplicationProtocol"]);
    }
    wait_for_failures(&site.server, "alpn", 2);
}

#[test]
fn no_protocol_is_agreed_on_the_upstreams_behalf_unless_configured() {
    let site = Site::echo(&[]);
    assert_eq!(echoed(&site.client().alpn(&["h2", "http/1.1"]), site.address()).unwrap().alpn(), None);
}

fn openssl(site: &Site, flags: &[&str]) -> Finished {
    run(s_client(&site.ca, site.address(), "localhost").args(flags))
}
