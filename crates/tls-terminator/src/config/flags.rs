//! Reads flags and their variables into a [`Section`].

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::schema::{self, Group, Key, Shape};
use super::section::{Field, Place, Section, split};
use super::{Error, values};

const HEADINGS: &[(&str, &[Group])] = &[
    ("Listener", &[schema::CONFIG, schema::LISTENER]),
    ("Certificates and TLS", &[schema::CERTIFICATE, schema::POLICY, schema::TLS]),
    ("Certificates by ACME", &[schema::ACME]),
    ("Upstream", &[schema::UPSTREAM, schema::GROUP, schema::UPSTREAM_TLS]),
    ("Client addresses", &[schema::ACCESS, schema::PER_ADDRESS]),
    ("Client certificates", &[schema::CLIENT]),
    ("SPIFFE agent", &[schema::AGENT]),
    ("HTTP mode", &[schema::HTTP, schema::BACKEND, schema::ROUTING]),
    ("Process", &[schema::PROCESS]),
];
/// Beside the groups that are checks throughout.
const CHECKS: &[&str] =
    &["upstream_allow_dns", "upstream_allow_uri", "upstream_spiffe", "spiffe", "spiffe_id"];
const VARIABLES: &str = "Each flag is also a variable: --client-ca is TLS_TERMINATOR_CLIENT_CA.";

/// The flags of one listener and of the process, or `--config`.
#[derive(Clone)]
pub(crate) struct Flags<const WITH_LISTENER: bool>(pub(super) Section);

impl<const WITH_LISTENER: bool> Flags<WITH_LISTENER> {
    fn keys() -> impl Iterator<Item = (&'static str, &'static Key)> {
        let headings = HEADINGS.iter().filter(|(heading, _)| WITH_LISTENER || *heading == "Process");
        let keys = headings.flat_map(|(heading, groups)| schema::keys(groups).map(|key| (*heading, key)));
        keys.filter(|(_, key)| key.has_flag())
    }

    /// An empty value is usually a shell variable that was not set. That must not switch a check off.
    pub(super) fn into_section(mut self) -> Result<Section, Error> {
        let is_empty = |field: &Field| field.values.iter().all(|value| value.trim().is_empty());
        let given = |name| self.0.fields.iter().find(|field| field.key.name == name && !is_empty(field));
        let is_http = given("mode").is_some_and(|mode| mode.values[0].trim().eq_ignore_ascii_case("http"));
        let is_client_mode =
            !is_http && given("plain").is_some_and(|plain| plain.one(values::switch).is_ok_and(|it| it));
        let is_a_check = |field: &Field| {
            CHECKS.contains(&field.key.name)
                || schema::knows(&[schema::ACCESS, schema::CLIENT], field.key.name)
                || is_client_mode && schema::knows(&[schema::UPSTREAM_TLS], field.key.name)
        };
        self.0
            .fields
            .retain(|field| !matches!(field.place, Place::Variable) || !is_empty(field) || is_a_check(field));
        match self.0.fields.iter().find(|field| is_empty(field)) {
            Some(field) => Err(field.error("it is empty")),
            None => Ok(self.0),
        }
    }

    /// Clap ignores a variable that it does not know, such as a misspelt one.
    pub(super) fn misspelt_variables() -> impl Iterator<Item = String> {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.filter(|name| name.starts_with(&schema::variable_of(""))).filter_map(|name| {
            let known = Self::keys().map(|(_, key)| schema::variable_of(key.name));
            let (distance, nearest) =
                known.map(|known| (strsim::osa_distance(&name, &known), known)).min()?;
            (1..=2).contains(&distance).then(|| format!("{name} is not a setting; did you mean {nearest}?"))
        })
    }
}

impl<const WITH_LISTENER: bool> clap::Args for Flags<WITH_LISTENER> {
    fn augment_args(command: Command) -> Command {
        command
            .args(Self::keys().map(|(heading, key)| argument(key).help_heading(heading)))
            .after_help(VARIABLES)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const WITH_LISTENER: bool> clap::FromArgMatches for Flags<WITH_LISTENER> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let fields = Self::keys().filter_map(|(_, key)| field(key, matches)).collect();
        Ok(Self(Section { fields, ..Section::default() }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn argument(key: &'static Key) -> Arg {
    let (long, variable) = (key.name.replace('_', "-"), schema::variable_of(key.name));
    let argument =
        Arg::new(key.name).long(long).env(variable).hide_env(true).value_name(key.value).help(key.help);
    match key.shape {
        Shape::Switch => argument.num_args(0..=1).require_equals(true).default_missing_value("true"),
        Shape::One => argument.allow_negative_numbers(true),
        _ => argument.action(ArgAction::Append),
    }
}

fn field(key: &'static Key, matches: &ArgMatches) -> Option<Field> {
    let is_variable = matches.value_source(key.name)? == ValueSource::EnvVariable;
    let values = matches.get_many::<String>(key.name)?.flat_map(|text| match (key.shape, is_variable) {
        (Shape::List, _) | (Shape::Files, true) => split(text, &[',', '\n']),
        (Shape::Texts, true) => split(text, &['\n']),
        _ => vec![text.clone()],
    });
    let place = if is_variable { Place::Variable } else { Place::Flag };
    Some(Field { key, place, values: values.collect(), tables: Vec::new() })
}
