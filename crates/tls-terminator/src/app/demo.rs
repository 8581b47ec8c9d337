//! `demo`: a terminator that needs no files and no upstream.

use std::convert::Infallible;
use std::error::Error;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use openssl::x509::X509;

use super::{Outcome, lifecycle};
use crate::address::Address;
use crate::listener::Binder;
use crate::log;
use crate::names::NameMap;
use crate::process::Process;
use crate::snapshot::{Listener, Service, Snapshot};
use crate::tls::{Acceptor, AcceptorSpec, Identity, self_signed};
use crate::upstream::{Upstream, UpstreamSpec};

const USUAL_PORT: u16 = 8443;
const NAME: &str = "demo";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The loopback port to serve on [default: 8443, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub(super) fn run(args: Args, binder: Binder) -> Outcome {
    let process = Process::default();
    log::init(process.log_format, process.log_level);
    let (certificate, key) = self_signed(30)?;
    let file = CertificateFile::create(&certificate)?;
    let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    upstream.set_nonblocking(true)?;
    let address = free_address(args.port)?;
    let snapshot =
        snapshot(address, upstream.local_addr()?, Identity::new(NAME.into(), certificate, Vec::new(), key)?)?;
    let curl = format!("curl --cacert {} https://localhost:{}/", file.0.display(), address.port());
    lifecycle::run(&process, binder, Some(snapshot), move |_| async move {
        log::flush();
        println!("\nServing until Ctrl-C. In another terminal:\n\n{curl}\n");
        greet(upstream).await.map_err(|error| format!("the built-in upstream failed: {error}"))
    })
}

pub(super) fn free_address(port: Option<u16>) -> io::Result<SocketAddr> {
    let free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr();
    match port {
        None => free(USUAL_PORT).or_else(|_| free(0)),
        Some(0) => free(0),
        Some(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
    }
}

pub(super) fn snapshot(
    address: SocketAddr,
    upstream: SocketAddr,
    identity: Identity,
) -> Result<Snapshot, Box<dyn Error>> {
    let certificates = vec![Arc::new(identity)];
    let upstream = Upstream::new(UpstreamSpec::new(NAME.into(), vec![Address::Ip(upstream)]));
    let by_name = Identity::by_name(&certificates, false);
    let tls = Acceptor::new(AcceptorSpec {
        listener: NAME.into(),
        certificates: by_name,
        ..AcceptorSpec::default()
    })?;
    let service = Service::Tcp(NameMap::new(Some(Arc::clone(&upstream))));
    let listener = Listener::new(NAME.into(), Address::Ip(address), Some(tls), service);
    Ok(Snapshot {
        listeners: vec![listener.into()],
        upstreams: vec![upstream],
        certificates,
        ..Snapshot::default()
    })
}

pub(super) async fn greet(listener: TcpListener) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let hello =
        |_| async { Ok::<_, Infallible>(http::Response::new("Hello through tls-terminator.\n".to_owned())) };
    loop {
        let socket = TokioIo::new(listener.accept().await?.0);
        let mut builder = hyper::server::conn::http1::Builder::new();
        tokio::spawn(builder.half_close(true).serve_connection(socket, service_fn(hello)));
    }
}

/// The certificate, for clients to trust. The key never reaches the disk.
struct CertificateFile(PathBuf);

impl CertificateFile {
    fn create(certificate: &X509) -> Result<Self, Box<dyn Error>> {
        let path = std::env::temp_dir().join(format!("tls-terminator-demo-{:08x}.pem", fastrand::u32(..)));
        let pem = certificate.to_pem()?;
        let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(&pem));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for CertificateFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
