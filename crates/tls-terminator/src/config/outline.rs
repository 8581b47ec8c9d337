//! A configuration as people should see it: whole for `check --print`, and as changes for the log.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::files::{Digest, Disk, digest_of};
use super::schema::{self, Group, Key, Shape};
use super::section::{Field, Place, Section};
use super::values;
use crate::log::Changes;
use crate::tls::KeyUri;

const HIDDEN: &str = "(hidden)";
/// Of a value in the log.
const MAX_SHOWN: usize = 200;

/// What one load was given.
#[derive(Default)]
pub(super) struct Outline {
    /// Each as it may be shown, and the digest of all of it. A table counts too, with no value.
    settings: BTreeMap<String, (String, Digest)>,
    files: BTreeMap<String, Digest>,
}

impl Outline {
    pub(super) fn of(top: &Section) -> Self {
        let mut outline = Self::default();
        outline.add("", top);
        outline
    }

    /// The configuration file itself is left out, since its settings say more.
    pub(super) fn with_files(mut self, disk: &Disk, but: Option<&std::path::Path>) -> Self {
        let files = disk.digests().filter(|(path, _)| Some(*path) != but);
        self.files = files.map(|(path, digest)| (path.display().to_string(), digest)).collect();
        self
    }

    /// The `bad` files have had a line already, with their errors.
    pub(super) fn log_changes_since(&self, before: &Self, bad: &BTreeMap<String, String>) {
        let mut changes = Changes::default();
        for (setting, from, to) in Changes::between(&before.settings, &self.settings) {
            let [from, to] = [from, to].map(|value| value.map(|(shown, _)| shown.as_str()));
            if changes.has_room() {
                tracing::info!(setting, from, to, "setting {}", Changes::verb(from, to));
            }
        }
        for (file, from, to) in Changes::between(&before.files, &self.files) {
            if !bad.contains_key(file) && changes.has_room() {
                tracing::info!(file, "file {}", Changes::verb(from, to));
            }
        }
    }

    fn add(&mut self, path: &str, section: &Section) {
        for field in &section.fields {
            let name = field.key.name;
            if field.tables.is_empty() {
                let mut shown =
                    field.values.iter().map(|value| shown(field, value)).collect::<Vec<_>>().join(", ");
                shown.truncate(shown.floor_char_boundary(MAX_SHOWN));
                self.settings.insert(format!("{path}{name}"), (shown, digest_of(&field.values)));
            }
            for (table, number) in field.tables.iter().zip(1..) {
                // By what it calls itself, so that a new table does not seem to change those after it.
                let own =
                    table.fields.iter().filter(|field| ["name", "names", "cert"].contains(&field.key.name));
                let own = own.filter(|field| field.key.name != "cert" || name == "certificate");
                let own = own
                    .filter_map(|field| field.values.first())
                    .chain([&table.title])
                    .find(|it| !it.is_empty());
                let label = own.cloned().unwrap_or_else(|| number.to_string());
                self.add(&format!("{path}{name}[{label}]."), table);
            }
        }
    }
}

/// As a file that says the same, with the defaults that apply as comments.
pub(super) fn print(top: &Section) -> String {
    let mut text = String::new();
    print_table(&mut text, "", top, &[schema::PROCESS]);
    text
}

fn print_table(text: &mut String, path: &str, section: &Section, defaults: &[Group]) {
    for field in section.fields.iter().filter(|field| field.tables.is_empty()) {
        let origin =
            if matches!(field.place, Place::File { .. }) { String::new() } else { format!("  # {field}") };
        let _ = writeln!(text, "{} = {}{origin}", field.key.name, toml_value(field));
    }
    for key in schema::keys(defaults).filter(|key| !section.has(key.name)) {
        text.extend(default_of(key).map(|default| format!("# {}: {default}\n", key.name)));
    }
    for field in &section.fields {
        let path = format!("{path}{}", field.key.name);
        for table in &field.tables {
            let _ = match field.key.shape {
                Shape::NamedTables(_) => writeln!(text, "\n[{path}.{}]", quoted(&table.title)),
                _ => writeln!(text, "\n[[{path}]]"),
            };
            if path == "listener" && !matches!(table.place, Place::File { .. }) {
                text.push_str("name = \"default\"\n");
            }
            print_table(text, &format!("{path}."), table, &groups_in_effect(table, path == "listener"));
        }
    }
}

/// Those whose defaults matter in this table. What a host or a route leaves out, it inherits.
fn groups_in_effect(table: &Section, is_listener: bool) -> Vec<Group> {
    let first = |name| table.fields.iter().find(|field| field.key.name == name)?.values.first();
    let is_on = |name| first(name).is_some_and(|value| values::switch(value) == Ok(true));
    let is_http = first("mode").is_some_and(|mode| mode.eq_ignore_ascii_case("http"));
    let has_addresses = table.has("addresses") || first("upstream").is_some_and(|value| value.contains(':'));
    let has_tls = is_listener && !is_on("plain");
    let groups = [
        (schema::LISTENER, is_listener),
        (schema::PER_ADDRESS, is_listener),
        (schema::ACME, table.has("acme")),
        (schema::POLICY, has_tls),
        (schema::TLS, has_tls),
        (schema::CLIENT, table.has("client_ca")),
        (schema::GROUP, has_addresses),
        (schema::HTTP, is_http),
        (schema::ROUTING, is_http),
    ];
    groups.into_iter().filter_map(|(group, is_in_effect)| is_in_effect.then_some(group)).collect()
}

fn default_of(key: &Key) -> Option<&'static str> {
    match key.shape {
        Shape::Switch => Some("off"),
        _ => key.help.split_once("[default: ")?.1.strip_suffix(']'),
    }
}

fn toml_value(field: &Field) -> String {
    let values: Vec<_> = field.values.iter().map(|value| quoted(&shown(field, value))).collect();
    match (field.key.shape, &values[..], field.one(values::switch)) {
        (Shape::Switch, _, Ok(is_on)) => is_on.to_string(),
        (Shape::Switch | Shape::One, [value], _) => value.clone(),
        _ => format!("[{}]", values.join(", ")),
    }
}

/// JSON's escapes are TOML's, which has one more.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// Less what may be a secret: a token's PIN, a header that an upstream or a route trusts, a URL's query.
fn shown<'a>(field: &Field, value: &'a str) -> Cow<'a, str> {
    let from = |marks: &[char]| {
        value.find(marks).map_or(value.into(), |at| format!("{}{HIDDEN}", &value[..=at]).into())
    };
    match field.key.name {
        "key" if KeyUri::is_one(value) => from(&[':']),
        "request_headers_set" | "request_headers_add" => from(&[':']),
        name if name.starts_with("match_") => from(&[':', '=', '~']),
        "auth_url" | "mirror" | "url" | "rewrite" | "health_check" | "acme_directory" => from(&['?']),
        _ => value.into(),
    }
}
