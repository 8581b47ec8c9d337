//! Reads the TOML file into a [`Section`], refusing keys and shapes that the schema does not have.

use std::path::Path;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Error;
use super::schema::{self, Groups, Key, Shape};
use super::section::{Field, Place, Section, split};
use crate::tls::files::decode_text;

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Section, Error> {
    let text = tidy(&decode_text(bytes));
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let document = Document { path: path.into(), line_ends };
    match DeTable::parse(&text) {
        Ok(table) => document.section(table.get_ref(), 0, schema::FILE),
        Err(error) => {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.split('\n').nth(document.line(offset) - 1).unwrap_or_default();
            Err(document.place(offset).error(format_args!("{}{}", error.message(), hint(line))))
        }
    }
}

/// Undoes what editors and pasting do, and TOML forbids.
fn tidy(text: &str) -> String {
    let text = text.trim_end_matches(['\u{1a}', '\0']).replace("\r\n", "\n").replace('\r', "\n");
    let is_blank =
        |character: char| character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}');
    text.split('\n').map(|line| line.trim_matches(is_blank)).collect::<Vec<_>>().join("\n")
}

/// The line itself is never quoted: the file given may be a key.
fn hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes; use straight ones)"
    } else if line.contains('\u{a0}') {
        " (the line has a no-break space)"
    } else if line.starts_with("```") {
        " (the line is a Markdown fence; remove it)"
    } else if line.contains(':') && !line.contains('=') {
        " (the file is TOML: write key = \"value\")"
    } else {
        ""
    }
}

struct Document {
    path: Arc<Path>,
    line_ends: Vec<usize>,
}

impl Document {
    fn section(&self, table: &DeTable<'_>, offset: usize, groups: Groups) -> Result<Section, Error> {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        let mut section = Section { place: self.place(offset), ..Section::default() };
        for (name, value) in entries {
            let place = self.place(name.span().start);
            let key = schema::keys(groups).find(|key| key.name == name.get_ref());
            let key = key.ok_or_else(|| place.error(unknown_key(name.get_ref(), groups)))?;
            section.fields.push(self.field(key, place, value)?);
        }
        Ok(section)
    }

    fn field(&self, key: &'static Key, place: Place, value: &Spanned<DeValue<'_>>) -> Result<Field, Error> {
        let mut field = Field { key, place, values: Vec::new(), tables: Vec::new() };
        let items = value.get_ref().as_array().map_or(std::slice::from_ref(value), |array| array);
        match key.shape {
            Shape::Tables(groups) => {
                for item in items {
                    let table = item.get_ref().as_table().ok_or_else(|| field.error("it must be a table"))?;
                    field.tables.push(self.section(table, item.span().start, groups)?);
                }
            }
            Shape::NamedTables(groups) => {
                let misshapen = field.error(format_args!(
                    "it belongs under a [[listener]] line, or names a group as [{}.NAME]",
                    key.name
                ));
                for (title, item) in value.get_ref().as_table().ok_or_else(|| misshapen.clone())? {
                    let table = item.get_ref().as_table().ok_or_else(|| misshapen.clone())?;
                    let section = self.section(table, title.span().start, groups)?;
                    field.tables.push(Section { title: title.get_ref().to_string(), ..section });
                }
            }
            Shape::Switch | Shape::One if items.len() != 1 => return Err(field.error("it takes one value")),
            shape => {
                for item in items {
                    let text = scalar(item.get_ref()).map_err(|cause| field.error(cause))?;
                    field.values.extend(if matches!(shape, Shape::List) {
                        split(&text, &[','])
                    } else {
                        vec![text]
                    });
                }
            }
        }
        Ok(field)
    }

    fn place(&self, offset: usize) -> Place {
        Place::File { path: Arc::clone(&self.path), line: self.line(offset) }
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }
}

fn scalar(value: &DeValue<'_>) -> Result<String, String> {
    match value {
        // As a template leaves it when a value is missing; an empty allow-list would let everyone in.
        DeValue::String(text) if text.trim_matches([' ', '\t', ',']).is_empty() => Err("it is empty".into()),
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        DeValue::Boolean(switch) => Ok(switch.to_string()),
        other => Err(format!("it takes text or a number, not a TOML {}", other.type_str())),
    }
}

fn unknown_key(name: &str, groups: Groups) -> String {
    let name: String = name.chars().take(64).collect();
    if schema::knows(&[schema::PROCESS, schema::AGENT], &name) {
        return format!("unknown key {name:?} in this table: it belongs at the top, before any table");
    }
    if schema::knows(schema::LISTENER_TABLE, &name) && schema::knows(groups, "listener") {
        let table = schema::keys(schema::LISTENER_TABLE)
            .any(|key| key.name == name && matches!(key.shape, Shape::Tables(_)));
        let spelling = if table { format!(", as [[listener.{name}]]") } else { String::new() };
        return format!("unknown key {name:?} at the top: it belongs under a [[listener]] line{spelling}");
    }
    let plain = name.to_lowercase().replace('-', "_");
    // A slip of the fingers, the start or end of the name alone, or the name with a word added.
    let is_close = |key: &&Key| {
        let (short, long) =
            if plain.len() < key.name.len() { (&*plain, key.name) } else { (key.name, &*plain) };
        strsim::osa_distance(&plain, key.name) <= (long.len() / 4).clamp(1, 3)
            || short.len() >= 3
                && 3 * short.len() >= long.len()
                && (long.starts_with(short) || long.ends_with(short))
    };
    let likeness = |key: &&Key| {
        strsim::jaro_winkler(&plain, key.name) + strsim::normalized_levenshtein(&plain, key.name)
    };
    match schema::keys(groups).filter(is_close).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("unknown key {name:?}; the nearest valid key is {:?}", nearest.name),
        None => format!("unknown key {name:?}"),
    }
}
