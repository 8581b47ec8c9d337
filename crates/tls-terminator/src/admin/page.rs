//! The report of `/status` as one page, with no script and nothing to fetch.

use std::fmt::Write;

use serde_json::Value;

pub(super) const SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";

const HEAD: &str = "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
    <meta name=viewport content='width=device-width'>\n<title>tls-terminator status</title>\n<style>\n\
    :root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }\n\
    body { margin: 1.5em } h1 { font-size: 1.5em; margin: 0 } h2 { font-size: 1.1em; margin: 1.5em 0 .3em }\n\
    table { border-collapse: collapse } th { opacity: .7 } .trouble { background: #f003 }\n\
    td, th { padding: .25em .7em; border-bottom: 1px solid #8885; text-align: left; vertical-align: top }\n\
    td { max-width: 48em; overflow-wrap: break-word }\n</style>\n";

/// Each part of the report, with its heading and its columns.
#[rustfmt::skip]
const SECTIONS: &[(&str, &str, &[&str])] = &[
    ("last_reload", "Last reload", &["time", "successful", "error"]),
    ("listeners", "Listeners", &["name", "address", "listening", "mode", "tls", "client_certificates"]),
    ("certificates", "Certificates", &["names", "not_after", "source", "issuer", "key", "ocsp_stapled", "listeners"]),
    ("unloaded_certificates", "Certificates that cannot be loaded", &["source", "error"]),
    ("acme", "ACME", &["name", "has_certificate", "next_order", "failures", "directory", "error"]),
    ("spiffe", "SPIFFE", &["id", "agent", "connected", "trust_domains", "error"]),
    ("authorities", "Certificate authorities", &["subject", "not_after", "source"]),
    ("crls", "Revocation lists", &["issuer", "next_update", "this_update", "delta", "source"]),
    ("upstreams", "Upstreams", &["name", "address", "healthy", "checked", "backup", "active", "connect_failures"]),
    ("backends", "Crypto backends", &["name", "available", "detail"]),
    ("devices", "QAT devices", &["device", "up", "numa_node", "in_flight", "answers", "timeouts", "wrong_results"]),
];

pub(super) fn page(report: &Value) -> String {
    let [state, version, time] = ["state", "version", "time"].map(|key| text(&report[key]));
    let mut page = format!(
        "{HEAD}<h1>tls-terminator: {state}</h1>\n<p>Version {version}, at {time}. <a href='?format=json'>As JSON</a></p>\n"
    );
    for (key, heading, columns) in SECTIONS {
        let rows = match &report[key] {
            Value::Array(rows) if !rows.is_empty() => &rows[..],
            row @ Value::Object(_) => std::slice::from_ref(row),
            _ => continue,
        };
        let _ = write!(page, "<h2>{heading}</h2>\n<table>\n<tr>");
        page.extend(columns.iter().map(|column| format!("<th>{}", column.replace('_', " "))));
        for row in rows {
            page.push_str(if is_trouble(row) { "\n<tr class=trouble>" } else { "\n<tr>" });
            page.extend(columns.iter().map(|column| format!("<td>{}", text(&row[column]))));
        }
        page.push_str("\n</table>\n");
    }
    page
}

fn is_trouble(row: &Value) -> bool {
    let is_off = |key| row[key] == false;
    row["expired"] == true
        || row["error"].is_string()
        || ["healthy", "up", "listening"].into_iter().any(is_off)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.to_owned(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join("<br>"),
        Value::String(text) => escape(text),
        other => escape(&other.to_string()),
    }
}

/// What would be invisible, or turn the text around it, is spelt out.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let _ = match character {
            '<' | '>' | '&' | '"' | '\'' => write!(escaped, "&#{};", u32::from(character)),
            '\0'..' '
            | '\u{7f}'..='\u{9f}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' => {
                write!(escaped, "{}", character.escape_unicode())
            }
            _ => escaped.write_char(character),
        };
    }
    escaped
}
