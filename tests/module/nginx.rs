//! Debian 13's nginx, which starts no ASYNC job.

use std::fs;

use test_support::{
    Authority, KeyType, Process, ReservedPort, Signal, Upstream, eventually, tools_directory,
};

use crate::fixture::{LANES, Master, Setup, children, clients, crowd, wait_for_listener};

#[test]
fn it_serves_and_reloads_as_without_the_module() {
    let (setup, authority) = (Setup::with_module(LANES), Authority::root());
    let (upstream, port) = (Upstream::echo(), ReservedPort::new());
    let [rsa, ecdsa, caller] =
        [KeyType::Rsa2048, KeyType::P256, KeyType::P384].map(|key| authority.localhost(key));
    let stream = tools_directory().join("trixie/usr/lib/nginx/modules/ngx_stream_module.so");
    let ca = setup.files.write("ca.pem", authority.cert_pem());
    let configure = |identity: &test_support::Identity| {
        let text = format!(
            "load_module {};
            daemon off;
            worker_processes 2;
            pid nginx.pid;
            events {{}}
            stream {{ server {{
                listen {port} ssl;
                ssl_certificate {}; ssl_certificate_key {};
                ssl_client_certificate {ca}; ssl_verify_client on;
                proxy_pass {upstream};
            }} }}",
            stream.display(),
            identity.cert_path,
            identity.key_path
        );
        setup.files.write("nginx.conf", text)
    };
    let arguments = ["-e", "stderr", "-p", &setup.files.path(""), "-c", &configure(&rsa)];
    let mut nginx = Master(Process::spawn(setup.debian_13("usr/sbin/nginx").args(arguments)));
    wait_for_listener(port.address());
    let clients: Vec<_> = clients(&authority).into_iter().map(|client| client.identity(&caller)).collect();
    crowd(&clients, port.address(), 2);

    for worker in children(nginx.0.pid()) {
        assert!(fs::read_to_string(format!("/proc/{worker}/maps")).unwrap().contains("qatcrypto.so"));
        assert_eq!(fs::read_dir(format!("/proc/{worker}/task")).unwrap().count(), 1, "a thread was started");
    }
    configure(&ecdsa);
    nginx.0.signal(Signal::HUP);
    eventually("the new certificate", || clients[0].connect(port.address()).unwrap().served_by(&ecdsa));
    crowd(&clients, port.address(), 2);

    let stranger = Authority::root().localhost(KeyType::P384);
    let refused = test_support::Client::new(&authority).identity(&stranger).connect(port.address());
    assert!(refused.and_then(|mut connection| connection.echo("hello")).is_err());
    nginx.0.signal(Signal::QUIT);
    assert!(nginx.0.wait().success());
    assert!(!nginx.0.log().contains("[alert]") && !nginx.0.log().contains("qatcrypto"), "{}", nginx.0.log());
}
