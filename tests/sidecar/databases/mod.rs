//! Real databases and brokers behind the examples that are meant for them.

mod postgres;
mod starttls;

use std::process::Command;

use test_support::{Authority, Identity, KeyType, Process, ReservedPort, Scratch, run, run_with_input, tool};

use crate::common::{example, serve_file, wait_until_listening};

/// With the files that the examples name.
fn files_of(ca: &Authority, identity: &Identity) -> Scratch {
    let files = Scratch::new();
    files.write("tls/tls.crt", identity.chain_pem());
    files.write("tls/tls.key", identity.key_pem());
    files.write("clients/ca.pem", ca.cert_pem());
    files.write("clients/crl.pem", ca.crl(&[]));
    files.write("servers/ca.pem", ca.cert_pem());
    files
}

fn program(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(tool(name));
    command.args(arguments.split_whitespace());
    command
}

#[test]
fn two_of_us_in_a_row_carry_redis_over_mutual_tls() {
    let (ca, port) = (Authority::root(), ReservedPort::new());
    let [app, stranger] = ["app.example.com", "stranger.example.com"].map(|name| ca.named(name));
    let [far_files, near_files] =
        [&ca.named("redis.example.com"), &app].map(|identity| files_of(&ca, identity));
    let redis = format!("--bind 127.0.0.1 --port {} --dir {}", port.address().port(), far_files.path(""));
    let _redis = Process::spawn(&mut program("redis-server", &redis));
    wait_until_listening(port.address());
    let far = example("redis.toml", &[(":6380", "127.0.0.1:0"), ("127.0.0.1:6379", &port.to_string())]);
    let far = serve_file(&far_files, &far);
    let addresses =
        [("127.0.0.1:6379", "127.0.0.1:0"), ("redis.example.com:6380", &far.address().to_string())];
    let near = serve_file(&near_files, &example("redis-client.toml", &addresses));
    let cli =
        |command: &str| program("redis-cli", &format!("-h 127.0.0.1 -p {} {command}", near.address().port()));

    let value = "0123456789abcdef".repeat(1 << 18);
    assert_eq!(run_with_input(&mut cli("-x SET big"), value.as_bytes()).success(), "OK\n");
    assert!(run(&mut cli("GET big")).success().trim_end() == value);
    let piped = run_with_input(&mut cli("--pipe"), "INCR count\r\n".repeat(50_000).as_bytes()).success();
    assert!(piped.contains("errors: 0, replies: 50000"), "{piped}");
    let waiting = Process::spawn(&mut cli("BLPOP jobs 0"));
    run(&mut cli("RPUSH jobs wake")).success();
    waiting.wait_for_stdout("wake");

    let direct = |Identity { cert_path, key_path, .. }: &Identity| {
        let tls = format!(
            "--tls --sni redis.example.com --cacert {} --cert {cert_path} --key {key_path}",
            ca.cert_path
        );
        run(&mut program("redis-cli", &format!("-h 127.0.0.1 -p {} {tls} GET count", far.address().port())))
            .stdout
    };
    assert_eq!(direct(&app), "50000\n");
    assert!(!direct(&stranger).contains("50000"));
    far.wait_for_metric("handshake_failures_total", &[("reason", "client_not_allowed")], 1.0);
}

#[test]
fn devices_with_certificates_reach_mosquitto() {
    let (ca, port) = (Authority::root(), ReservedPort::new());
    let (files, device) = (files_of(&ca, &ca.localhost(KeyType::P256)), ca.named("sensor-1"));
    let config = format!("listener {} 127.0.0.1\nallow_anonymous true\n", port.address().port());
    let _broker =
        Process::spawn(&mut program("mosquitto", &format!("-c {}", files.write("mosquitto.conf", config))));
    wait_until_listening(port.address());
    let server = example("mqtt.toml", &[(":8883", "127.0.0.1:0"), ("127.0.0.1:1883", &port.to_string())]);
    let server = serve_file(&files, &server);
    let anonymous =
        format!("-h 127.0.0.1 -p {} --cafile {} -t room/heat -q 1", server.address().port(), ca.cert_path);
    let known = format!("{anonymous} --cert {} --key {}", device.cert_path, device.key_path);

    run(&mut program("mosquitto_pub", &format!("{known} -r -m 21.5"))).success();
    run(&mut program("mosquitto_pub", &format!("{anonymous} -r -m 99"))).failure();
    assert_eq!(run(&mut program("mosquitto_sub", &format!("{known} -C 1"))).success(), "21.5\n");
}
