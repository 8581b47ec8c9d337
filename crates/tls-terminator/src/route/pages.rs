//! The answers that a route gives by itself.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use ipnet::IpNet;

use super::backend::Remote;
use super::escape::Setting;
use super::template::Template;

#[derive(Debug)]
pub(crate) enum Page {
    Redirect(Template),
    Text { media_type: String, text: Template, setting: Setting },
    File { media_type: String, bytes: Bytes },
}

impl Page {
    /// Its variables are escaped as the media type asks.
    pub(crate) fn text(media_type: String, text: Template) -> Self {
        let lower = media_type.to_ascii_lowercase();
        let is_any = |kinds: &[&str]| kinds.iter().any(|kind| lower.contains(kind));
        let setting = if is_any(&["html", "xml"]) {
            Setting::Html
        } else if is_any(&["json", "script"]) {
            Setting::Json
        } else {
            Setting::Plain
        };
        Self::Text { media_type, text, setting }
    }
}

#[derive(Debug)]
pub(crate) struct ErrorPage {
    pub(crate) replaces: Vec<RangeInclusive<u16>>,
    /// The upstream's responses too, and not only our own.
    pub(crate) intercepts: bool,
    pub(crate) source: PageSource,
    pub(crate) status: PageStatus,
}

#[derive(Debug)]
pub(crate) enum PageSource {
    Own(Arc<Page>),
    Remote(Remote),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageStatus {
    Kept,
    Fixed(StatusCode),
    /// That of the remote page.
    Fetched,
}

/// All but the exempt get 503, with the page.
#[derive(Debug)]
pub(crate) struct Maintenance {
    pub(crate) page: Arc<Page>,
    pub(crate) exempt: Vec<IpNet>,
}
