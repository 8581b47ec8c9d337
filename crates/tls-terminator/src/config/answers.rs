//! What a route says by itself: answers, error pages and the maintenance page.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use http::StatusCode;

use super::files::{File, SMALL_FILE, Unreadable};
use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, values};
use crate::route::{
    Action, ErrorPage, Filter, Filters, Maintenance, Page, PageSource, PageStatus, PathRegex, Stage,
};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

impl Loader<'_> {
    pub(super) fn answer(
        &mut self,
        table: &mut Section,
        pattern: Option<&PathRegex>,
    ) -> Result<Option<Action>, Error> {
        let Some(page) = self.page(table, pattern)? else {
            return Ok(table.get("status", values::status(200..=599))?.map(Action::Respond));
        };
        Ok(Some(Action::Answer(status_for(&page, table)?.unwrap_or(StatusCode::OK), page)))
    }

    fn page(&mut self, table: &mut Section, pattern: Option<&PathRegex>) -> Result<Option<Arc<Page>>, Error> {
        let page = if let Some(field) = table.take("redirect") {
            Some(Page::Redirect(self.url(&field, field.values[0].trim(), pattern)?))
        } else if let Some(field) = table.take("body") {
            let media_type =
                table.get("content_type", values::printable)?.unwrap_or_else(|| PLAIN_TEXT.into());
            Some(Page::text(media_type, self.template(&field, &field.values[0], pattern)))
        } else if let Some(field) = table.take("body_file") {
            let file = self.cache.disk.open_all(&field, SMALL_FILE)?.remove(0);
            Some(file_page(file, &field, table.get("content_type", values::printable)?)?)
        } else {
            None
        };
        table.refuse(&["body", "body_file"], "give one of redirect, body and body_file")?;
        table.refuse_without(&["content_type"], "body or body_file")?;
        Ok(page.map(Arc::new))
    }

    /// A route's pages come before its listener's, and an empty list drops those.
    pub(super) fn error_pages(
        &mut self,
        filters: &mut Filters,
        section: &mut Section,
        pattern: Option<&PathRegex>,
    ) -> Result<(), Error> {
        let Some(field) = section.take("error_page") else { return Ok(()) };
        let own = field.tables.into_iter().map(|table| self.error_page(table, pattern).map(Arc::new));
        let mut pages = own.collect::<Result<Vec<_>, _>>()?;
        let inherited = filters.take(Stage::ErrorPages);
        if !pages.is_empty() {
            pages.extend(if let Some(Filter::ErrorPages(pages)) = inherited { pages } else { Vec::new() });
            filters.extend([Filter::ErrorPages(pages)]);
        }
        Ok(())
    }

    fn error_page(&mut self, mut table: Section, pattern: Option<&PathRegex>) -> Result<ErrorPage, Error> {
        let (replaces, intercepts) = (table.require("on")?.each(statuses)?, table.switch("intercept")?);
        let (source, status) = if let Some(page) = self.page(&mut table, pattern)? {
            let status = status_for(&page, &mut table)?.map(PageStatus::Fixed);
            (PageSource::Own(page), status)
        } else {
            let field = table.take("url").ok_or_else(|| table.missing("body, body_file, redirect or url"))?;
            let status = |text: &str| match text {
                "fetched" => Ok(PageStatus::Fetched),
                _ => values::status(200..=599)(text).map(PageStatus::Fixed),
            };
            (
                PageSource::Remote(self.remote(&field, &field.values[0], pattern)?),
                table.get("status", status)?,
            )
        };
        table.finish()?;
        Ok(ErrorPage { replaces, intercepts, source, status: status.unwrap_or(PageStatus::Kept) })
    }

    /// In force while its file exists.
    pub(super) fn maintenance(&mut self, filters: &mut Filters, section: &mut Section) -> Result<(), Error> {
        let Some(field) = section.take("maintenance_page") else {
            return section.refuse_without(&["maintenance_exempt"], "maintenance_page");
        };
        filters.clear(Stage::Maintenance);
        if values::is_off(&field.values[0]) {
            return Ok(());
        }
        let (path, exempt) = (field.paths().remove(0), section.list("maintenance_exempt", values::network)?);
        match self.cache.disk.open(&path, SMALL_FILE) {
            Ok(file) => {
                let page = file_page(file, &field, None)?.into();
                filters.extend([Filter::Maintenance(Maintenance { page, exempt }.into())]);
                Ok(())
            }
            Err(Unreadable::Missing) => Ok(()),
            Err(cause) => Err(cause.blame(&field, &path)),
        }
    }
}

fn status_for(page: &Page, table: &mut Section) -> Result<Option<StatusCode>, Error> {
    let is_redirect = matches!(page, Page::Redirect(_));
    let status = table.get("status", |text| {
        let status = values::status(200..=599)(text)?;
        match (is_redirect, status.as_u16()) {
            (true, 301..=303 | 307 | 308) => Ok(status),
            (true, _) => Err("a redirect's status is 301, 302, 303, 307 or 308".to_owned()),
            (false, 204 | 205 | 304) => Err("a response with this status has no body".to_owned()),
            (false, _) => Ok(status),
        }
    })?;
    Ok(status.or(is_redirect.then_some(StatusCode::FOUND)))
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, String> {
    match text.to_ascii_lowercase().as_str() {
        "4xx" => Ok(400..=499),
        "5xx" => Ok(500..=599),
        _ => values::number(400..=599)(text).map(|status| status..=status),
    }
}

fn file_page(file: File, field: &Field, media_type: Option<String>) -> Result<Page, Error> {
    let media_type = media_type.unwrap_or_else(|| media_type_of(&file.path).to_owned());
    Ok(Page::File { media_type, bytes: file.read_for(field)?.to_vec().into() })
}

fn media_type_of(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("html" | "htm") => "text/html",
        Some("json") => "application/json",
        Some("xml") => "application/xml",
        _ => PLAIN_TEXT,
    }
}
