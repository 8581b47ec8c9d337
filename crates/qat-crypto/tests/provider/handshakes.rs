//! Operations that are answered at once.

use std::io::Read;
use std::task::Waker;

use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{SslContext, SslContextBuilder, SslVerifyMode, SslVersion};
use qat_crypto::provider::{self, Jobs};
use qat_crypto::{Backend, BackendChoice, Engine, Operation, Settings};

use crate::pair::{Identity, Pair, Step, duplicate};

const VERSIONS: [SslVersion; 2] = [SslVersion::TLS1_2, SslVersion::TLS1_3];
const HYBRID: &str = "X25519MLKEM768";

/// A server thread whose dispatcher does everything inline, and counts it.
struct Worker {
    engine: Engine,
    jobs: Jobs,
}

impl Worker {
    fn new() -> Self {
        let mut settings = Settings::default();
        settings.backend = BackendChoice::Software;
        let engine = Engine::start(settings).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let jobs = Jobs::new(runtime.block_on(async { engine.dispatcher() }), 4);
        Self { engine, jobs }
    }

    fn connect(&self, client: SslContextBuilder, server: &SslContext) -> Pair {
        let mut pair = Pair::new(&client.build(), server);
        assert_eq!(pair.run(&self.jobs, Waker::noop()), Step::Done);
        pair.assert_talks();
        pair
    }

    fn count(&self, operation: Operation) -> u64 {
        self.engine.stats().operations(Backend::Software, operation)
    }
}

fn has_hybrid() -> bool {
    openssl::version::number() >= 0x3050_0000
}

#[test]
fn a_copy_of_a_wrapped_key_outlives_it_and_signs_through_the_dispatcher() {
    let worker = Worker::new();
    let keys =
        [(Identity::rsa(2048), Operation::RsaSign), (Identity::ec(Nid::SECP384R1), Operation::EcdsaSign)];
    for (identity, operation) in keys {
        let mut server = identity.server();
        server.set_private_key(&duplicate(provider::wrap_key(&identity.key).unwrap())).unwrap();
        worker.connect(identity.client(SslVersion::TLS1_3), &server.build());
        assert_eq!(worker.count(operation), 1);
    }
}

#[test]
fn every_signature_scheme_is_made_by_the_dispatcher() {
    let (rsa, odd_rsa) = (Identity::rsa(2048), Identity::rsa(2056));
    let (p256, p384) = (Identity::ec(Nid::X9_62_PRIME256V1), Identity::ec(Nid::SECP384R1));
    let (old, both) = (&VERSIONS[..1], &VERSIONS[..]);
    for (identity, scheme, versions, operation) in [
        (&rsa, "rsa_pkcs1_sha256", old, Operation::RsaSign),
        (&rsa, "rsa_pkcs1_sha384", old, Operation::RsaSign),
        (&rsa, "rsa_pkcs1_sha512", old, Operation::RsaSign),
        (&rsa, "rsa_pss_rsae_sha256", both, Operation::RsaSign),
        (&rsa, "rsa_pss_rsae_sha384", both, Operation::RsaSign),
        (&rsa, "rsa_pss_rsae_sha512", both, Operation::RsaSign),
        (&odd_rsa, "rsa_pss_rsae_sha256", both, Operation::RsaSign),
        (&p256, "ecdsa_secp256r1_sha256", both, Operation::EcdsaSign),
        (&p256, "ECDSA+SHA512", old, Operation::EcdsaSign),
        (&p384, "ecdsa_secp384r1_sha384", both, Operation::EcdsaSign),
        (&p384, "ECDSA+SHA256", old, Operation::EcdsaSign),
    ] {
        for &version in versions {
            let (worker, mut client) = (Worker::new(), identity.client(version));
            client.set_sigalgs_list(scheme).unwrap();
            worker.connect(client, &identity.server().build());
            assert_eq!(worker.count(operation), 1, "{scheme} in {version:?}");
        }
    }
}

#[test]
fn every_group_is_served_by_the_dispatcher() {
    let identity = Identity::rsa(2048);
    let classic = ["X25519", "P-256", "P-384"].into_iter().flat_map(|group| VERSIONS.map(|v| (group, v)));
    for (group, version) in classic.chain(has_hybrid().then_some((HYBRID, SslVersion::TLS1_3))) {
        let (worker, mut client, mut server) = (Worker::new(), identity.client(version), identity.server());
        client.set_groups_list(group).unwrap();
        server.set_groups_list(group).unwrap();
        worker.connect(client, &server.build());
        let counts = [Operation::EcdhKeygen, Operation::EcdhDerive].map(|operation| worker.count(operation));
        assert_eq!(counts, [1, 1], "{group} in {version:?}");
    }
}

#[test]
fn a_retried_hello_is_served() {
    let (worker, identity) = (Worker::new(), Identity::ec(Nid::X9_62_PRIME256V1));
    let (mut client, mut server) = (identity.client(SslVersion::TLS1_3), identity.server());
    client.set_groups_list("X25519:P-384").unwrap();
    server.set_groups_list("P-384").unwrap();
    worker.connect(client, &server.build());
    assert_eq!(worker.count(Operation::EcdhDerive), 1);
}

#[test]
fn other_keys_and_groups_are_left_to_openssl() {
    for identity in [Identity::ec(Nid::SECP521R1), Identity::new(PKey::generate_ed25519().unwrap())] {
        for version in VERSIONS {
            let (worker, mut client) = (Worker::new(), identity.client(version));
            client.set_groups_list("P-521").unwrap();
            worker.connect(client, &identity.server().build());
            assert!(Operation::ALL.iter().all(|&operation| worker.count(operation) == 0));
        }
    }
}

#[test]
fn a_bad_key_share_fails_the_handshake() {
    let (worker, identity) = (Worker::new(), Identity::ec(Nid::X9_62_PRIME256V1));
    let server = identity.server().build();
    type Spoil = fn(&mut [u8]);
    let cases: [(&str, u16, u16, Spoil); 6] = [
        ("X25519", 0x1d, 32, |small_order| small_order.fill(0)),
        ("P-256", 0x17, 65, |off_curve| off_curve[64] ^= 1),
        ("P-256", 0x17, 65, |hybrid_form| hybrid_form[0] = 6 | hybrid_form[64] & 1),
        ("P-384", 0x18, 97, |off_curve| off_curve[96] ^= 1),
        (HYBRID, 0x11ec, 1216, |unreduced| unreduced[..3].fill(0xff)),
        (HYBRID, 0x11ec, 1216, |small_order| small_order[1184..].fill(0)),
    ];
    for (group, id, length, spoil) in cases.into_iter().filter(|case| case.0 != HYBRID || has_hybrid()) {
        let mut client = identity.client(SslVersion::TLS1_3);
        client.set_groups_list(group).unwrap();
        let mut pair = Pair::new(&client.build(), &server);
        pair.client.connect().unwrap_err();
        {
            let mut queue = pair.server.get_ref().incoming.borrow_mut();
            let hello = queue.make_contiguous();
            let entry = [length + 4, id, length].map(u16::to_be_bytes).concat();
            let at = hello.windows(6).position(|window| window == entry).unwrap() + 6;
            spoil(&mut hello[at..at + usize::from(length)]);
        }
        let step = worker.jobs.enter(Waker::noop(), || pair.accept());
        assert!(matches!(step, Step::Failed(_)), "{group}: {step:?}");
    }
    assert_eq!(worker.count(Operation::EcdsaSign), 0);
}

#[test]
fn rsa_key_exchange_is_decrypted_by_the_dispatcher() {
    let (worker, identity) = (Worker::new(), Identity::rsa(2048));
    let mut client = identity.client(SslVersion::TLS1_2);
    client.set_cipher_list("AES128-SHA").unwrap();
    worker.connect(client, &identity.server().build());
    assert_eq!(worker.count(Operation::RsaDecrypt), 1);
}

#[test]
fn bad_rsa_padding_is_answered_as_a_wrong_premaster_is() {
    let (worker, identity) = (Worker::new(), Identity::rsa(2048));
    let (server, rsa) = (identity.server().build(), identity.key.rsa().unwrap());
    let reply_to = |spoil: fn(&mut [u8])| {
        let mut client = identity.client(SslVersion::TLS1_2);
        client.set_cipher_list("AES128-GCM-SHA256").unwrap();
        let mut pair = Pair::new(&client.build(), &server);
        pair.client.connect().unwrap_err();
        assert_eq!(worker.jobs.enter(Waker::noop(), || pair.accept()), Step::WantsInput);
        pair.client.connect().unwrap_err();

        let mut block = [&[0, 2][..], &[0xaa; 205], &[0, 3, 3], &[0x55; 46]].concat();
        spoil(&mut block);
        let queue = pair.server.get_ref().incoming.clone();
        // The ciphertext follows the record's header, the message's, and its own length.
        let no_padding = openssl::rsa::Padding::NONE;
        rsa.public_encrypt(&block, &mut queue.borrow_mut().make_contiguous()[11..267], no_padding).unwrap();
        let step = worker.jobs.enter(Waker::noop(), || pair.accept());
        assert!(matches!(step, Step::Failed(_)));
        let mut reply = Vec::new();
        pair.client.get_mut().read_to_end(&mut reply).unwrap_err();
        (step, reply)
    };
    let well_padded = reply_to(|_| {});
    assert_eq!(well_padded.1, [21, 3, 3, 0, 2, 2, 20], "bad_record_mac, for the Finished message");
    assert_eq!(reply_to(|block| block[0] = 1), well_padded);
    assert_eq!(reply_to(|block| block[1] = 1), well_padded);
    assert_eq!(reply_to(|block| block[5] = 0), well_padded);
    assert_eq!(reply_to(|block| block[207] = 1), well_padded);
    assert_eq!(reply_to(|block| block[209] = 1), well_padded);
}

#[test]
fn client_certificates_are_verified() {
    let identity = Identity::rsa(2048);
    for visitor in [Identity::rsa(2048), Identity::ec(Nid::X9_62_PRIME256V1)] {
        for version in VERSIONS {
            let (mut client, mut server) = (identity.client(version), identity.server());
            client.set_certificate(&visitor.certificate).unwrap();
            client.set_private_key(&visitor.key).unwrap();
            server.cert_store_mut().add_cert(visitor.certificate.clone()).unwrap();
            server.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            let pair = Worker::new().connect(client, &server.build());
            assert_eq!(pair.server.ssl().peer_certificate().unwrap(), visitor.certificate);
        }
    }
}

#[test]
fn a_wrapped_key_matches_only_its_own_certificate() {
    let identities = [2048, 2048].map(Identity::rsa).into_iter();
    let identities: Vec<_> = identities.chain([Nid::X9_62_PRIME256V1; 2].map(Identity::ec)).collect();
    for (i, owner) in identities.iter().enumerate() {
        // A key that was parsed has another form inside OpenSSL than one that was generated.
        let parsed = PKey::private_key_from_der(&owner.key.private_key_to_der().unwrap()).unwrap();
        let wrapped = provider::wrap_key(&parsed).unwrap();
        assert_eq!(wrapped.bits(), parsed.bits());
        assert!(wrapped.private_key_to_pem_pkcs8().is_err());
        for (j, other) in identities.iter().enumerate() {
            assert_eq!(other.certificate.public_key().unwrap().public_eq(&wrapped), i == j);
        }
    }
}

#[test]
fn a_call_outside_any_scope_runs_in_software() {
    let identity = Identity::rsa(2048);
    let mut pair = Pair::new(&identity.client(SslVersion::TLS1_3).build(), &identity.server().build());
    pair.client.connect().unwrap_err();
    assert_eq!(pair.accept(), Step::WantsInput);
    pair.client.connect().unwrap();
    assert_eq!(pair.accept(), Step::Done);
    pair.assert_talks();
}
