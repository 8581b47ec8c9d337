//! `check`: does what a start would, short of listening, and warns of what would go wrong later.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};

use qat_crypto::Engine;
use tracing::Level;

use super::Outcome;
use super::begin::begin;
use crate::address::Address;
use crate::{config, log};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Fail if there is any warning
    #[arg(long)]
    strict: bool,
    /// Print the effective configuration, as a file
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    config: config::Args,
}

pub(super) fn run(args: Args) -> Outcome {
    let (mut source, mut process) = config::Source::open(args.config)?;
    process.log_level = process.log_level.max(Level::WARN);
    begin(&process)?;
    let snapshot = source.load_first()?;
    // What a backend says as it starts is no news here, unless it is a warning or the user asked for detail.
    log::set_level(if process.log_level == Level::INFO { Level::WARN } else { process.log_level });
    qat_crypto::log_library_output();
    let engine = Engine::start(process.crypto.clone());
    engine.map_err(|error| format!("the server would not start: {error}"))?.shutdown();
    snapshot.warn_about_dates();
    let listeners = snapshot.listeners.iter().map(|listener| (&*listener.name, &listener.address));
    for (listener, address) in listeners.chain(process.admin.iter().map(|address| ("admin", address))) {
        if let Some(why) = why_unbindable(address) {
            tracing::warn!(listener, %address, "this host could not listen there: {why}");
        }
    }
    log::flush();
    if args.strict && log::warnings() > 0 {
        return Err(format!("--strict: {} warning(s)", log::warnings()).into());
    }
    if args.print {
        print!("{}\n# ", source.print()?);
    }
    let (listeners, certificates) = (snapshot.listeners.len(), snapshot.certificates.len());
    println!(
        "ok: {listeners} listener(s), {certificates} certificate(s), {} upstream(s)",
        snapshot.upstreams.len()
    );
    Ok(())
}

/// A port that is taken or privileged says nothing: the running server may have it, and as another user.
fn why_unbindable(address: &Address) -> Option<&'static str> {
    match address {
        Address::Ip(address) => {
            let mut any_port: SocketAddr = *address;
            any_port.set_port(0);
            let is_foreign =
                UdpSocket::bind(any_port).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable);
            is_foreign.then_some("no interface has that address")
        }
        Address::Unix(path) => (!path.with_file_name(".").is_dir()).then_some("its directory does not exist"),
        Address::Port(_) | Address::Host { .. } => None,
    }
}
