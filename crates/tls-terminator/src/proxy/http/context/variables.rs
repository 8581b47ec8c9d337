//! What each variable stands for in one request.

use std::borrow::Cow;
use std::time::SystemTime;

use http::header::{CONTENT_LOCATION, COOKIE, HOST, LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version};

use super::request::Context;
use crate::route::{Setting, Template, Variable, cookies, parameters, path, percent_encode};

impl Context<'_> {
    pub(crate) fn fill(&self, template: &Template, setting: Setting) -> Vec<u8> {
        template.fill(setting, |variable| self.value(variable))
    }

    /// `None` if it comes out empty.
    pub(crate) fn fill_header(&self, name: &HeaderName, template: &Template) -> Option<HeaderValue> {
        let setting = match *name {
            LOCATION | CONTENT_LOCATION => Setting::Url,
            COOKIE | SET_COOKIE => Setting::Cookie,
            _ => Setting::Header,
        };
        HeaderValue::from_bytes(self.fill(template, setting).trim_ascii())
            .ok()
            .filter(|value| !value.is_empty())
    }

    pub(crate) fn key(&self, template: &Template) -> Option<Vec<u8>> {
        template.key(|variable| self.value(variable))
    }

    /// Before the route's edits.
    pub(crate) fn headers_as_sent(&self) -> &HeaderMap {
        self.notes.unedited.as_deref().unwrap_or(&self.head.headers)
    }

    /// Before any rewrite.
    pub(crate) fn target_as_sent(&self) -> &Uri {
        self.notes.unrewritten.as_deref().unwrap_or(&self.head.uri)
    }

    pub(crate) fn request_id(&self) -> &HeaderValue {
        self.notes.request_id.get_or_init(|| {
            format!("{:032x}", fastrand::u128(..)).try_into().expect("hex digits are a valid header")
        })
    }

    /// The URL that the client asked for.
    pub(crate) fn url(&self) -> Vec<u8> {
        let parts = [Variable::Scheme, Variable::Header(HOST), Variable::RequestUri];
        let [scheme, host, target] = parts.map(|variable| self.value(&variable));
        [&*scheme, b"://", &*host, &*target].concat()
    }

    /// Empty if there is none.
    pub(crate) fn value(&self, variable: &Variable) -> Cow<'_, [u8]> {
        self.find(variable).unwrap_or_default()
    }

    fn find(&self, variable: &Variable) -> Option<Cow<'_, [u8]>> {
        let shown = |value: &dyn ToString| Cow::Owned(value.to_string().into_bytes());
        let (ends, tls) = (self.session.client.ends, self.session.client.tls.as_ref());
        let identity = || tls?.client.as_deref();
        let query = self.head.uri.query().filter(|query| !query.is_empty());
        let text = match variable {
            Variable::RemoteAddr => return Some(shown(&self.origin.address?)),
            Variable::RemotePort => {
                return Some(shown(&ends.filter(|_| !self.origin.is_relayed)?.peer.port()));
            }
            Variable::RemoteUser => return self.notes.user.as_deref().map(Cow::from),
            Variable::ServerAddr => return Some(shown(&ends?.local.ip().to_canonical())),
            Variable::ServerPort => return Some(shown(&ends?.local.port())),
            Variable::ServerProtocol => match self.head.version {
                Version::HTTP_2 => "HTTP/2.0",
                Version::HTTP_11 => "HTTP/1.1",
                _ => "HTTP/1.0",
            },
            Variable::Scheme if self.origin.is_https => "https",
            Variable::Scheme => "http",
            Variable::Https => self.origin.is_https.then_some("on")?,
            Variable::Host => {
                let host = self.headers_as_sent().get(HOST)?.to_str().ok()?;
                let name =
                    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |both| both.0);
                return Some(shown(&crate::names::normalize(name)));
            }
            Variable::Method => self.head.method.as_str(),
            Variable::RequestId => return Some(self.request_id().as_bytes().into()),
            Variable::RequestUri => return Some(shown(self.target_as_sent())),
            Variable::RewrittenUri => return Some(shown(&self.head.uri)),
            Variable::EscapedRequestUri => {
                let mut out = Vec::new();
                percent_encode(&mut out, &self.value(&Variable::RequestUri), b"");
                return Some(out.into());
            }
            Variable::Uri => return Some(path::escaped(&path::normalized(self.head.uri.path())).into()),
            Variable::Args => query?,
            Variable::IsArgs => query.map(|_| "?")?,
            Variable::Status => self.notes.status.as_ref()?.as_str(),
            Variable::Msec => {
                let since = SystemTime::UNIX_EPOCH.elapsed().ok()?;
                return Some(shown(&format!("{}.{:03}", since.as_secs(), since.subsec_millis())));
            }
            Variable::Time => {
                let time = humantime::format_rfc3339_seconds(SystemTime::now());
                return Some(shown(&time.to_string().replace('Z', "+00:00")));
            }
            Variable::SslProtocol => tls?.version,
            Variable::SslCipher => tls?.cipher,
            Variable::SslServerName => tls?.server_name.as_deref()?,
            Variable::SslClientVerify => tls.map(|_| identity().map_or("NONE", |_| "SUCCESS"))?,
            Variable::SslClientSubject => &identity()?.subject,
            Variable::SslClientIssuer => &identity()?.issuer,
            Variable::Header(name) => {
                let lines: Vec<_> =
                    self.headers_as_sent().get_all(name).iter().map(HeaderValue::as_bytes).collect();
                return Some(lines.join(if name == COOKIE { &b"; "[..] } else { b", " }).into());
            }
            Variable::Cookie(name) => return cookies(self.headers_as_sent(), name).next().map(Cow::from),
            Variable::Arg(wanted) => parameters(query).find(|(name, _)| name.eq_ignore_ascii_case(wanted))?.1,
            Variable::Group(pattern, number) => {
                return pattern.group(self.target_as_sent().path(), *number).map(Cow::from);
            }
        };
        Some(text.as_bytes().into())
    }
}
