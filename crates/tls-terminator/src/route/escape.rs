//! Puts a value that a client may have chosen into a header, a URL or a page, so that it cannot end its place there.

use std::io::Write;

/// What is being made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    Header,
    Cookie,
    Url,
    Html,
    /// Inside a string, of JSON or JavaScript.
    Json,
    Plain,
}

/// What a value already is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Text,
    Cookies,
    /// The rest are parts of a URL, with their escapes. This is one value of a query.
    Escaped,
    Path,
    Query,
    /// A path and a query.
    Target,
}

/// What a path may hold unescaped.
pub(super) const IN_PATH: &[u8] = b"/!$&'()*+,;=:@";

pub(super) fn push(out: &mut Vec<u8>, setting: Setting, form: Form, value: &[u8]) {
    if setting == Setting::Url {
        return push_to_url(out, form, value);
    }
    let is_quoted = setting == Setting::Header && ends_in_quotes(out);
    for &byte in value {
        let _ = match (setting, byte) {
            (Setting::Header | Setting::Cookie, ..b' ' | 0x7f) => write!(out, "%{byte:02X}"),
            (Setting::Header, b'"' | b'\\') if is_quoted => out.write_all(&[b'\\', byte]),
            (Setting::Cookie, b';' | b',' | b'"') if form != Form::Cookies => write!(out, "%{byte:02X}"),
            (Setting::Html, b'<' | b'>' | b'&' | b'"' | b'\'' | b'`') => write!(out, "&#{byte};"),
            (Setting::Json, ..b' ' | b'"' | b'\'' | b'`' | b'\\' | b'<') => write!(out, "\\u{byte:04x}"),
            _ => out.write_all(&[byte]),
        };
    }
}

fn ends_in_quotes(text: &[u8]) -> bool {
    let (mut is_inside, mut is_escaped) = (false, false);
    for byte in text {
        is_inside ^= *byte == b'"' && !is_escaped;
        is_escaped = is_inside && *byte == b'\\' && !is_escaped;
    }
    is_inside
}

fn push_to_url(out: &mut Vec<u8>, form: Form, value: &[u8]) {
    const IN_TARGET: &[u8] = b"/!$&'()*+,;=:@%?[]";
    let Some(first) = value.first() else { return };
    let is_in_query = out.contains(&b'?');
    if !is_in_query && ends_in_authority(out) {
        if matches!(out.last(), Some(b'/' | b'.' | b'-' | b':')) && form != Form::Target {
            return percent_encode(out, value, b":[]");
        }
        // A name that is already whole must not be made longer.
        if !matches!((form, first), (Form::Target, b'/' | b'?') | (Form::Path, b'/')) {
            out.push(b'/');
        }
    }
    let kept: &[u8] = match (form, is_in_query) {
        (Form::Query, true) if matches!(out.last(), Some(b'?' | b'&')) => IN_TARGET,
        (Form::Target, false) => IN_TARGET,
        // Before any slash, a colon would end a scheme.
        (Form::Path, false) if !out.contains(&b'/') && *first != b'/' => b"/%",
        (Form::Path, false) => IN_TARGET,
        (Form::Path, true) => b"/%",
        (Form::Escaped, _) => b"%+",
        _ => b"",
    };
    percent_encode(out, value, kept);
}

fn ends_in_authority(url: &[u8]) -> bool {
    let mut parts = url.splitn(4, |byte| *byte == b'/');
    matches!([(); 4].map(|()| parts.next()), [Some([] | [.., b':']), Some([]), Some(_), None])
}

/// All but letters, digits, `-._~` and `kept`.
pub(crate) fn percent_encode(out: &mut Vec<u8>, text: &[u8], kept: &[u8]) {
    for &byte in text {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || kept.contains(&byte) {
            out.push(byte);
        } else {
            let _ = write!(out, "%{byte:02X}");
        }
    }
}
