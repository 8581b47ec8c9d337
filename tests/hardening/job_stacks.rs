//! What the paused jobs of a burst leave behind.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use test_support::{Authority, Client, KeyType, Terminator, Upstream, eventually};

use crate::capped::raise_descriptor_limit;

const ABANDONED: usize = 2000;
const KEPT_KIB: u64 = 2 * 64;

#[test]
fn the_stacks_of_abandoned_handshakes_are_given_back() {
    raise_descriptor_limit();
    let (authority, upstream) = (Authority::root(), Upstream::echo());
    let identity = authority.localhost(KeyType::Rsa2048);
    // A device that holds every signature, so that each worker pauses as many jobs as it may.
    let mut command = qat_model_run::command(Terminator::binary(), "vfs=1,latency_us=2000000");
    let flags = ["--backend", "qat", "--offload", "rsa_sign", "--offload-deadline", "1m", "--workers", "2"];
    let server = Terminator::spawn(command.args(Terminator::flags(&identity, &upstream, &flags)));
    let client = Client::new(&authority);
    let hello = client.hello();
    let begin = |_| TcpStream::connect(server.address()).and_then(|mut it| it.write_all(&hello).map(|()| it));
    let clients: Vec<_> = (0..ABANDONED).map(begin).map(Result::unwrap).collect();
    // The top page of each stack stays, and a worker keeps one whole.
    let excess_kib =
        || job_stacks(server.pid()).iter().map(|resident| resident.saturating_sub(4)).sum::<u64>();
    eventually("many jobs", || excess_kib() > 4 * KEPT_KIB);
    drop(clients);
    server.wait_for_metric("open_connections", &[], 0.0);

    eventually("the memory", || excess_kib() <= KEPT_KIB);
    client.connect(server.address()).unwrap().echo("ping").unwrap();
}

/// The resident KiB of each writable mapping of 256 KiB that has a guard of 64 KiB below it.
fn job_stacks(pid: u32) -> Vec<u64> {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let field = |name| {
        let values = maps.lines().filter_map(move |line| line.strip_prefix(name)?.strip_suffix("kB"));
        values.map(|value| value.trim().parse::<u64>().unwrap())
    };
    let mappings: Vec<_> = field("Size:").zip(field("Rss:")).collect();
    mappings.windows(2).filter(|pair| pair[0] == (64, 0) && pair[1].0 == 256).map(|pair| pair[1].1).collect()
}
