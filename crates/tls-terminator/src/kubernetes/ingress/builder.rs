//! Where one host's routes send requests: its Services, and the URLs that its annotations name.

use std::sync::Arc;

use http::HeaderValue;

use super::annotations::{Encryption, Url};
use super::defaults::Defaults;
use super::entries::{ANY_HOST, Entry, describe};
use super::materials::Materials;
use crate::kubernetes::Args;
use crate::kubernetes::backends::{Backends, Dialling, Services, named_address};
use crate::kubernetes::cluster::{self, Cluster, Key, Port};
use crate::kubernetes::report::{Reason, Report};
use crate::route::{Backend, HeaderEdits, Remote};
use crate::upstream::{Upstream, UpstreamSpec};

/// Builds one host, and notes all that it used.
pub(super) struct Builder<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) services: &'a Services<'a>,
    pub(super) args: &'a Args,
    pub(super) defaults: &'a Defaults,
    pub(super) backends: &'a mut Backends,
    pub(super) materials: &'a mut Materials,
    pub(super) host: &'a str,
    /// Some Ingress wants TLS for the host.
    pub(super) is_secure: bool,
    pub(super) report: Report,
    pub(super) upstreams: Vec<Arc<Upstream>>,
}

impl Builder<'_> {
    /// `None` is the Service's first port.
    pub(super) fn upstream(
        &mut self,
        service: &Key,
        port: Option<&Port>,
        how: Dialling,
    ) -> Result<Arc<Upstream>, String> {
        let port = self.services.port_meant(service, port);
        let upstream = self.backends.dialled(self.services, (service, &port), how, &mut self.report)?;
        self.upstreams.push(Arc::clone(&upstream));
        Ok(upstream)
    }

    /// One of `entry`'s, spoken to as `main` says. The two differ for a canary.
    pub(super) fn backend(
        &mut self,
        entry: &Entry<'_>,
        main: &Entry<'_>,
        backend: &cluster::Backend,
    ) -> Option<Backend> {
        let annotations = main.annotations();
        let named =
            backend.service.as_ref().ok_or_else(|| "resource backends are not implemented".to_owned());
        let found = named.and_then(|named| {
            let service = entry.key.sibling(&named.name);
            let connect_timeout = annotations.balancing.dialling.connect_timeout;
            let how = Dialling { connect_timeout, ..entry.annotations().balancing.dialling };
            let upstream = self.upstream(&service, Some(&named.port), how)?;
            let tls = match &annotations.trust {
                _ if annotations.encryption == Encryption::Never => None,
                None => Some(self.backends.tls(self.services, &service)),
                Some(trust) => Some(self.materials.tls(
                    self.cluster,
                    trust,
                    self.services.tls_name(&service),
                    &mut self.report,
                )?),
            };
            Ok(Backend { protocol: annotations.protocol, tls, ..Backend::new(upstream) })
        });
        found.map_err(|cause| self.report.add(entry.key, Reason::BadBackend, cause)).ok()
    }

    /// The Ingress's `default-backend`, if it has pods.
    pub(super) fn stand_in(&mut self, entry: &Entry<'_>) -> Option<Backend> {
        let found = self.upstream(entry.annotations().default_backend.as_ref()?, None, Dialling::default());
        let found = found.map_err(|cause| self.report.add(entry.key, Reason::BadBackend, cause));
        found.ok().filter(|upstream| !upstream.endpoints.is_empty()).map(Backend::new)
    }

    /// The controller's `--default-backend`, if it has pods.
    pub(super) fn default_backend(&mut self) -> Option<Backend> {
        let found = self.upstream(self.args.default_backend.as_ref()?, None, Dialling::default());
        let found = found.map_err(|cause| self.report.notice(format!("--default-backend: {cause}")));
        found.ok().filter(|upstream| !upstream.endpoints.is_empty()).map(Backend::new)
    }

    pub(super) fn remote(&mut self, url: &Url, edits: HeaderEdits) -> Result<Remote, String> {
        let name = match &url.host {
            Some(name) => name,
            None if self.host != ANY_HOST && !self.host.starts_with('*') => self.host,
            None => {
                return Err(format!(
                    "on host {}, $host would let a client choose whom we ask",
                    describe(self.host)
                ));
            }
        };
        let is_tls = url.is_tls.unwrap_or(self.is_secure);
        let (scheme, usual_port) = if is_tls { ("https", 443) } else { ("http", 80) };
        let address = named_address(name, url.port.unwrap_or(usual_port));
        let spelt = address.to_string();
        let host =
            if url.port.is_some() { &spelt } else { spelt.rsplit_once(':').map_or(name, |both| both.0) };
        let host = HeaderValue::from_str(host).map_err(|error| error.to_string())?;
        // With `$host`, it is an Ingress's author who names the address.
        let is_free = url.is_operators && url.host.is_some();
        // Under a name of its own, so that no Ingress shares its freedom or its connections.
        let whose = if is_free { "global " } else { "" };
        let spec = UpstreamSpec::new(format!("{whose}{scheme}://{spelt}"), vec![address]);
        let upstream =
            self.backends.share(UpstreamSpec { fence: (!is_free).then_some(self.backends.fence), ..spec });
        self.upstreams.push(Arc::clone(&upstream));
        let tls = is_tls.then(|| self.backends.unverified_tls(name.to_owned()));
        Ok(Remote {
            backend: Backend { tls, ..Backend::new(upstream) },
            host,
            target: url.target.clone(),
            edits,
        })
    }
}
