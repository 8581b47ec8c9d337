//! Whatever is asked of it, the module answers as stock OpenSSL does: results, refusals and their reasons.

use std::process::Command;

use test_support::{KeyType, Scratch, run};

use crate::fixture::{BOTH, DEVICE, LANES, Openssl, Setup, Totals};

/// Beyond the usual kinds: the arguments of `openssl genpkey` for each.
const ODD_KEYS: [&str; 9] = [
    "-algorithm RSA -pkeyopt rsa_keygen_primes:3",
    "-algorithm RSA -pkeyopt rsa_keygen_pubexp:3",
    "-algorithm RSA -pkeyopt rsa_keygen_bits:1024",
    "-algorithm RSA-PSS -pkeyopt rsa_keygen_bits:1024 -pkeyopt rsa_pss_keygen_md:sha256",
    "-algorithm EC -pkeyopt group:P-256 -pkeyopt encoding:explicit",
    "-algorithm EC -pkeyopt group:P-384 -pkeyopt point-format:compressed",
    "-algorithm EC -pkeyopt group:secp256k1",
    "-algorithm X25519",
    "-algorithm X448",
];

fn keys(files: &Scratch) -> Vec<String> {
    let stock = Setup::with_configuration("");
    let usual = KeyType::ALL.map(|kind| kind.key().private_key_to_pem_pkcs8().unwrap());
    let odd = ODD_KEYS.map(|it| {
        run(stock.openssl(Openssl::System).arg("genpkey").args(it.split(' '))).success().into_bytes()
    });
    usual
        .iter()
        .chain(&odd)
        .enumerate()
        .map(|(index, pem)| files.write(&format!("{index}.key"), pem))
        .collect()
}

#[track_caller]
fn assert_same(stock: &str, ours: &str, what: &str) {
    let differences: Vec<_> =
        stock.lines().zip(ours.lines()).filter(|(stock, ours)| stock != ours).take(8).collect();
    assert!(differences.is_empty() && stock.len() == ours.len(), "{what}: {differences:#?}");
}

#[test]
fn every_operation_gives_the_stock_answer_inside_a_job_and_outside() {
    let files = Scratch::new();
    let keys = keys(&files);
    for version in BOTH {
        let answers = |setup: Setup, jobs: &str| {
            let finished = run(setup.host(version).args(["compare", jobs]).args(&keys));
            (Totals::of(&finished.stderr), finished.success())
        };
        let (_, stock) = answers(Setup::with_configuration(""), "0");
        assert!(stock.matches("verifies").count() > 100 && stock.matches("fails").count() > 100, "{stock}");
        let mut setups =
            vec![(Setup::with_module(LANES), "0", ""), (Setup::with_module(LANES), "13", "multibuffer")];
        setups.push(match version {
            Openssl::System => (Setup::with_module("backend = software"), "1", "software"),
            Openssl::Debian13 => (Setup::with_module(DEVICE).on_model(""), "13", "qat"),
        });
        for (setup, jobs, backend) in setups {
            let (totals, ours) = answers(setup, jobs);
            assert_same(&stock, &ours, &format!("{version:?} with {jobs} jobs on {backend}"));
            match backend {
                "" => assert_eq!(totals.sum(""), 0, "{totals:?}"),
                _ => totals.assert_has(backend, &["rsa_sign", "ecdsa_sign", "ecdh_keygen", "ecdh_derive"]),
            }
        }
    }
}

/// These programs load keys in a way that makes them the module's.
#[test]
fn keys_print_convert_and_certify_as_without_it() {
    const SCRIPT: &str = r#"openssl=$1; shift
        o() { "$openssl" "$@" 2>/dev/null || echo "$1 fails"; }
        echo message >message
        for key; do
            o pkey -in "$key" -text -check
            o pkey -in "$key" -pubout -outform DER | od -An -tx1
            o pkey -in "$key" -traditional
            o req -new -x509 -key "$key" -subj /CN=a -out cert
            o verify -check_ss_sig -CAfile cert cert
            o x509 -in cert -noout -pubkey
            o pkeyutl -encrypt -inkey "$key" -in message -pkeyopt rsa_padding_mode:oaep -out secret
            o pkeyutl -decrypt -inkey "$key" -in secret -pkeyopt rsa_padding_mode:oaep
            rm -f cert secret
        done
        for curve in P-256 P-384 P-521 brainpoolP256r1 sect233k1 nonesuch; do
            o genpkey -algorithm EC -pkeyopt group:$curve | o pkey -check -text_pub -noout | grep -v '^ '
            o ecparam -name $curve -param_enc explicit -text
        done
        o genpkey -algorithm SM2 | o pkey -check -noout
        o ecparam -name SM2 -genkey | o pkey -check -noout
        o genrsa -3 1024 | o rsa -check -noout
        o ciphers -s -v"#;
    let files = Scratch::new();
    let keys = keys(&files);
    let keys: Vec<_> =
        keys.iter().enumerate().filter(|(index, _)| !(1..=4).contains(index)).map(|it| it.1).collect();
    for version in BOTH {
        let [stock, ours] = [Setup::with_configuration(""), Setup::with_module("")].map(|setup| {
            let mut shell = Command::new("sh");
            shell.args(["-c", SCRIPT, "sh"]).arg(setup.openssl(version).get_program()).args(&keys);
            run(shell.env("OPENSSL_CONF", setup.files.path("openssl.cnf")).current_dir(setup.files.root()))
                .success()
        });
        assert!(stock.matches("cert: OK").count() >= 10 && stock.matches("message").count() >= 4, "{stock}");
        assert_same(&stock, &ours, &format!("{version:?}"));
    }
}
