//! The Gateway API's spelling of our filters and timeouts. An error is a value that cannot be served.

use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::{HeaderValue, StatusCode};

use crate::kubernetes::gateway::objects::route::{self as spec, Destination, Header, NewPath, Rule};
use crate::route::{
    Action, Backend, Cors, CorsDialect, Filter, HeaderEdits, Mirror, Page, PrefixRewrite, Remote, Retry,
    Rewrite, Route, Template, Value, path,
};

/// Stands in for a timeout that is turned off.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
const MOST_RETRIES: i64 = 10;

/// Where a request came in, which a redirect keeps unless it says otherwise.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entrance {
    pub(super) port: u16,
    pub(super) is_tls: bool,
}

pub(super) fn header_edits(spec: &spec::HeaderEdits) -> Result<HeaderEdits, String> {
    let header = |Header { name, value }: &Header| {
        let fixed =
            HeaderValue::try_from(value).map_err(|_| format!("{name} cannot have the value {value:?}"))?;
        Ok::<_, String>((HeaderEdits::name(name)?, Value::Fixed(fixed)))
    };
    let edits = HeaderEdits {
        remove: spec.remove.iter().map(|name| HeaderEdits::name(name)).collect::<Result<_, _>>()?,
        set: spec.set.iter().map(header).collect::<Result<_, _>>()?,
        add: spec.add.iter().map(header).collect::<Result<_, _>>()?,
    };
    if edits.remove.contains(&HOST) || edits.add.iter().any(|(name, _)| name == HOST) {
        return Err("a request has exactly one Host, so it can only be set".into());
    }
    Ok(edits)
}

pub(super) fn rewrite(spec: &Destination, rule: &Rule) -> Result<Vec<Filter>, String> {
    let mut filters = Vec::from_iter(spec.path.as_ref().map(|path| new_path(path, rule)).transpose()?);
    if let Some(host) = &spec.hostname {
        let set = vec![Header { name: HOST.to_string(), value: host.clone() }];
        filters.push(Filter::RequestHeaders(header_edits(&spec::HeaderEdits { set, ..Default::default() })?));
    }
    Ok(filters)
}

fn new_path(spec: &NewPath, rule: &Rule) -> Result<Filter, String> {
    let literal = |text: &str| {
        let escaped = String::from_utf8_lossy(&path::escaped(&path::decode(text, |_| true))).into_owned();
        let text = if text.bytes().all(|byte| byte.is_ascii_graphic()) { text } else { &escaped };
        format!("/{}", text.trim_start_matches('/'))
            .replace('$', "%24")
            .replace('?', "%3F")
            .replace('#', "%23")
    };
    match (&*spec.r#type, &*rule.matches) {
        ("ReplaceFullPath", _) => Rewrite::new(None, &literal(&spec.replace_full_path)).map(Filter::Rewrite),
        ("ReplacePrefixMatch", [spec::Match { path: Some(matched), .. }])
            if &*matched.r#type == "PathPrefix" =>
        {
            Ok(Filter::PrefixRewrite(PrefixRewrite {
                prefix: path::decode(matched.value.trim_end_matches('/'), |_| true).into(),
                replacement: literal(&spec.replace_prefix_match).trim_end_matches('/').to_owned(),
            }))
        }
        (other, _) => Err(format!("this rule's path cannot be changed by {other}")),
    }
}

pub(super) fn redirect(
    spec: &Destination,
    rule: &Rule,
    entrance: Entrance,
    route: &mut Route,
) -> Result<(), String> {
    let (scheme, usual_port, port) = match spec.scheme.as_deref() {
        None => ("${scheme}", if entrance.is_tls { 443 } else { 80 }, entrance.port),
        Some("http") => ("http", 80, 80),
        Some("https") => ("https", 443, 443),
        Some(other) => return Err(format!("{other:?} is not a scheme")),
    };
    let port = Some(spec.port.unwrap_or(port)).filter(|port| *port != usual_port);
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let host = spec.hostname.as_deref().unwrap_or("${host}");
    let target = if spec.path.is_some() { "$rewritten_uri" } else { "$request_uri" };
    let status =
        StatusCode::from_u16(spec.status_code.unwrap_or(302)).ok().filter(StatusCode::is_redirection);
    let (url, _) = Template::parse(&format!("{scheme}://{host}{port}{target}"), None);
    route.filters.extend(spec.path.as_ref().map(|path| new_path(path, rule)).transpose()?);
    route.action =
        Action::Answer(status.ok_or("statusCode is not a redirect's")?, Page::Redirect(url).into());
    Ok(())
}

pub(super) fn mirror(spec: &spec::Mirror, backend: Backend) -> Filter {
    let fraction = spec.fraction.as_ref().map(|it| it.numerator / it.denominator.unwrap_or(100.0));
    let share = fraction.or(spec.percent.map(|percent| percent / 100.0)).unwrap_or(1.0);
    // A copy keeps the request's own Host.
    let remote =
        Remote { backend, host: HeaderValue::from_static(""), target: None, edits: Default::default() };
    Filter::Mirror(Arc::new(Mirror { remote, share }))
}

pub(super) fn cors(spec: &spec::Cors) -> Filter {
    // A browser leaves out the scheme's usual port.
    let origin = |origin: &String| {
        let usual_port = if origin.starts_with("https:") { ":443" } else { ":80" };
        origin.strip_suffix(usual_port).unwrap_or(origin).to_ascii_lowercase()
    };
    let list = |names: &[String]| (!names.iter().any(|name| name == "*")).then(|| names.join(", "));
    Filter::Cors(Arc::new(Cors {
        origins: spec.allow_origins.iter().map(origin).collect(),
        methods: list(&spec.allow_methods),
        headers: list(&spec.allow_headers),
        exposed: list(&spec.expose_headers)
            .or((!spec.allow_credentials).then(|| "*".into()))
            .filter(|it| !it.is_empty()),
        credentials: spec.allow_credentials,
        max_age: Duration::from_secs(spec.max_age.unwrap_or(5)),
        dialect: CorsDialect::Gateway,
    }))
}

pub(super) fn set_timeouts(rule: &Rule, route: &mut Route) -> Result<(), String> {
    let duration = |text: &Option<Box<str>>| {
        let parse = |text| crate::duration::parse(text).map_err(|_| format!("{text:?} is not a duration"));
        text.as_deref().map(parse).transpose()
    };
    let limit = |text| {
        Ok::<_, String>(duration(text)?.map(|time| if time.is_zero() { NEVER } else { time.min(NEVER) }))
    };
    let (request, attempt) = (limit(&rule.timeouts.request)?, limit(&rule.timeouts.backend_request)?);
    route.read_timeout = attempt.or(request).unwrap_or(route.read_timeout);
    // Without retries, the one attempt is the whole request.
    let whole = request.into_iter().chain(attempt.filter(|_| rule.retry.is_none())).min();
    route.request_timeout = whole.filter(|time| *time < NEVER);
    if let Some(retry) = &rule.retry {
        let status = |code: &i64| StatusCode::from_u16((*code).try_into().ok()?).ok();
        route.retry = Some(Retry {
            statuses: retry.codes.iter().filter_map(status).collect(),
            on_timeout: true,
            on_error: true,
            times: retry.attempts.unwrap_or(1).clamp(0, MOST_RETRIES) as u32,
            backoff: duration(&retry.backoff)?.unwrap_or_default(),
            ..Retry::default()
        });
    }
    Ok(())
}
