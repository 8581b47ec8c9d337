//! The settings that a route inherits from its listener, and may replace.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::section::Section;
use super::{Error, values};
use crate::route::{Access, Filter, Filters, Gzip, HeaderEdits, Hsts, Route, Stage};

const MAX_BODY: u64 = 1 << 60;

/// Lays the section's settings over those that `route` has from its listener.
pub(super) fn adjust(route: &mut Route, section: &mut Section, is_plain: bool) -> Result<(), Error> {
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
    let filters = &mut route.filters;
    let request = edit_headers(filters.take(Stage::RequestHeaders), section, "request")?;
    let response = edit_headers(filters.take(Stage::ResponseHeaders), section, "response")?;
    filters
        .extend(request.map(Filter::RequestHeaders).into_iter().chain(response.map(Filter::ResponseHeaders)));
    hsts(filters, section)?;
    gzip(filters, section)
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

fn edit_headers(
    inherited: Option<Filter>,
    section: &mut Section,
    side: &str,
) -> Result<Option<HeaderEdits>, Error> {
    let mut edits = match inherited {
        Some(Filter::RequestHeaders(edits) | Filter::ResponseHeaders(edits)) => edits,
        _ => HeaderEdits::default(),
    };
    let remove = section.list(&format!("{side}_headers_remove"), HeaderEdits::name)?;
    let set = section.list(&format!("{side}_headers_set"), header)?;
    let survives =
        |(name, _): &(HeaderName, _)| !remove.contains(name) && set.iter().all(|(other, _)| other != name);
    edits.set.retain(survives);
    edits.add.retain(survives);
    edits.remove.extend(remove);
    edits.set.extend(set);
    edits.add.extend(section.list(&format!("{side}_headers_add"), header)?);
    Ok((!edits.is_empty()).then_some(edits))
}

/// The value may be a credential, so no error repeats it.
fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let (name, value) = text.split_once(':').ok_or("write each header as \"Name: value\"")?;
    let name = HeaderEdits::name(name.trim())?;
    let value = value.trim().parse().map_err(|_| format!("the value of {name} has a control character"))?;
    Ok((name, value))
}

fn hsts(filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
    let max_age = |text: &str| {
        if text == "off" || text == "false" { Ok(None) } else { values::max_age(text).map(Some) }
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
