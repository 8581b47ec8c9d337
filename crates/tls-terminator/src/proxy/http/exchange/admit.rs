//! Checks a request's head, and finds its route. Nothing later needs the listener, which a long request must not
//! keep alive.

use std::rc::Rc;

use http::{StatusCode, request};

use super::account::{Account, LogLine};
use super::hop::Hop;
use super::{nginx_headers, target};
use crate::proxy::http::context::{LocalRoute, Origin, Session};
use crate::proxy::http::filters::{Stop, redirect};
use crate::proxy::http::message::Failure;
use crate::route::{Route, Settings};
use crate::snapshot::Service;

pub(super) struct Admitted {
    pub(super) route: Rc<LocalRoute>,
    pub(super) origin: Origin,
    pub(super) hop: Hop,
    /// The listener may answer in the route's place. The route still edits that answer.
    pub(super) verdict: Result<(), Stop>,
}

/// Leaves `head` as filters must get it.
pub(super) fn admit(
    session: &Session,
    head: &mut request::Parts,
    has_body: bool,
    account: &mut Account,
) -> Result<Admitted, Stop> {
    let listener = session.listener.load();
    account.line = listener.access_log.then(|| LogLine::new(&listener.name, head));
    let router = match &listener.service {
        Service::Http(router) if session.is_still_welcome(&listener) => router,
        _ => {
            session.must_close.set(true);
            return Err(Failure::Misdirected.into());
        }
    };
    if head.headers.len() > session.limits.header_count as usize {
        return Err(Failure::TooManyHeaders.into());
    }

    let host = target::settle(head, &session.client)?;
    let name = target::host_name(&host)?;
    if listener.tls.as_ref().is_some_and(|tls| tls.client_policy(Some(&name)) != session.client_policy.get())
    {
        return Err(Failure::Misdirected.into());
    }
    if session.client.tls.as_ref().is_some_and(|tls| router.is_misdirected(tls.server_name.as_deref(), &name))
    {
        return Err(Failure::Misdirected.into());
    }
    let hop = Hop::of(head, has_body)?;
    let as_nginx = router.settings.nginx_headers.as_ref();
    as_nginx.inspect(|rule| nginx_headers::set_claims_aside(rule, &mut head.headers));
    let mut origin = session.peer.screen(&mut head.headers, &router.settings.trusted_proxies);
    let balancer_port = as_nginx.and_then(|_| nginx_headers::balancer_port(&listener, &session.client));
    // A balancer that ends TLS can say so only by the port.
    origin.is_https |= balancer_port == Some(443);
    if let Some(line) = &mut account.line {
        line.client_address = origin.address;
    }

    let route = router.route(&name, head).map_err(|_| Failure::BadPath)?;
    let verdict = match listener.tls {
        Some(_) => Ok(()),
        None => without_tls(&router.settings, route.map(AsRef::as_ref), &name, origin, head),
    };
    let Some(route) = route else { return verdict.and(Err(Failure::NoRoute.into())) };
    let route = session.worker.routes.get(route.draw());
    account.route = Some(Rc::clone(&route));
    account.line.take_if(|_| !route.route.is_logged);
    session.peer.describe(&mut head.headers, origin, host);
    if let Some(rule) = as_nginx {
        let usual_port = if origin.is_https { router.settings.https_port } else { 80 };
        nginx_headers::describe(rule, head, origin, balancer_port.unwrap_or(usual_port));
    }
    Ok(Admitted { route, origin, hop, verdict })
}

fn without_tls(
    settings: &Settings,
    route: Option<&Route>,
    host: &str,
    origin: Origin,
    head: &request::Parts,
) -> Result<(), Stop> {
    if !origin.is_https && (settings.redirect_to_https || route.is_some_and(|route| route.redirect_to_https))
    {
        return Err(redirect::to_https(host, settings.https_port, &head.uri, StatusCode::PERMANENT_REDIRECT));
    }
    if settings.needs_client_certificate.get(Some(host)) == Some(&true)
        && !route.is_some_and(|route| route.is_public)
    {
        return Err(Failure::NeedsCertificate.into());
    }
    Ok(())
}
