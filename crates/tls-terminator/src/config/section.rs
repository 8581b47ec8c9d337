//! The form that flags and the file are both read into: text, with where it was written.
//!
//! Each setting is taken out as it is used, so one that is left over is known to have had no effect.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::schema::{self, Group, Key, Shape};
use crate::address::Address;

#[derive(Clone, Debug, Default)]
pub(super) enum Place {
    #[default]
    Flag,
    Variable,
    File {
        path: Arc<Path>,
        line: usize,
    },
}

#[derive(Clone, Default)]
pub(super) struct Section {
    pub(super) place: Place,
    /// The NAME of a `[key.NAME]` table.
    pub(super) title: String,
    pub(super) fields: Vec<Field>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub(super) key: &'static Key,
    pub(super) place: Place,
    /// Exactly one, unless the key takes a list or tables.
    pub(super) values: Vec<String>,
    pub(super) tables: Vec<Section>,
}

impl Section {
    pub(super) fn take(&mut self, name: &str) -> Option<Field> {
        debug_assert!(name == "config" || schema::knows(schema::FILE, name), "{name}");
        let index = self.fields.iter().position(|field| field.key.name == name)?;
        Some(self.fields.remove(index))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.key.name == name)
    }

    /// Fails if one of `names` is here without `needed`, which may have been taken.
    pub(super) fn refuse_without(&self, names: &[&str], needed: &str) -> Result<(), Error> {
        self.refuse(names, format_args!("it needs {} beside it", self.spell(needed)))
    }

    pub(super) fn require(&mut self, name: &str) -> Result<Field, Error> {
        self.take(name).filter(|field| !field.values.is_empty()).ok_or_else(|| self.missing(name))
    }

    pub(super) fn missing(&self, name: &str) -> Error {
        match self.place {
            Place::File { .. } => self.error(format_args!("this table needs {name}")),
            _ => self.error(format_args!("{} is missing; see --help", self.spell(name))),
        }
    }

    pub(super) fn get<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        self.take(name).map(|field| field.one(parse)).transpose()
    }

    /// Leaves `target` as it is if the setting is absent.
    pub(super) fn set<T, E: Display>(
        &mut self,
        name: &str,
        target: &mut T,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<(), Error> {
        if let Some(value) = self.get(name, parse)? {
            *target = value;
        }
        Ok(())
    }

    pub(super) fn list<T, E: Display>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Error> {
        self.take(name).map_or(Ok(Vec::new()), |field| field.each(parse))
    }

    pub(super) fn switch(&mut self, name: &str) -> Result<bool, Error> {
        Ok(self.get(name, super::values::switch)?.unwrap_or(false))
    }

    /// Takes a switch, and returns it if it is on.
    pub(super) fn switched_on(&mut self, name: &str) -> Result<Option<Field>, Error> {
        let Some(field) = self.take(name) else { return Ok(None) };
        Ok(field.one(super::values::switch)?.then_some(field))
    }

    pub(super) fn tables(&mut self, name: &str) -> Vec<Section> {
        self.take(name).map(|field| field.tables).unwrap_or_default()
    }

    /// Fails if any of these is still here.
    pub(super) fn refuse(&self, names: &[&str], why: impl Display) -> Result<(), Error> {
        self.refuse_where(|key| names.contains(&key.name), why)
    }

    pub(super) fn refuse_groups(&self, groups: &[Group], why: impl Display) -> Result<(), Error> {
        self.refuse_where(|key| schema::keys(groups).any(|other| other.name == key.name), why)
    }

    pub(super) fn finish(self) -> Result<(), Error> {
        self.refuse_where(|_| true, "it has no effect here")
    }

    fn refuse_where(&self, is_refused: impl Fn(&Key) -> bool, why: impl Display) -> Result<(), Error> {
        let is_off = |field: &Field| {
            matches!(field.key.shape, Shape::Switch) && matches!(field.one(super::values::switch), Ok(false))
        };
        let refused = self.fields.iter().find(|field| is_refused(field.key) && !is_off(field));
        refused.map_or(Ok(()), |field| Err(field.error(why)))
    }

    /// A setting's name as this section's author would write it.
    pub(super) fn spell(&self, name: &str) -> String {
        match self.place {
            Place::File { .. } => name.to_owned(),
            _ => schema::flag_of(name),
        }
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        self.place.error(cause)
    }
}

impl Field {
    pub(super) fn one<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Error> {
        parse(self.values.first().map_or("", |value| value.trim())).map_err(|cause| self.error(cause))
    }

    pub(super) fn each<T, E: Display>(&self, parse: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>, Error> {
        self.values.iter().map(|value| parse(value.trim()).map_err(|cause| self.error(cause))).collect()
    }

    pub(super) fn paths(&self) -> Vec<PathBuf> {
        self.values.iter().map(|value| self.place.resolve(Path::new(value))).collect()
    }

    pub(super) fn addresses(&self) -> Result<Vec<Address>, Error> {
        self.each(|text| match text.parse()? {
            // Parsed again, since the longer path may no longer fit.
            Address::Unix(path) => format!("unix:{}", self.place.resolve(&path).display()).parse(),
            address => Ok(address),
        })
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::new(format_args!("{self}: {cause}"))
    }

    pub(super) fn file_error(&self, path: &Path, cause: impl Display) -> Error {
        self.error(format_args!("{}: {cause}", path.display()))
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Flag => f.write_str(&schema::flag_of(self.key.name)),
            Place::Variable => f.write_str(&schema::variable_of(self.key.name)),
            Place::File { path, line } => write!(f, "{}, line {line}: {}", path.display(), self.key.name),
        }
    }
}

impl Place {
    pub(super) fn error(&self, cause: impl Display) -> Error {
        match self {
            Self::File { path, line } => Error::new(format_args!("{}, line {line}: {cause}", path.display())),
            Self::Flag | Self::Variable => Error::new(cause),
        }
    }

    fn resolve(&self, relative: &Path) -> PathBuf {
        match self {
            Self::File { path, .. } => path.with_file_name("").join(relative),
            Self::Flag | Self::Variable => relative.to_owned(),
        }
    }
}

/// The values in `text`, less the blanks that a trailing separator leaves.
pub(super) fn split(text: &str, separators: &[char]) -> Vec<String> {
    text.split(separators).map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned).collect()
}
