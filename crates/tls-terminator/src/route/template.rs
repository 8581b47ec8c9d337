//! Text with nginx's variables in it. `escape` keeps what they stand for from being more than text.

use std::borrow::Cow;

use http::HeaderName;

use super::escape::{self, Form, Setting};
use super::path_regex::PathRegex;

#[derive(Clone, Debug)]
pub(crate) struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    RemoteAddr,
    RemotePort,
    RemoteUser,
    ServerAddr,
    ServerPort,
    ServerProtocol,
    Scheme,
    Https,
    Host,
    Method,
    RequestId,
    RequestUri,
    EscapedRequestUri,
    RewrittenUri,
    Uri,
    Args,
    IsArgs,
    Status,
    Msec,
    Time,
    SslProtocol,
    SslCipher,
    SslServerName,
    SslClientVerify,
    SslClientSubject,
    SslClientIssuer,
    Header(HeaderName),
    Cookie(Box<str>),
    Arg(Box<str>),
    Group(PathRegex, usize),
}

impl Template {
    /// A `$` that starts no variable stands for itself. Those that look like one are returned beside it.
    pub(crate) fn parse<'a>(text: &'a str, pattern: Option<&PathRegex>) -> (Self, Vec<&'a str>) {
        let (mut template, mut unknown) = (Self(Vec::new()), Vec::new());
        let mut parts = text.split('$');
        template.push_text(parts.next().unwrap_or_default());
        for part in parts {
            let (name, rest) = split_name(part);
            if let Some(variable) = Variable::named(name, pattern) {
                template.0.push(Piece::Variable(variable));
                template.push_text(rest);
            } else if name == "dollar" {
                template.push_text(&format!("${rest}"));
            } else {
                unknown.extend(name.starts_with(char::is_alphabetic).then_some(name));
                template.push_text(&format!("${part}"));
            }
        }
        (template, unknown)
    }

    fn push_text(&mut self, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Text(last)) => last.push_str(text),
            _ => self.0.push(Piece::Text(text.to_owned())),
        }
    }

    /// `None` if it has a variable.
    pub(crate) fn as_text(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|piece| if let Piece::Variable(one) = piece { Some(one) } else { None })
    }

    pub(crate) fn fill<'a>(&self, setting: Setting, value: impl Fn(&Variable) -> Cow<'a, [u8]>) -> Vec<u8> {
        let mut out = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend(text.as_bytes()),
                Piece::Variable(variable) => {
                    escape::push(&mut out, setting, variable.form(), &value(variable))
                }
            }
        }
        let names_a_host = matches!(self.0.first(), Some(Piece::Text(text)) if text.starts_with("//"));
        if setting == Setting::Url && !names_a_host {
            // `//name` would lead to another site.
            let slashes = out.iter().take_while(|byte| **byte == b'/').count();
            out.drain(..slashes.saturating_sub(1));
        }
        out
    }

    /// Differs whenever a variable does. `None` if it has variables, and all are empty.
    pub(crate) fn key<'a>(&self, value: impl Fn(&Variable) -> Cow<'a, [u8]>) -> Option<Vec<u8>> {
        let (mut key, mut has_value) = (Vec::new(), self.as_text().is_some());
        for value in self.variables().map(value) {
            has_value |= !value.is_empty();
            key.extend((value.len() as u64).to_le_bytes());
            key.extend_from_slice(&value);
        }
        has_value.then_some(key)
    }
}

/// What follows a `$`, as a name and the rest.
fn split_name(part: &str) -> (&str, &str) {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    if let Some(braced) = part.strip_prefix('{').and_then(|part| part.split_once('}')) {
        return braced;
    }
    let is_group = part.starts_with(|letter: char| letter.is_ascii_digit());
    part.split_at(if is_group { 1 } else { part.find(|letter| !is_in_name(letter)).unwrap_or(part.len()) })
}

impl Variable {
    fn named(name: &str, pattern: Option<&PathRegex>) -> Option<Self> {
        let header = |name: &str| name.replace('_', "-").parse().ok().map(Self::Header);
        Some(match name {
            "remote_addr" | "binary_remote_addr" => Self::RemoteAddr,
            "remote_port" => Self::RemotePort,
            "remote_user" => Self::RemoteUser,
            "server_addr" => Self::ServerAddr,
            "server_port" => Self::ServerPort,
            "server_protocol" => Self::ServerProtocol,
            "scheme" => Self::Scheme,
            "https" => Self::Https,
            "host" => Self::Host,
            "request_method" => Self::Method,
            "request_id" | "req_id" => Self::RequestId,
            "request_uri" => Self::RequestUri,
            "escaped_request_uri" => Self::EscapedRequestUri,
            "rewritten_uri" => Self::RewrittenUri,
            "uri" | "document_uri" => Self::Uri,
            "args" | "query_string" => Self::Args,
            "is_args" => Self::IsArgs,
            "status" => Self::Status,
            "msec" => Self::Msec,
            "time_iso8601" => Self::Time,
            "ssl_protocol" => Self::SslProtocol,
            "ssl_cipher" => Self::SslCipher,
            "ssl_server_name" => Self::SslServerName,
            "ssl_client_verify" => Self::SslClientVerify,
            "ssl_client_s_dn" => Self::SslClientSubject,
            "ssl_client_i_dn" => Self::SslClientIssuer,
            "content_type" | "content_length" => header(name)?,
            "proxy_add_x_forwarded_for" => header("x-forwarded-for")?,
            _ => match name.split_once('_').filter(|(_, rest)| !rest.is_empty()) {
                Some(("http", rest)) => header(rest)?,
                Some(("cookie", rest)) => Self::Cookie(rest.into()),
                Some(("arg", rest)) => Self::Arg(rest.into()),
                _ => {
                    let (pattern, number) = (pattern?, name.parse().ok()?);
                    (1..=pattern.groups()).contains(&number).then(|| Self::Group(pattern.clone(), number))?
                }
            },
        })
    }

    fn form(&self) -> Form {
        match self {
            Self::RequestUri | Self::RewrittenUri | Self::IsArgs => Form::Target,
            Self::Uri | Self::Group(..) => Form::Path,
            Self::Args => Form::Query,
            Self::Arg(_) | Self::EscapedRequestUri => Form::Escaped,
            Self::Header(name) if name == "cookie" => Form::Cookies,
            _ => Form::Text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str, setting: Setting, value: &str) -> String {
        let (template, _) = Template::parse(text, PathRegex::new("/(.*)").ok().as_ref());
        String::from_utf8(template.fill(setting, |_| value.as_bytes().into())).unwrap()
    }

    #[test]
    fn what_is_no_variable_stays_as_written() {
        let text = "$5 a$$b $ ${x $hostname ${nope}s $http_";
        let (template, unknown) = Template::parse(text, None);
        assert_eq!((template.as_text(), &unknown[..]), (Some(text), &["b", "hostname", "nope", "http_"][..]));
        assert_eq!(filled("${host}s ${dollar}host $12 $2", Setting::Header, "v"), "vs $host v2 $2");
    }

    #[test]
    fn a_value_stays_text() {
        use Setting::{Cookie, Header, Html, Json, Url};
        for (text, setting, value, expected) in [
            ("$ssl_client_s_dn", Header, "a\r\nb: c", "a%0D%0Ab: c"),
            ("for=\"$http_x\"", Header, "a\";by=\\", "for=\"a\\\";by=\\\\\""),
            ("a=$arg_x; Secure", Cookie, "1;Domain=b", "a=1%3BDomain=b; Secure"),
            ("$http_cookie; c=3", Cookie, "a=1; b=2", "a=1; b=2; c=3"),
            ("$request_uri", Url, "//b.test/?q", "/b.test/?q"),
            ("$request_uri", Url, "/\\b.test", "/%5Cb.test"),
            ("http$1", Url, ":b.test", "http%3Ab.test"),
            ("/$1", Url, "/b.test", "/b.test"),
            ("$http_x", Url, "https://b.test", "https%3A%2F%2Fb.test"),
            ("https://a.test$1", Url, ".b.test/x", "https://a.test/.b.test/x"),
            ("https://a.test$http_x", Url, "@b.test", "https://a.test/%40b.test"),
            ("https://$1.a.test/", Url, "b.test/", "https://b.test%2F.a.test/"),
            ("https://$http_host/", Url, "[::1]:8", "https://[::1]:8/"),
            ("/in?next=$request_uri", Url, "/a%20?b&admin=1", "/in?next=%2Fa%2520%3Fb%26admin%3D1"),
            ("/new?$args", Url, "a=1&b=%20", "/new?a=1&b=%20"),
            ("/new?q=$arg_q", Url, "a+b%26", "/new?q=a+b%26"),
            ("<p title='$uri'>", Html, "'><b>&", "<p title='&#39;&#62;&#60;b&#62;&#38;'>"),
            ("{\"a\":\"$http_x\"}", Json, "\",\\\t", "{\"a\":\"\\u0022,\\u005c\\u0009\"}"),
        ] {
            assert_eq!(filled(text, setting, value), expected, "{text}");
        }
    }
}
