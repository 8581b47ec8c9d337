//! Intel's own OpenSSL engine on the model: a client that was not written with the model in mind.

use std::fs;

use openssl::derive::Deriver;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::{MessageDigest, hash};
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Verifier;
use qat_model_run::{openssl_with_qatengine, stat};

#[test]
fn qatengine_signs_with_rsa() {
    for bits in [2048, 3072, 4096] {
        assert_signs(&Rsa::generate(bits).unwrap().try_into().unwrap());
    }
}

#[test]
fn qatengine_signs_with_ecdsa() {
    for curve in [Nid::X9_62_PRIME256V1, Nid::SECP384R1] {
        assert_signs(
            &EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap().try_into().unwrap(),
        );
    }
}

#[test]
fn qatengine_agrees_on_a_secret_on_the_nist_curves() {
    let on = |curve| {
        PKey::from_ec_key(EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap()).unwrap()
    };
    for [ours, peer] in [Nid::X9_62_PRIME256V1, Nid::SECP384R1].map(|curve| [on(curve), on(curve)]) {
        let files =
            [("key", ours.private_key_to_pem_pkcs8().unwrap()), ("peer", peer.public_key_to_pem().unwrap())];
        let secret = offloaded("pkeyutl -derive -inkey key -peerkey peer", &files);
        let mut software = Deriver::new(&ours).unwrap();
        software.set_peer(&peer).unwrap();
        assert_eq!(secret, software.derive_to_vec().unwrap());
    }
}

#[test]
fn qatengine_makes_keys_on_the_nist_curves() {
    for curve in ["P-256", "P-384"] {
        let pem = offloaded(&format!("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:{curve}"), &[]);
        PKey::private_key_from_pem(&pem).unwrap().ec_key().unwrap().check_key().unwrap();
    }
}

fn assert_signs(key: &PKey<Private>) {
    let message = b"signed on the model";
    let digest = hash(MessageDigest::sha256(), message).unwrap().to_vec();
    let files = [("key", key.private_key_to_pem_pkcs8().unwrap()), ("digest", digest)];
    let signature = offloaded("pkeyutl -sign -inkey key -in digest -pkeyopt digest:sha256", &files);
    assert!(
        Verifier::new(MessageDigest::sha256(), key).unwrap().verify_oneshot(&signature, message).unwrap()
    );
}

/// Runs an `openssl` command on the engine, among these files, and returns its output.
fn offloaded(command: &str, files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let (directory, (name, arguments)) = (tempfile::tempdir().unwrap(), command.split_once(' ').unwrap());
    files.iter().for_each(|(name, content)| fs::write(directory.path().join(name), content).unwrap());
    let output = openssl_with_qatengine("vfs=1,stats=1")
        .args([name, "-engine", "qatengine", "-out", "output"])
        .args(arguments.split(' '))
        .current_dir(&directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        stat(&String::from_utf8_lossy(&output.stderr), "requests") > 0,
        "nothing was offloaded: {output:?}"
    );
    fs::read(directory.path().join("output")).unwrap()
}
