//! OpenSSL's own programs: `speed`, `s_server`, `s_client` and `list`.

use std::process::{Command, Stdio};
use std::thread;

use test_support::{
    Authority, KeyType, Process, ReservedPort, eventually_some, run, run_with_input, tool, tools_directory,
};

use crate::fixture::{BOTH, DEVICE, LANES, Openssl, Setup, Totals, clients};
use crate::programs::{module, openssl_cnf};

fn speed(setup: &Setup, arguments: &str) -> Totals {
    let finished =
        run(setup.openssl(Openssl::Debian13).args(["speed", "-seconds", "1"]).args(arguments.split(' ')));
    let log = finished.stderr.clone();
    finished.success();
    assert!(!log.contains("failure") && !log.contains("rror"), "{log}");
    Totals::of(&log)
}

#[test]
fn speed_fills_its_batches() {
    let totals = speed(&Setup::with_module(""), "-async_jobs 16 rsa2048");
    assert!(totals.sum("multibuffer.rsa_sign") > totals.sum("software.rsa_sign"), "{totals:?}");
    assert!(2 * totals.sum("multibuffer.rsa_sign") > 3 * totals.sum("batches"), "{totals:?}");
}

#[test]
fn speed_runs_the_curves_with_one_job_and_in_several_processes() {
    thread::scope(|scope| {
        for (arguments, operation) in [
            ("-async_jobs 16 ecdhx25519", "ecdh_derive"),
            ("-async_jobs 1 ecdsap256", "ecdsa_sign"),
            ("-multi 2 -async_jobs 5 ecdhp384", "ecdh_derive"),
        ] {
            scope.spawn(move || {
                speed(&Setup::with_module(LANES), arguments).assert_has("multibuffer", &[operation])
            });
        }
    });
}

/// `speed` waits in `select` with no timeout, so one lost signal would hang it.
#[test]
fn speed_gets_every_answer_from_a_faulty_device() {
    let setup = Setup::with_module("backend = qat\noffload_deadline = 50ms")
        .on_model("healthy_first=20,drop_every=50,reorder=1");
    let finished = run(setup.openssl(Openssl::Debian13).args([
        "speed",
        "-seconds",
        "3",
        "-async_jobs",
        "32",
        "ecdhp256",
    ]));
    let totals = Totals::of(&finished.stderr);
    finished.success();
    assert!(totals.sum("qat.ecdh_derive") > 0 && totals.sum("fallback.timeout") > 0, "{totals:?}");
}

#[test]
fn s_server_serves_every_group_and_version() {
    let setups = [
        (Setup::with_module(LANES), Openssl::System, KeyType::P256, "multibuffer"),
        (Setup::with_module(LANES), Openssl::Debian13, KeyType::Rsa3072, "multibuffer"),
        (Setup::with_module(DEVICE).on_model(""), Openssl::Debian13, KeyType::Rsa2048, "qat"),
    ];
    for (setup, version, key, backend) in setups {
        let (authority, port) = (Authority::root(), ReservedPort::new());
        // The system's OpenSSL may have no ML-KEM.
        let (identity, clients) = (authority.localhost(key), &clients(&authority)[1..]);
        let mut command = setup.openssl(version);
        command
            .args(["s_server", "-async", "-naccept", "7", "-accept", &port.to_string()])
            .stdin(Stdio::piped());
        let mut server =
            Process::spawn(command.args(["-cert", &identity.cert_path, "-key", &identity.key_path]));
        for (index, client) in clients.iter().cycle().take(7).enumerate() {
            let socket =
                eventually_some("the server listens", || std::net::TcpStream::connect(port.address()).ok());
            let mut connection = client.start(socket).unwrap().finish_handshake().unwrap();
            connection.send(format!("line {index}\n")).unwrap();
            server.wait_for_stdout(&format!("line {index}"));
            connection.close_write().unwrap();
            if index == 0 && backend == "qat" {
                server.wait_for_log("QAT offload has begun");
            }
        }
        assert!(server.wait().success());
        Totals::of(&server.log()).assert_has(
            backend,
            &[if key == KeyType::P256 { "ecdsa_sign" } else { "rsa_sign" }, "ecdh_derive"],
        );
    }
}

#[test]
fn s_client_proves_its_key_and_exchanges_in_a_job() {
    let (authority, upstream) = (Authority::root(), ReservedPort::new());
    let (server, caller) = (authority.localhost(KeyType::Rsa2048), authority.localhost(KeyType::P384));
    let stock = Setup::with_configuration("");
    let ca = stock.files.write("ca.pem", authority.cert_pem());
    let mut command = stock.openssl(Openssl::Debian13);
    command.args([
        "s_server",
        "-www",
        "-accept",
        &upstream.to_string(),
        "-Verify",
        "1",
        "-verify_return_error",
        "-CAfile",
        &ca,
    ]);
    let _server = Process::spawn(command.args(["-cert", &server.cert_path, "-key", &server.key_path]));
    crate::fixture::wait_for_listener(upstream.address());
    for (version, protocol) in
        BOTH.into_iter().flat_map(|version| [(version, "-tls1_2"), (version, "-tls1_3")])
    {
        let setup = Setup::with_module(LANES);
        let mut command = setup.openssl(version);
        command.args([
            "s_client",
            "-async",
            "-quiet",
            protocol,
            "-connect",
            &upstream.to_string(),
            "-verify_return_error",
        ]);
        command.args(["-CAfile", &ca, "-cert", &caller.cert_path, "-key", &caller.key_path]);
        let finished = run_with_input(&mut command, b"GET / HTTP/1.0\r\n\r\n");
        assert!(finished.stdout.contains("HTTP/1.0 200 ok"), "{finished:?}");
        Totals::of(&finished.stderr).assert_has("multibuffer", &["ecdsa_sign", "ecdh_keygen", "ecdh_derive"]);
    }
}

#[test]
fn it_is_listed_with_or_without_the_default_provider() {
    for (version, others) in BOTH.into_iter().flat_map(|it| [(it, &[][..]), (it, &["-provider", "default"])])
    {
        let setup = Setup::with_configuration("");
        let mut command = setup.openssl(version);
        command.args([
            "list",
            "-providers",
            "-signature-algorithms",
            "-key-exchange-algorithms",
            "-provider-path",
        ]);
        let listed =
            run(command.arg(module().parent().unwrap()).args(["-provider", "qatcrypto"]).args(others))
                .success();
        assert_eq!(listed.matches("@ qatcrypto").count(), 4, "{listed}");
        assert!(listed.contains(concat!("version: ", env!("CARGO_PKG_VERSION"))), "{listed}");
    }
}

#[test]
fn it_offers_nothing_beside_the_fips_provider() {
    let fips = tools_directory().join("providers/usr/lib/x86_64-linux-gnu/ossl-modules/fips.so");
    let stock = Setup::with_configuration("");
    let section = run(stock
        .openssl(Openssl::Debian13)
        .args(["fipsinstall", "-quiet", "-out", "-", "-module"])
        .arg(&fips))
    .success();
    let text = openssl_cnf("").replace("default = default_section", "fips = fips_sect");
    let setup = Setup::with_configuration(&format!("{text}{section}module = {}\n", fips.display()));
    let listed =
        run(setup.openssl(Openssl::Debian13).args(["list", "-providers", "-signature-algorithms"])).success();
    assert!(
        listed.contains("@ fips") && listed.contains("qatcrypto") && !listed.contains("@ qatcrypto"),
        "{listed}"
    );
}

#[test]
fn a_bad_setting_is_named_and_the_module_stays_out() {
    for (setting, cause) in [
        ("backend = gpu", "expected one of auto, qat"),
        ("offload = rsa_sign, dsa", "unknown operation \"dsa\""),
        ("offload_deadline = 250", "time unit needed"),
        ("lost_job_limit = -1", "invalid digit"),
    ] {
        let setup = Setup::with_module(setting);
        let finished = run(setup.openssl(Openssl::Debian13).args(["list", "-providers"]));
        let name = setting.split(' ').next().unwrap();
        assert!(
            finished.stderr.contains(&format!("{name} = ")) && finished.stderr.contains(cause),
            "{finished:?}"
        );
        assert!(!finished.stdout.contains("qatcrypto"), "{finished:?}");
    }
}

#[test]
fn it_exports_one_symbol_and_needs_no_libssl() {
    let symbols =
        run(Command::new(tool("nm")).args(["--dynamic", "--defined-only", "--just-symbols"]).arg(module()))
            .success();
    assert_eq!(symbols.trim(), "OSSL_provider_init");
    let header = run(Command::new(tool("readelf")).arg("--dynamic").arg(module())).success();
    assert!(
        header.contains("libcrypto.so") && !header.contains("libssl") && header.contains("NODELETE"),
        "{header}"
    );
}

/// This test's own OpenSSL is linked statically.
#[test]
#[cfg(feature = "vendored")]
fn a_program_with_another_libcrypto_is_refused() {
    let context = ::openssl::lib_ctx::LibCtx::new().unwrap();
    assert!(::openssl::provider::Provider::load(Some(&context), module().to_str().unwrap()).is_err());
}
