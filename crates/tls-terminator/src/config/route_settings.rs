//! The settings that a route inherits from its listener, and may replace.

use std::sync::Arc;

use http::HeaderName;

use super::loader::Loader;
use super::section::Section;
use super::{Error, cors, values};
use crate::route::{
    Access, Filter, Filters, Gzip, HeaderEdits, Hsts, PathRegex, RequestId, Retry, Route, Stage,
};

const MAX_BODY: u64 = 1 << 60;
/// Each is more load on an upstream that is already failing.
const MAX_RETRIES: u32 = 10;

/// The listener or route whose settings are being read.
pub(super) struct Scope<'a> {
    pub(super) is_plain: bool,
    /// Its groups are `$1` to `$9`.
    pub(super) pattern: Option<&'a PathRegex>,
    /// The same after a reload, wherever in the file it then stands.
    pub(super) identity: &'a str,
}

impl Loader<'_> {
    /// Lays the section's settings over those that `route` has from its listener.
    pub(super) fn adjust(
        &mut self,
        route: &mut Route,
        section: &mut Section,
        scope: &Scope<'_>,
    ) -> Result<(), Error> {
        basics(route, section, scope.is_plain)?;
        retry(&mut route.retry, section)?;
        let (filters, pattern) = (&mut route.filters, scope.pattern);
        let request = self.edit_headers(filters.take(Stage::RequestHeaders), section, "request", pattern)?;
        let response =
            self.edit_headers(filters.take(Stage::ResponseHeaders), section, "response", pattern)?;
        filters.extend(
            request.map(Filter::RequestHeaders).into_iter().chain(response.map(Filter::ResponseHeaders)),
        );
        hsts(filters, section)?;
        gzip(filters, section)?;
        request_id(filters, section)?;
        cors::read(filters, section)?;
        self.limits(filters, section, pattern, scope.identity)?;
        self.auth(filters, section, pattern)?;
        self.mirrors(filters, section, pattern)?;
        self.maintenance(filters, section)?;
        self.error_pages(filters, section, pattern)
    }

    fn edit_headers(
        &mut self,
        inherited: Option<Filter>,
        section: &mut Section,
        side: &str,
        pattern: Option<&PathRegex>,
    ) -> Result<Option<HeaderEdits>, Error> {
        let mut edits = match inherited {
            Some(Filter::RequestHeaders(edits) | Filter::ResponseHeaders(edits)) => edits,
            _ => HeaderEdits::default(),
        };
        let remove = section.list(&format!("{side}_headers_remove"), HeaderEdits::name)?;
        let set = self.headers(section.take(&format!("{side}_headers_set")), pattern)?;
        let survives = |(name, _): &(HeaderName, _)| {
            !remove.contains(name) && set.iter().all(|(other, _)| other != name)
        };
        edits.set.retain(survives);
        edits.add.retain(survives);
        edits.remove.extend(remove);
        edits.set.extend(set);
        edits.add.extend(self.headers(section.take(&format!("{side}_headers_add")), pattern)?);
        Ok((!edits.is_empty()).then_some(edits))
    }
}

fn basics(route: &mut Route, section: &mut Section, is_plain: bool) -> Result<(), Error> {
    if !is_plain {
        section.refuse(&["redirect_to_https", "https_port"], "it is for a plain listener")?;
    }
    section.set("redirect_to_https", &mut route.redirect_to_https, values::switch)?;
    access(&mut route.filters, section)?;
    if let Some(limit) = section.get("max_body_size", values::size(0..=MAX_BODY))? {
        route.filters.take(Stage::BodyLimit);
        // As in nginx, 0 lifts the limit.
        route.filters.extend((limit > 0).then_some(Filter::BodyLimit(limit)));
    }
    section.set("read_timeout", &mut route.read_timeout, values::timeout)?;
    section.set("send_timeout", &mut route.send_timeout, values::timeout)?;
    section.set("request_timeout", &mut route.request_timeout, |text| {
        if values::is_off(text) { Ok(None) } else { values::timeout(text).map(Some) }
    })
}

fn access(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    let mut access = match filters.take(Stage::Access) {
        Some(Filter::Access(inherited)) => inherited,
        _ => Access::default(),
    };
    if let Some(field) = section.take("allow_from") {
        access.allow = Some(field.each(values::network)?);
    }
    access.deny.extend(section.list("deny_from", values::network)?);
    filters.extend(access.into_filter());
    Ok(())
}

fn retry(inherited: &mut Option<Retry>, section: &mut Section) -> Result<(), Error> {
    if let Some(field) = section.take("retry_on") {
        let mut retry = Retry { times: 2, ..Retry::default() };
        for cause in field.values.iter().filter(|cause| !values::is_off(cause)) {
            match (cause.as_str(), values::status(400..=599)(cause.trim_start_matches("http_"))) {
                ("timeout", _) => retry.on_timeout = true,
                ("error", _) => retry.on_error = true,
                (_, Ok(status)) => retry.statuses.push(status),
                _ => {
                    return Err(
                        field.error(format_args!("{cause:?} is not error, timeout or a status from 400"))
                    );
                }
            }
        }
        *inherited = (retry.on_timeout || retry.on_error || !retry.statuses.is_empty()).then_some(retry);
    }
    let Some(retry) = inherited else {
        return section.refuse_without(&["retries", "retry_backoff", "retry_any_method"], "retry_on");
    };
    section.set("retries", &mut retry.times, values::number(0..=MAX_RETRIES))?;
    section.set("retry_backoff", &mut retry.backoff, values::delay)?;
    section.set("retry_any_method", &mut retry.any_method, values::switch)
}

fn request_id(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    let inherited = filters.take(Stage::RequestId);
    if !section.get("request_id", values::switch)?.unwrap_or(inherited.is_some()) {
        return section.refuse_without(&["request_id_header", "request_id_keep"], "request_id");
    }
    let mut rule = match inherited {
        Some(Filter::RequestId(rule)) => rule,
        _ => RequestId { header: HeaderName::from_static("x-request-id"), keeps: true, echoes: true },
    };
    section.set("request_id_header", &mut rule.header, HeaderEdits::name)?;
    section.set("request_id_keep", &mut rule.keeps, values::switch)?;
    filters.extend([Filter::RequestId(rule)]);
    Ok(())
}

fn hsts(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    let max_age = |text: &str| {
        if values::is_off(text) { Ok(None) } else { values::max_age(text).map(Some) }
    };
    match section.get("hsts", max_age)? {
        Some(Some(max_age)) => {
            let (include_subdomains, preload) =
                (section.switch("hsts_subdomains")?, section.switch("hsts_preload")?);
            filters.take(Stage::Hsts);
            filters.extend([Filter::Hsts(Hsts { max_age, include_subdomains, preload }.header())]);
        }
        Some(None) => drop(filters.take(Stage::Hsts)),
        None => {}
    }
    section.refuse(
        &["hsts_subdomains", "hsts_preload"],
        format_args!("it needs {} beside it", section.spell("hsts")),
    )
}

fn gzip(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    let inherited = filters.take(Stage::Gzip);
    if !section.get("gzip", values::switch)?.unwrap_or(inherited.is_some()) {
        return section
            .refuse(&["gzip_types", "gzip_min_size"], format_args!("it needs {}", section.spell("gzip")));
    }
    let mut gzip = match inherited {
        Some(Filter::Gzip(gzip)) => Arc::unwrap_or_clone(gzip),
        _ => Gzip::default(),
    };
    if let Some(field) = section.take("gzip_types") {
        gzip.content_types = field.each(|text| match text.contains('/') && !text.contains([';', ' ']) {
            true => Ok(text.to_ascii_lowercase()),
            false => Err(format!("{text:?} is not a media type, such as text/html or text/*")),
        })?;
    }
    section.set("gzip_min_size", &mut gzip.min_bytes, values::size(0..=MAX_BODY))?;
    filters.extend([Filter::Gzip(gzip.into())]);
    Ok(())
}
