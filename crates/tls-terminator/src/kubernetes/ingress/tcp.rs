//! The ports that ingress-nginx's `tcp-services` ConfigMap opens.

use std::collections::HashSet;
use std::sync::Arc;

use super::defaults::everybody;
use crate::kubernetes::Args;
use crate::kubernetes::backends::{Backends, Dialling, Services};
use crate::kubernetes::cluster::{ConfigMap, Key, Port};
use crate::kubernetes::report::Report;
use crate::names::NameMap;
use crate::snapshot::{Listener, Service};
use crate::upstream::UpstreamSpec;

/// Each takes a descriptor for every accepting worker.
const MOST_PORTS: usize = 1000;

struct Target {
    service: Key,
    port: Port,
    expects_proxy: bool,
    sends_proxy: bool,
}

pub(super) fn listeners(
    map: &ConfigMap,
    args: &Args,
    services: &Services<'_>,
    backends: &mut Backends,
    report: &mut Report,
) -> Vec<Arc<Listener>> {
    let own = [args.listen.port(), args.listen_http.port(), backends.fence.admin_port];
    let (mut taken, mut listeners) = (own.into_iter().flatten().collect::<HashSet<_>>(), Vec::new());
    for (key, text) in &map.0 {
        let tell =
            |report: &mut Report, cause: &str| report.notice(format!("--tcp-services, port {key}: {cause}"));
        let read = match (key.parse().ok().filter(|port| *port != 0), target(text)) {
            _ if listeners.len() == MOST_PORTS => Err("there are over 1000 ports"),
            (None, _) => Err("it is not a port"),
            (_, None) => Err("write NAMESPACE/SERVICE:PORT, and perhaps :PROXY:PROXY"),
            (Some(port), _) if !taken.insert(port) => Err("the controller has that port already"),
            (Some(port), Some(target)) => Ok((port, target)),
        };
        let Ok((port, target)) = read.inspect_err(|cause| tell(report, cause)) else { continue };
        let (name, wanted) =
            (format!("tcp-{port}"), services.port_meant(&target.service, Some(&target.port)));
        let how = Dialling { sends_proxy: target.sends_proxy, ..Dialling::default() };
        let upstream =
            backends.dialled(services, (&target.service, &wanted), how, report).unwrap_or_else(|cause| {
                tell(report, &cause);
                backends.share(UpstreamSpec::new(name.clone(), Vec::new()))
            });
        let service = Service::Tcp(NameMap::new(Some(upstream)));
        let mut listener = Listener::new(name, args.listen.with_port(port), None, service);
        if target.expects_proxy {
            listener.accept_proxy =
                if args.accept_proxy.is_empty() { everybody() } else { args.accept_proxy.clone() };
        }
        listeners.push(Arc::new(Listener { access_log: args.access_log, is_optional: true, ..listener }));
    }
    listeners
}

fn target(text: &str) -> Option<Target> {
    let mut parts = text.trim().split(':');
    let (service, port) = (parts.next()?.parse().ok()?, parts.next().filter(|port| !port.is_empty())?);
    let port = port
        .parse()
        .map_or_else(|_| Port { name: Some(port.into()), number: 0 }, |number| Port { name: None, number });
    let [expects_proxy, sends_proxy] =
        [(); 2].map(|()| parts.next().is_some_and(|part| part.eq_ignore_ascii_case("PROXY")));
    parts.next().is_none().then_some(Target { service, port, expects_proxy, sends_proxy })
}
