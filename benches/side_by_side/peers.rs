//! The peers' configurations: one worker, tickets, no log, kept-alive upstream connections in HTTP mode,
//! and limits high enough never to bite. All else is at its default, as it is for the terminator.

use std::env;
use std::net::SocketAddr;
use std::process::Command;

use test_support::{Scratch, tool, tools_directory};

use crate::server::Site;

pub(crate) fn nginx(site: &Site, address: SocketAddr, files: &Scratch) -> Command {
    let Site { identity, upstream, .. } = site;
    let clients =
        site.client_ca.iter().map(|ca| format!("ssl_client_certificate {ca}; ssl_verify_client on;"));
    let clients: String = clients.collect();
    let tls = format!(
        "listen {address} ssl backlog=4096;
        {clients}
        ssl_certificate {};
        ssl_certificate_key {};
        ssl_protocols TLSv1.2 TLSv1.3;",
        identity.cert_path, identity.key_path
    );
    let service = if site.http {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        format!(
            "http {{
                access_log off;
                {temporary}
                keepalive_requests 1000000000;
                upstream origin {{ server {upstream}; keepalive 128; keepalive_requests 1000000000; }}
                server {{
                    {tls}
                    http2 on;
                    location / {{ proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ''; }}
                }}
            }}"
        )
    } else {
        format!("stream {{ server {{ {tls} proxy_pass {upstream}; }} }}")
    };
    let stream_module = tools_directory().join("trixie/usr/lib/nginx/modules/ngx_stream_module.so");
    let config = format!(
        "load_module {};
        daemon off;
        master_process off;
        pid nginx.pid;
        error_log stderr crit;
        events {{ worker_connections 19500; }}
        {service}",
        stream_module.display()
    );
    let mut command = Command::new(tool("nginx"));
    command.args(["-e", "stderr", "-p", &files.path(""), "-c", &files.write("nginx.conf", config)]);
    command
}

pub(crate) fn haproxy(site: &Site, address: SocketAddr, files: &Scratch) -> Command {
    let bundle = files.write("bundle.pem", site.identity.bundle_pem());
    let mode = if site.http { "mode http\n    http-reuse always" } else { "mode tcp" };
    let clients: String = site.client_ca.iter().map(|ca| format!("ca-file {ca} verify required")).collect();
    let gzip = if site.gzip { "compression algo gzip" } else { "" };
    let config = format!(
        "global
    nbthread 1
    maxconn 9500
defaults
    {mode}
    {gzip}
    timeout connect 10s
    timeout client 1h
    timeout server 1h
listen bench
    bind {address} ssl crt {bundle} {clients}
    server origin {}
",
        site.upstream
    );
    let mut command = Command::new(tool("haproxy"));
    command.args(["-db", "-f", &files.write("haproxy.cfg", config)]);
    command
}

/// This program again, as [`crate::relay`].
pub(crate) fn rustls(site: &Site, address: SocketAddr) -> Command {
    let mut command = Command::new(env::current_exe().expect("this program's path"));
    command.args([
        "--relay",
        &address.to_string(),
        &site.upstream.to_string(),
        &site.relay_buffer.to_string(),
    ]);
    command.args([&site.identity.cert_path, &site.identity.key_path]).args(&site.client_ca);
    command
}
