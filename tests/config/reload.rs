//! Files change under a running server.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use openssl::base64::encode_block;
use test_support::{
    Authority, Client, Identity, Signal, Terminator, Upstream, eventually, payload, run, tool,
};

use crate::fixture::{Setup, gets_in, wait_for_reloads};

#[test]
fn a_pair_written_in_place_or_renamed_over_is_served() {
    let setup = Setup::new();
    let terminator = setup.serve("--cert tls.crt --key tls.key");
    let [first, second] = [(); 2].map(|()| setup.ca.named("localhost"));
    fs::write(setup.files.path("tls.crt"), first.chain_pem()).unwrap();
    fs::write(setup.files.path("tls.key"), first.key_pem()).unwrap();
    setup.wait_until_served(&terminator, &first);
    save(&setup, ".", &second);
    setup.wait_until_served(&terminator, &second);
}

#[test]
fn each_symlink_swap_of_a_kubernetes_secret_is_followed() {
    let setup = Setup::new();
    let path = |name: &str| setup.files.path(&format!("secret/{name}"));
    let swap_in = |version: usize, identity: &Identity| {
        save(&setup, &format!("secret/..{version}"), identity);
        symlink(format!("..{version}"), path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
    };
    swap_in(0, &setup.identity);
    for name in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), path(name)).unwrap();
    }
    let terminators =
        [setup.serve("--cert secret/tls.crt --key secret/tls.key"), setup.serve("--cert secret")];
    for version in 1..=3 {
        let identity = setup.ca.named("localhost");
        swap_in(version, &identity);
        fs::remove_dir_all(path(&format!("..{}", version - 1))).unwrap();
        terminators.iter().for_each(|terminator| setup.wait_until_served(terminator, &identity));
    }
}

#[test]
fn a_directory_that_is_replaced_or_comes_back_later_is_followed() {
    let setup = Setup::new();
    save(&setup, "outer/inner", &setup.identity);
    let terminator = setup.serve("--cert outer/inner/tls.crt --key outer/inner/tls.key");
    let [first, second] = [(); 2].map(|()| setup.ca.named("localhost"));
    save(&setup, "new/inner", &first);
    fs::rename(setup.files.path("outer"), setup.files.path("old")).unwrap();
    fs::rename(setup.files.path("new"), setup.files.path("outer")).unwrap();
    setup.wait_until_served(&terminator, &first);
    fs::remove_dir_all(setup.files.path("outer")).unwrap();
    terminator.wait_for_log("no such file");
    assert!(setup.serves(&terminator, &first));
    save(&setup, "outer/inner", &second);
    setup.wait_until_served(&terminator, &second);
}

#[test]
fn certificates_come_and_go_in_a_directory() {
    let setup = Setup::new();
    setup.files.write("certs/a.pem", setup.identity.bundle_pem());
    let (terminator, added) = (setup.serve("--cert certs"), setup.ca.named("added.test"));
    let path = setup.files.write("certs/b.pem", added.bundle_pem());
    eventually("the added name", || setup.serves_name(&terminator, "added.test", &added));
    fs::remove_file(path).unwrap();
    eventually("its removal", || !setup.serves_name(&terminator, "added.test", &added));
    assert!(setup.serves(&terminator, &setup.identity));
}

#[test]
fn a_bad_file_in_a_directory_keeps_its_last_good_certificate_and_holds_up_no_other() {
    let setup = Setup::new();
    let [broken, lost_key, stranger] =
        ["broken.test", "key.test", "stranger.test"].map(|name| setup.ca.named(name));
    setup.files.write("certs/a.pem", broken.bundle_pem());
    setup.files.write("certs/b.pem", setup.identity.bundle_pem());
    setup.files.write("certs/c.pem", stranger.bundle_pem());
    save(&setup, "certs/d", &lost_key);
    let terminator = setup.serve("--cert certs --client-ca ca.pem --client-auth optional");
    setup.files.write("certs/a.pem", &broken.bundle_pem()[..300]);
    setup.files.write("certs/c.pem", setup.ca.cert_pem());
    setup.files.write("certs/new.pem", "");
    fs::remove_file(setup.files.path("certs/d/tls.key")).unwrap();
    terminator.wait_for_metric("certificate_load_failed", &[], 4.0);
    let renewed = setup.ca.named("localhost");
    setup.files.write("certs/b.pem", renewed.bundle_pem());
    setup.wait_until_served(&terminator, &renewed);
    for (name, kept) in [("broken.test", &broken), ("key.test", &lost_key), ("stranger.test", &stranger)] {
        assert!(setup.serves_name(&terminator, name, kept), "{name}");
    }
    let default = setup.client().without_sni().connect_as(terminator.address(), "broken.test");
    assert!(default.unwrap().served_by(&broken));
    let error = terminator.wait_for_log("a.pem");
    assert!(["ERROR", "truncated", "last good"].iter().all(|part| error.contains(part)), "{error}");
    assert_eq!(terminator.count_log("a.pem"), 1);

    // What guards access still fails as a whole.
    setup.files.write("ca.pem", "");
    terminator.wait_for_log("reload failed");
    let mended = setup.ca.named("broken.test");
    setup.files.write("certs/a.pem", mended.bundle_pem());
    terminator.signal(Signal::HUP);
    eventually("another failure", || terminator.count_log("reload failed") > 1);
    assert!(setup.serves_name(&terminator, "broken.test", &broken));
    setup.files.write("ca.pem", setup.ca.cert_pem());
    eventually("the mended file", || setup.serves_name(&terminator, "broken.test", &mended));
    terminator.wait_for_metric("certificate_load_failed", &[], 3.0);
}

#[test]
fn the_log_level_follows_a_reload() {
    let setup = Setup::new();
    let terminator = setup.serve_config(&setup.listener(""));
    for (level, count) in [("warn", 1), ("info", 2)] {
        setup.write_config(&format!("log_level = '{level}'\n{}", setup.listener("")));
        wait_for_reloads(&terminator, "success", count);
    }
    terminator.wait_for_log("reloaded");
    assert_eq!([terminator.count_log("reloaded"), terminator.count_log("restart")], [1, 0]);
}

#[test]
fn a_new_ca_and_a_new_crl_take_effect() {
    let (setup, other) = (Setup::new(), Authority::root());
    let visitor = other.named("visitor");
    setup.files.write("crl.pem", setup.ca.crl(&[]) + &other.crl(&[]));
    let (terminator, client) =
        (setup.serve("--client-ca ca.pem --crl crl.pem"), setup.client().identity(&visitor));
    assert!(!gets_in(&client, &terminator));
    setup.files.write("ca.pem", setup.ca.cert_pem() + &other.cert_pem());
    eventually("the new CA", || gets_in(&client, &terminator));
    setup.files.write("crl.pem", other.crl(&[&visitor]));
    eventually("the revocation", || !gets_in(&client, &terminator));
}

#[test]
fn the_middle_of_the_last_three_ticket_keys_seals_and_a_new_file_takes_effect() {
    let setup = Setup::new();
    let lines = |seeds: &[u64]| {
        seeds.iter().map(|seed| encode_block(&payload(*seed, 80)) + "\r\n").collect::<String>()
    };
    setup.files.write("haproxy", lines(&[1, 2, 3, 4]));
    setup.files.write("nginx", payload(3, 80));
    let (sealer, opener) = (setup.serve("--ticket-keys haproxy"), setup.serve("--ticket-keys nginx"));
    let resumes = |from: &Terminator, to: &Terminator| {
        let client = setup.client().resuming();
        client.connect(from.address()).unwrap().echo("ping").unwrap();
        client.connect(to.address()).unwrap().resumed()
    };
    assert!(resumes(&sealer, &opener));
    setup.files.write("nginx", payload(4, 80));
    wait_for_reloads(&opener, "success", 1);
    assert!(!resumes(&sealer, &opener) && resumes(&opener, &sealer));
    setup.files.write("nginx", payload(1, 80));
    wait_for_reloads(&opener, "success", 2);
    assert!(!resumes(&opener, &sealer));
}

#[test]
fn a_changed_configuration_serves_new_clients_and_leaves_old_ones_alone() {
    let (setup, next) = (Setup::new(), Upstream::named("next"));
    let terminator = setup.serve_config(&setup.listener(""));
    let mut open = setup.client().connect(terminator.address()).unwrap();
    open.echo("before").unwrap();
    setup.write_config(&setup.listener("").replace(&setup.upstream.to_string(), &next.to_string()));
    wait_for_reloads(&terminator, "success", 1);
    assert_eq!(setup.client().connect(terminator.address()).unwrap().read_line().unwrap().trim(), "next");
    open.echo("after").unwrap();
}

#[test]
fn a_change_that_needs_a_restart_is_logged_as_such() {
    let setup = Setup::new();
    let terminator = setup.serve_config(&setup.listener(""));
    setup.write_config(&format!("max_connections = 50\nbackend = 'software'\n{}", setup.listener("")));
    terminator.wait_for_log("reloaded");
    assert!(terminator.wait_for_log("needs a restart").contains("backend"));
    assert_eq!(terminator.count_log("needs a restart"), 1);
}

#[test]
fn sighup_reloads_and_a_file_that_we_do_not_use_does_not() {
    let setup = Setup::new();
    let terminator = setup.serve("--cert tls.crt --key tls.key");
    setup.files.write("unrelated.log", "a line");
    setup.files.write("tls.crt", setup.identity.chain_pem());
    thread::sleep(Duration::from_millis(300));
    assert_eq!(terminator.metric("reloads_total", &[]), 0.0);
    terminator.signal(Signal::HUP);
    wait_for_reloads(&terminator, "success", 1);
}

#[test]
fn no_signal_that_a_hook_might_send_ends_the_process_and_sigquit_drains() {
    let setup = Setup::new();
    let mut terminator = setup.serve("");
    let mut open = setup.client().connect(terminator.address()).unwrap();
    let send = |name: &str| {
        let script = format!("kill -s {name} {}", terminator.pid());
        run(Command::new(tool("bash")).args(["-c", &script])).success();
    };
    for name in
        ["USR1", "USR2", "ALRM", "VTALRM", "PROF", "IO", "PWR", "PIPE", "XFSZ", "WINCH", "RTMIN", "RTMAX"]
    {
        send(name);
        open.echo(name).unwrap();
    }
    assert!(setup.serves(&terminator, &setup.identity));
    send("QUIT");
    terminator.wait_for_log("draining");
    open.echo("last").unwrap();
    drop(open);
    assert!(terminator.wait().success());
}

#[test]
fn a_bad_update_is_logged_and_counted_and_does_not_block_the_next() {
    let setup = Setup::new();
    let (terminator, renewed) =
        (setup.serve_config(&setup.listener("")), setup.ca.intermediate().named("localhost"));
    let (chain, good_config) = (renewed.chain_pem(), setup.listener(""));
    let updates = [
        ("tls.crt", &chain[..chain.len() - 100], "truncated"),
        ("tls.crt", &chain[..], "does not match"),
        ("terminator.toml", &good_config[..20], "line 2"),
    ];
    for ((file, contents, cause), count) in updates.into_iter().zip(1..) {
        setup.files.write(file, contents);
        assert!(terminator.wait_for_log(cause).contains(file));
        wait_for_reloads(&terminator, "failure", count);
        assert!(setup.serves(&terminator, &setup.identity));
    }
    setup.files.write("tls.key", renewed.key_pem());
    setup.write_config(&good_config);
    setup.wait_until_served(&terminator, &renewed);
}

#[test]
fn two_hundred_reloads_drop_no_connection_and_leak_nothing() {
    let setup = Setup::new();
    let visitor = setup.ca.named("visitor");
    setup.files.write("bundle", setup.identity.bundle_pem());
    let flags = "--cert bundle --client-ca ca.pem --health-check tcp --health-interval 1h";
    let terminator = setup.serve(flags);
    let client = setup.client().identity(&visitor);
    let mut held = client.connect(terminator.address()).unwrap();
    held.echo("first").unwrap();
    let descriptors = terminator.descriptors();
    let reload = |times: usize| {
        for _ in 0..times {
            let before = terminator.count_log("reloaded");
            setup.files.write("ca.pem", setup.ca.cert_pem() + &Authority::root().cert_pem());
            setup.files.write("bundle", setup.ca.named("localhost").bundle_pem());
            eventually("a reload", || terminator.count_log("reloaded") > before);
        }
        terminator.resident_kib()
    };
    // 10 KiB a reload, which is less than a certificate with its key and a TLS context.
    let is_level = |(before, after): (u64, u64)| after < before + 2048;
    let sizes = while_connecting(&client, &terminator, || {
        // The allocator may take 200 reloads to settle. A leak grows in the next 200 too.
        let first = (reload(30), reload(200));
        if is_level(first) { first } else { (first.1, reload(200)) }
    });
    held.echo("last").unwrap();
    assert_eq!(terminator.metric("reloads_total", &[("result", "failure")]), 0.0);
    eventually("the descriptors to be as at first", || terminator.descriptors() <= descriptors);
    assert!(is_level(sizes), "KiB before and after: {sizes:?}");
}

#[test]
fn a_reload_does_not_open_the_device_again() {
    let setup = Setup::new();
    let opens_after = |reloads: u32| {
        let mut command = qat_model_run::command(Terminator::binary(), "vfs=1,stats=1");
        command.args(Terminator::flags(&setup.identity, &setup.upstream, &["--backend", "qat"]));
        let mut terminator = Terminator::spawn(&mut command);
        for count in 1..=reloads {
            terminator.signal(Signal::HUP);
            wait_for_reloads(&terminator, "success", count);
        }
        assert!(setup.serves(&terminator, &setup.identity));
        assert!(terminator.metric("crypto_operations_total", &[("backend", "qat")]) > 0.0);
        terminator.terminate();
        qat_model_run::stat(&terminator.wait_for_log("opens="), "opens")
    };
    assert_eq!(opens_after(5), opens_after(0));
}

/// Every exchange made meanwhile must succeed.
fn while_connecting<T>(client: &Client, terminator: &Terminator, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, address) = (AtomicBool::new(false), terminator.address());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                client.connect(address).unwrap().echo("ping").unwrap();
                thread::sleep(Duration::from_millis(5));
            }
        });
        let _stop = Stop(&stopped);
        work()
    })
}

fn save(setup: &Setup, directory: &str, identity: &Identity) {
    setup.files.write(&format!("{directory}/tls.crt"), identity.chain_pem());
    setup.files.write(&format!("{directory}/tls.key"), identity.key_pem());
}
