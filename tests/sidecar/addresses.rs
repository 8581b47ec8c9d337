//! Lists of client addresses, and limits for each address.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use test_support::{
    Authority, Client, Connection, KeyType, Scratch, Signal, Terminator, Upstream, connect_from, eventually,
};

use crate::common::{connect, serve_file};

struct Site {
    ca: Authority,
    upstream: Upstream,
    server: Terminator,
}

impl Site {
    fn new(flags: &str) -> Self {
        let (ca, upstream, flags) = (Authority::root(), Upstream::echo(), Vec::from_iter(flags.split(' ')));
        Self { server: Terminator::serve(&ca.localhost(KeyType::P256), &upstream, &flags), ca, upstream }
    }

    /// From 127.0.0.`host`.
    fn visit(&self, host: u8) -> io::Result<Connection> {
        self.talk(socket_from(host, self.server.address()))
    }

    fn visit_through_proxy(&self, client: &str) -> io::Result<Connection> {
        let mut socket = connect(self.server.address());
        socket.write_all(format!("PROXY TCP4 {client} 192.0.2.200 1000 443\r\n").as_bytes())?;
        self.talk(socket)
    }

    fn talk(&self, socket: TcpStream) -> io::Result<Connection> {
        let mut connection = Client::new(&self.ca).start(socket)?.finish_handshake()?;
        connection.echo("ping").map(|()| connection)
    }

    fn wait_for_refusals(&self, reason: &str, count: usize) {
        self.server.wait_for_metric("refused_connections_total", &[("reason", reason)], count as f64);
    }
}

fn socket_from(host: u8, to: SocketAddr) -> TcpStream {
    connect_from([127, 0, 0, host], to)
}

#[test]
fn a_client_off_the_list_is_closed_before_it_has_said_anything() {
    let site = Site::new("--allow-from 127.0.0.0/29 --deny-from 127.0.0.3 --handshake-timeout 10m");
    for host in [3, 9] {
        assert_eq!(socket_from(host, site.server.address()).read(&mut [0]).unwrap(), 0);
        site.visit(host).unwrap_err();
    }
    site.wait_for_refusals("address_denied", 4);
    assert!(site.server.wait_for_log("connection refused").contains("127.0.0.3"));
    assert_eq!((site.server.metric("crypto_operations_total", &[]), site.upstream.accepted()), (0.0, 0));
    site.visit(2).unwrap();
}

#[test]
fn behind_a_proxy_it_is_the_client_that_is_judged_and_counted() {
    let site =
        Site::new("--accept-proxy 127.0.0.1 --allow-from 192.0.2.0/24 --max-connections-per-address 1");
    let _open = ["192.0.2.1", "192.0.2.2"].map(|client| site.visit_through_proxy(client).unwrap());
    site.visit_through_proxy("192.0.2.1").unwrap_err();
    site.visit_through_proxy("198.51.100.1").unwrap_err();
    site.wait_for_refusals("address_connection_limit", 1);
    site.wait_for_refusals("address_denied", 1);
}

#[test]
fn the_lists_hold_for_passthrough_names_too() {
    let (upstream, files) = (Upstream::echo(), Scratch::new());
    let listener =
        format!("[[listener]]\nlisten = '127.0.0.1:0'\npassthrough = true\nupstream = '{upstream}'");
    let server = serve_file(&files, &format!("{listener}\ndeny_from = '127.0.0.2'"));
    let is_echoed = |host| {
        let mut socket = socket_from(host, server.address());
        socket
            .write_all(&Client::new(&Authority::root()).hello())
            .and_then(|()| socket.read_exact(&mut [0]))
            .is_ok()
    };
    assert_eq!([1, 2].map(is_echoed), [true, false]);
}

#[test]
fn one_address_cannot_take_every_connection_not_even_across_a_reload() {
    let site =
        Site::new("--max-connections 20 --max-connections-per-address 3 --per-address-exempt 127.0.0.4");
    let mut open = Vec::from_iter((0..3).map(|_| site.visit(2).unwrap()));
    site.server.signal(Signal::HUP);
    site.server.wait_for_log("reloaded");
    assert!((0..40).all(|_| site.visit(2).is_err()));
    site.wait_for_refusals("address_connection_limit", 40);
    let _others = [3, 4, 4, 4, 4, 4].map(|host| site.visit(host).unwrap());
    open.pop();
    eventually("the place to be free", || site.visit(2).is_ok());
}

#[test]
fn an_address_gets_its_burst_of_handshakes_and_no_more() {
    let site = Site::new("--handshake-rate-per-address 1/h --handshake-burst-per-address 4");
    assert_eq!((0..30).filter(|_| site.visit(2).is_ok()).count(), 4);
    site.wait_for_refusals("address_handshake_rate", 26);
    site.visit(3).unwrap();
    assert_eq!(site.server.metric("handshakes_total", &[]), 5.0);
}
