//! Who gets in.

use std::io;

use test_support::{
    Authority, Client, Connection, Identity, KeyType, Scratch, Upstream, Version, go_client, run_with_input,
};

use crate::site::{Backend, Site, assert_cut_off, configured, echoed, listener_table, wait_for_failures};

on_every_backend!(a_client_of_any_common_key_type_gets_in);

fn a_client_of_any_common_key_type_gets_in(backend: Backend) {
    let root = Authority::root();
    let issuer = root.intermediate();
    let site = Site::on(backend, &["--client-ca", &root.cert_path]);
    for key_type in [KeyType::Rsa2048, KeyType::P256, KeyType::P384, KeyType::Ed25519] {
        let identity = issuer.leaf("alice").key_type(key_type).issue();
        assert_admitted(&site, Some(&identity));
        let mut go = go_client(&site.ca, site.address(), "localhost");
        go.args(["-cert", &identity.cert_path, "-key", &identity.key_path]);
        assert_eq!(run_with_input(&mut go, b"ping").success(), "ping");
    }
}

#[test]
fn a_required_certificate_must_be_present_trusted_and_current() {
    let ca = Authority::root();
    let site = Site::echo(&["--client-ca", &ca.cert_path]);
    assert_refused(&site, None);
    assert_refused(&site, Some(&Authority::root().named("stranger.test")));
    assert_refused(&site, Some(&site.ca.named("of-the-servers-authority.test")));
    assert_refused(&site, Some(&ca.leaf("expired").valid_days(-10, -1).issue()));
    assert_refused(&site, Some(&ca.leaf("early").valid_days(1, 10).issue()));
    wait_for_failures(&site.server, "client_certificate", 10);
    assert_eq!(site.upstream.accepted(), 0);
}

#[test]
fn an_optional_certificate_may_be_absent_but_not_bad() {
    let ca = Authority::root();
    let site = Site::echo(&["--client-ca", &ca.cert_path, "--client-auth", "optional"]);
    assert_admitted(&site, None);
    assert_admitted(&site, Some(&ca.named("alice.test")));
    assert_refused(&site, Some(&Authority::root().named("alice.test")));
}

#[test]
fn one_match_on_any_allow_list_lets_a_client_in() {
    let ca = Authority::root();
    let lists = [
        ["--client-ca", &ca.cert_path],
        ["--allow-dns", "db.corp.test,*.web.corp.test"],
        ["--allow-uri", "spiffe://corp/ns/db/sa/main,spiffe://corp/ns/web/*"],
        ["--allow-cn", "alice"],
    ];
    let site = Site::echo(lists.as_flattened());
    let leaf = || ca.leaf("nobody");
    for allowed in [
        leaf().dns("other.test").dns("db.corp.test"),
        leaf().dns("one.web.corp.test"),
        leaf().uri("spiffe://corp/ns/db/sa/main"),
        leaf().uri("spiffe://corp/ns/web/sa/any"),
        ca.leaf("alice"),
    ] {
        assert_admitted(&site, Some(&allowed.issue()));
    }
    let near_misses = [
        leaf().dns("db.corp.test.other.test"),
        leaf().dns("two.deep.web.corp.test"),
        leaf().dns("*.corp.test"),
        leaf().dns("alice"),
        leaf().uri("spiffe://corp/ns/db/sa/main2"),
        leaf().uri("spiffe://corp/ns/website/sa/any"),
        ca.leaf("alice2"),
        ca.leaf("db.corp.test"),
    ];
    let refusals = 2 * near_misses.len();
    near_misses.into_iter().for_each(|leaf| assert_refused(&site, Some(&leaf.issue())));
    wait_for_failures(&site.server, "client_not_allowed", refusals);
    assert_refused(&site, Some(&Authority::root().leaf("alice").issue()));
}

#[test]
fn a_revoked_client_is_refused_and_so_is_one_whose_issuer_has_no_list() {
    let (listed, unlisted, files) = (Authority::root(), Authority::root(), Scratch::new());
    let revoked = listed.named("mallory.test");
    let authorities = files.write("ca.pem", listed.cert_pem() + &unlisted.cert_pem());
    let site =
        Site::echo(&["--client-ca", &authorities, "--crl", &files.write("crl.pem", listed.crl(&[&revoked]))]);
    assert_admitted(&site, Some(&listed.named("alice.test")));
    assert_refused(&site, Some(&revoked));
    wait_for_failures(&site.server, "client_revoked", 2);
    assert_refused(&site, Some(&unlisted.named("bob.test")));
    wait_for_failures(&site.server, "client_certificate", 2);
}

#[test]
fn the_clients_of_a_revoked_intermediate_are_refused() {
    let (root, files) = (Authority::root(), Scratch::new());
    let (sound, lost) = (root.intermediate(), root.intermediate());
    let mut lost_as_leaf = root.named("unused.test");
    lost_as_leaf.cert = lost.cert.clone();
    let lists = files.write("crl.pem", root.crl(&[&lost_as_leaf]) + &sound.crl(&[]) + &lost.crl(&[]));
    let site = Site::echo(&["--client-ca", &root.cert_path, "--crl", &lists]);
    assert_admitted(&site, Some(&sound.named("alice.test")));
    assert_refused(&site, Some(&lost.named("mallory.test")));
    wait_for_failures(&site.server, "client_revoked", 2);
}

#[test]
fn each_name_has_its_own_client_policy() {
    let [ca, staff, customers] = [(); 3].map(|()| Authority::root());
    let (files, upstream) = (Scratch::new(), Upstream::echo());
    let rest = format!(
        "client_ca = '{}'\n\
         [[listener.host]]\nnames = ['admin.example.test']\nupstream = '{upstream}'\nclient_ca = '{}'\n\
         [[listener.host]]\nnames = ['open.example.test']\nupstream = '{upstream}'\nclient_auth = 'off'\n",
        customers.cert_path, staff.cert_path
    );
    let server =
        configured(&files, &(listener_table("main", &ca.named("*.example.test"), &upstream) + &rest));
    let (employee, customer) = (staff.named("employee.test"), customers.named("customer.test"));
    let callers = [Some(&employee), Some(&customer), None];
    for (host, admitted) in
        [("admin", [true, false, false]), ("www", [false, true, false]), ("open", [true; 3])]
    {
        for version in Version::ALL {
            let client = || Client::new(&ca).version(version).name(&format!("{host}.example.test"));
            let gets_in = |caller| echoed(&presenting(client(), caller), server.address()).is_ok();
            assert_eq!(callers.map(gets_in), admitted, "{host}, {version:?}");
        }
    }
}

fn presenting(client: Client, identity: Option<&Identity>) -> Client {
    identity.into_iter().fold(client, Client::identity)
}

fn attempts(site: &Site, identity: Option<&Identity>) -> [io::Result<Connection>; 2] {
    Version::ALL.map(|version| echoed(&presenting(site.client().version(version), identity), site.address()))
}

#[track_caller]
fn assert_admitted(site: &Site, identity: Option<&Identity>) {
    for attempt in attempts(site, identity) {
        attempt.unwrap();
    }
}

#[track_caller]
fn assert_refused(site: &Site, identity: Option<&Identity>) {
    for attempt in attempts(site, identity) {
        assert_cut_off(attempt);
    }
}
