//! What the files of CAs and CRLs say is applied, or they are refused.

use test_support::{Authority, Identity, Version, eventually, run};

use crate::crl::{Crl, issue, openssl};
use crate::fixture::{Setup, gets_in};

const FLAGS: &str = "--client-ca ca.pem --crl crl.pem";
const ANNOUNCES_DELTAS: &str = "freshestCRL = URI:http://ca.test/delta";

/// Whether each client gets in under `lists`.
fn admitted<const N: usize>(
    setup: &Setup,
    lists: impl IntoIterator<Item = String>,
    clients: [&Identity; N],
) -> [bool; N] {
    setup.files.write("crl.pem", lists.into_iter().collect::<String>());
    let terminator = setup.serve(FLAGS);
    clients.map(|client| {
        // Twice in each version, since the second may meet a remembered verdict.
        let attempts = [Version::ALL; 2].concat().into_iter();
        let attempts: Vec<_> = attempts
            .map(|version| gets_in(&setup.client().version(version).identity(client), &terminator))
            .collect();
        assert!(attempts.iter().all(|attempt| *attempt == attempts[0]), "{attempts:?}");
        attempts[0]
    })
}

/// What OpenSSL makes of the lists that [`admitted`] last wrote.
fn openssl_admits(setup: &Setup, client: &Identity) -> bool {
    setup.files.write("client.pem", client.chain_pem());
    let arguments = "verify -crl_check -extended_crl -use_deltas -CAfile ca.pem -CRLfile crl.pem client.pem";
    run(&mut openssl(&setup.files, &setup.ca, arguments)).status.success()
}

#[test]
fn a_delta_revokes_and_lifts_holds_as_in_openssl() {
    let setup = Setup::new();
    let clients = ["sound", "in-base", "in-delta", "held", "released"].map(|name| setup.ca.named(name));
    let [_, in_base, in_delta, held, released] = &clients;
    let base = Crl::new(&setup.ca, 5).extension(ANNOUNCES_DELTAS).revoke(in_base);
    let base = base.list(&held.cert, "certificateHold").list(&released.cert, "certificateHold").pem();
    let delta =
        Crl::new(&setup.ca, 6).delta_of(5).revoke(in_delta).list(&released.cert, "removeFromCRL").pem();
    for lists in [[base.clone(), delta.clone()], [delta, base]] {
        assert_eq!(admitted(&setup, lists, clients.each_ref()), [true, false, false, false, true]);
    }
    assert_eq!(
        clients.each_ref().map(|client| openssl_admits(&setup, client)),
        [true, false, false, false, true]
    );
}

#[test]
fn every_list_of_a_ca_may_revoke() {
    let setup = Setup::new();
    let (ca, sound, revoked) = (&setup.ca, setup.ca.named("sound"), setup.ca.named("revoked"));
    let list = |number| Crl::new(ca, number);
    let cases = [
        ("a delta that its base does not announce", vec![list(1), list(2).delta_of(1).revoke(&revoked)]),
        (
            "a delta not marked critical",
            vec![list(1), list(2).extension("2.5.29.27 = DER:020101").revoke(&revoked)],
        ),
        ("the later of two deltas", vec![list(1), list(2).delta_of(1), list(3).delta_of(1).revoke(&revoked)]),
        ("a delta for an earlier base", vec![list(2), list(3).delta_of(1).revoke(&revoked)]),
        ("a delta with its base's number", vec![list(2), list(2).delta_of(1).revoke(&revoked)]),
        ("two lists of one second", vec![list(1), list(2).revoke(&revoked)]),
        ("a list that is dated ahead", vec![list(1), list(2).valid(3600, 7200).revoke(&revoked)]),
        ("an expired list beside its successor", vec![list(1).valid(-90, -30), list(2).revoke(&revoked)]),
        (
            "a list for some reasons",
            vec![list(1), list(1).revoke(&revoked).scope("onlysomereasons = keyCompromise")],
        ),
        (
            "a list of another point",
            vec![list(1), list(1).revoke(&revoked).scope("fullname = URI:http://ca.test/2")],
        ),
        (
            "a release of what was not on hold",
            vec![list(1).revoke(&revoked), list(2).delta_of(1).list(&revoked.cert, "removeFromCRL")],
        ),
    ];
    for (case, lists) in cases {
        assert_eq!(
            admitted(&setup, lists.into_iter().map(Crl::pem), [&sound, &revoked]),
            [true, false],
            "{case}"
        );
    }
}

#[test]
fn a_client_needs_current_lists_that_cover_it_as_in_openssl() {
    let setup = Setup::new();
    let ca = &setup.ca;
    let in_shard =
        |shard| issue(ca, "client", 30, &format!("crlDistributionPoints = URI:http://ca.test/{shard}"));
    let clients = [in_shard(1), in_shard(2), ca.named("pointless")];
    let list = |number| Crl::new(ca, number);
    let some = "onlysomereasons = keyCompromise, CACompromise";
    let others = "onlysomereasons = affiliationChanged, superseded, cessationOfOperation, certificateHold, \
        privilegeWithdrawn, AACompromise";
    let cases = [
        ("one shard", vec![list(1).scope("fullname = URI:http://ca.test/1")], [true, false, false]),
        ("for users", vec![list(1).scope("onlyuser = TRUE")], [true; 3]),
        ("for CAs", vec![list(1).scope("onlyCA = TRUE")], [false; 3]),
        ("some reasons", vec![list(1).scope(some)], [false; 3]),
        ("all reasons", vec![list(1).scope(&format!("{some}, unused")), list(1).scope(others)], [true; 3]),
        ("expired", vec![list(1).valid(-90, -30)], [false; 3]),
        ("early", vec![list(1).valid(3600, 7200)], [false; 3]),
    ];
    for (case, lists, expected) in cases {
        assert_eq!(admitted(&setup, lists.into_iter().map(Crl::pem), clients.each_ref()), expected, "{case}");
        assert_eq!(clients.each_ref().map(|client| openssl_admits(&setup, client)), expected, "{case}");
    }
    let stale_delta = [list(1), list(2).delta_of(1).valid(-50, -30)];
    assert_eq!(admitted(&setup, stale_delta.map(Crl::pem), [&clients[0]]), [false]);
}

#[test]
fn the_lists_of_a_ca_that_only_clients_send_are_verified_and_applied() {
    let setup = Setup::new();
    let (issuer, lost) = (setup.ca.intermediate(), setup.ca.intermediate());
    let (sound, revoked, orphan) = (issuer.named("sound"), issuer.named("revoked"), lost.named("orphan"));
    let lists = [
        Crl::new(&issuer, 1).padded(100),
        Crl::new(&issuer, 2).delta_of(1).revoke(&revoked),
        Crl::new(&lost, 1),
        Crl::new(&setup.ca, 1),
        Crl::new(&setup.ca, 2).delta_of(1).list(&lost.cert, "CACompromise"),
    ];
    let lists = lists.map(Crl::pem);
    assert_eq!(admitted(&setup, lists.clone(), [&sound, &revoked, &orphan]), [true, false, false]);
    assert_eq!(admitted(&setup, [lists[0].clone(), with_bad_signature(&lists[1])], [&sound]), [false]);
    // Without the root nothing proves its list, which may still refuse.
    setup.files.write("ca.pem", issuer.cert_pem() + &lost.cert_pem());
    assert_eq!(admitted(&setup, lists, [&sound, &revoked, &orphan]), [true, false, false]);
}

#[test]
fn lists_above_the_first_trusted_ca_are_applied() {
    let setup = Setup::new();
    let middle = setup.ca.intermediate();
    let issuer = middle.intermediate();
    let (client, own) = (issuer.named("client"), Crl::new(&issuer, 1).pem());
    setup.files.write("ca.pem", middle.cert_pem() + &issuer.cert_pem());
    for (above, expected) in [
        (Crl::new(&middle, 1), true),
        (Crl::new(&middle, 1).valid(-90, -30), false),
        (Crl::new(&setup.ca, 1).list(&middle.cert, "CACompromise"), false),
    ] {
        assert_eq!(admitted(&setup, [own.clone(), above.pem()], [&client]), [expected]);
    }
}

#[test]
fn a_root_that_has_changed_keys_revokes_what_its_old_key_issued() {
    let (setup, mut rekeyed) = (Setup::new(), Authority::root());
    let (sound, lost) = (setup.ca.intermediate(), setup.ca.intermediate());
    let name = setup.ca.cert.subject_name().entries().next().unwrap().data().to_string().unwrap();
    let mut request = openssl(&setup.files, &rekeyed, "req -x509 -key ca.key -subj");
    rekeyed.cert =
        openssl::x509::X509::from_pem(run(request.arg(format!("/CN={name}"))).success().as_bytes()).unwrap();
    let lists =
        [Crl::new(&rekeyed, 1).list(&lost.cert, "CACompromise"), Crl::new(&sound, 1), Crl::new(&lost, 1)];
    let (lists, clients) = (lists.map(Crl::pem), [sound.named("sound"), lost.named("lost")]);
    for roots in [setup.ca.cert_pem(), setup.ca.cert_pem() + &rekeyed.cert_pem()] {
        setup.files.write("ca.pem", roots);
        assert_eq!(admitted(&setup, lists.clone(), clients.each_ref()), [true, false]);
    }
}

#[test]
fn a_list_that_cannot_be_applied_is_refused_by_name() {
    let setup = Setup::new();
    let list = |number| Crl::new(&setup.ca, number);
    let sound = list(1).pem();
    let cases = [
        (list(2).delta_of(1).pem(), "base CRL is not loaded"),
        (sound.clone() + &list(4).delta_of(3).pem(), "base CRL is not loaded"),
        (sound.clone() + &list(2).delta_of(1).scope("onlyuser = TRUE").pem(), "base CRL is not loaded"),
        (sound.clone() + &list(2).scope("indirectCRL = TRUE").pem(), "indirect CRL"),
        (sound.clone() + &list(2).scope("onlyAA = TRUE").pem(), "attribute certificates"),
        (sound.clone() + &list(2).extension("1.2.3.4 = critical, DER:0500").pem(), "cannot apply: 1.2.3.4"),
        (sound.clone() + &with_bad_signature(&list(2).pem()), "signature"),
        (sound.clone() + &setup.ca.cert_pem(), "a certificate, which would have no effect"),
        (sound.clone() + &setup.identity.key_pem(), "a private key"),
        (sound.clone() + "-----BEGIN DENY LIST-----\nalice\n-----END DENY LIST-----\n", "a DENY LIST block"),
    ];
    let delta = list(2).delta_of(1).pem();
    let der = openssl::x509::X509Crl::from_pem(delta.as_bytes()).unwrap().to_der().unwrap();
    let bare: String = delta.split_inclusive('\n').filter(|line| !line.contains('-')).collect();
    let joined = [
        ([sound.as_bytes(), &der].concat(), "stray DER"),
        ((sound.clone() + &bare).into(), "stray DER or base64"),
        ((sound.clone() + "# delta" + &delta).into(), "inside a comment"),
    ];
    for (lists, cause) in cases.map(|(lists, cause)| (lists.into_bytes(), cause)).into_iter().chain(joined) {
        setup.files.write("crl.pem", lists);
        setup.assert_flags_refused(FLAGS, &["--crl", "crl.pem", cause]);
    }
    setup.files.write("crl.pem", list(1).extension("1.2.3.4 = DER:0500").pem());
    run(&mut setup.command(Some("check"), FLAGS)).success();
}

#[test]
fn a_list_in_a_ca_file_is_refused_unless_the_file_is_named_as_both() {
    let setup = Setup::new();
    let (sound, revoked) = (setup.ca.named("sound"), setup.ca.named("revoked"));
    let list = Crl::new(&setup.ca, 1).revoke(&revoked).pem();
    setup.files.write("both.pem", setup.ca.cert_pem() + &list);
    setup.files.write("crl.pem", list);
    run(&mut openssl(&setup.files, &setup.ca, "crl2pkcs7 -in crl.pem -certfile ca.pem -out both.p7b"))
        .success();
    for file in ["both.pem", "both.p7b"] {
        setup.assert_flags_refused(&format!("--client-ca {file}"), &["--client-ca", file, "a CRL"]);
        setup.assert_flags_refused(&format!("--mode http --upstream-ca {file}"), &[file, "a CRL"]);
        let terminator = setup.serve(&format!("--client-ca {file} --crl {file}"));
        let got_in = [&sound, &revoked].map(|client| gets_in(&setup.client().identity(client), &terminator));
        assert_eq!(got_in, [true, false], "{file}");
    }
}

#[test]
fn a_ca_is_trusted_only_for_the_uses_that_its_file_allows() {
    let setup = Setup::new();
    let client = setup.client().identity(&setup.ca.named("visitor"));
    for (uses, expected) in [
        ("-addtrust clientAuth", true),
        ("-addreject clientAuth", false),
        ("-addtrust emailProtection", false),
    ] {
        run(&mut openssl(&setup.files, &setup.ca, &format!("x509 -in ca.pem {uses} -out trusted.pem")))
            .success();
        assert_eq!(gets_in(&client, &setup.serve("--client-ca trusted.pem")), expected, "{uses}");
    }
}

#[test]
fn a_cas_policy_constraints_are_enforced() {
    let setup = Setup::new();
    let constraints = "basicConstraints = critical, CA:TRUE\ncertificatePolicies = 1.2.3.4\n\
        policyConstraints = critical, requireExplicitPolicy:0";
    let (constrained, mut issuer) = (issue(&setup.ca, "issuer", 30, constraints), setup.ca.clone());
    (issuer.cert, issuer.key) = (constrained.cert, constrained.key);
    let terminator = setup.serve("--client-ca ca.pem");
    for (policy, expected) in [("1.2.3.4", true), ("1.2.3.5", false)] {
        let mut client = issue(&issuer, "client", 30, &format!("certificatePolicies = {policy}"));
        client.intermediates = vec![issuer.cert.clone()];
        assert_eq!(gets_in(&setup.client().identity(&client), &terminator), expected, "{policy}");
    }
}

#[test]
fn a_remembered_verdict_ends_with_the_first_expiry_and_with_any_change() {
    let setup = Setup::new();
    let (other, visitor) = (Authority::root(), setup.ca.named("visitor"));
    let of_other = other.named("other");
    setup.files.write("ca.pem", setup.ca.cert_pem() + &other.cert_pem());
    let lasting = Crl::new(&setup.ca, 1).pem();
    setup.files.write("crl.pem", &lasting);
    let flags = format!("{FLAGS} --workers 1");
    let terminator = setup.serve(&flags);
    let enters = |client: &Identity| gets_in(&setup.client().identity(client), &terminator);
    let in_then_out = |client: &Identity| {
        eventually("the client to get in", || enters(client));
        eventually("the client to be refused", || !enters(client));
    };
    in_then_out(&setup.ca.leaf("brief").valid_seconds(-60, 3).issue());
    setup.files.write("crl.pem", lasting.clone() + &Crl::new(&other, 1).valid(-60, 4).pem());
    in_then_out(&of_other);
    assert!(enters(&visitor));
    setup.files.write("crl.pem", lasting + &Crl::new(&setup.ca, 2).delta_of(1).revoke(&visitor).pem());
    eventually("the revocation", || !enters(&visitor));
}

#[test]
fn a_remembered_certificate_is_no_use_without_its_key() {
    let setup = Setup::new();
    let (terminator, visitor) = (setup.serve("--client-ca ca.pem --workers 1"), setup.ca.named("visitor"));
    for version in Version::ALL {
        assert!(gets_in(&setup.client().version(version).identity(&visitor), &terminator));
        let key = setup.ca.named("thief").key.private_key_to_pkcs8().unwrap();
        let key = rustls::crypto::aws_lc_rs::sign::any_ecdsa_type(&key.try_into().unwrap()).unwrap();
        let stolen = rustls::sign::CertifiedKey::new(vec![visitor.cert.to_der().unwrap().into()], key);
        let mut config = (*setup.client().version(version).config()).clone();
        config.client_auth_cert_resolver = std::sync::Arc::new(rustls::sign::SingleCertAndKey::from(stolen));
        let session = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let socket = std::net::TcpStream::connect(terminator.address()).unwrap();
        let mut connection = test_support::Connection { tls: rustls::StreamOwned::new(session, socket) };
        assert!(connection.echo("ping").is_err());
    }
    assert_eq!(setup.upstream.accepted(), 2);
}

#[test]
fn a_refused_clients_log_line_names_its_subject_as_text() {
    let setup = Setup::new();
    let revoked = setup.ca.named("revoked");
    setup.files.write("crl.pem", Crl::new(&setup.ca, 1).revoke(&revoked).pem());
    let terminator = setup.serve(&format!("{FLAGS} --allow-cn alice"));
    let stranger = Authority::root().leaf("x\"\nforged line").issue();
    for (client, subject) in [
        (&revoked, "\"CN=revoked\""),
        (&setup.ca.named("bob"), "\"CN=bob\""),
        (&stranger, r#""CN=x\\\"\\0Aforged line""#),
    ] {
        assert!(!gets_in(&setup.client().identity(client), &terminator));
        assert!(terminator.wait_for_log(&format!("subject={subject}")).contains("handshake failed"));
    }
}

fn with_bad_signature(pem: &str) -> String {
    let mut der = openssl::x509::X509Crl::from_pem(pem.as_bytes()).unwrap().to_der().unwrap();
    *der.last_mut().unwrap() ^= 1;
    String::from_utf8(openssl::x509::X509Crl::from_der(&der).unwrap().to_pem().unwrap()).unwrap()
}
