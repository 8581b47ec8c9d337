//! Who may use a route: a password file, an auth service, or both.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderName, Method};

use super::files::LARGE_FILE;
use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, values};
use crate::route::{
    BasicAuth, ExternalAuth, Filter, Filters, HeaderEdits, PathRegex, Stage, Template, Users, Variable,
};
use crate::tls::files::decode_text;

const TIMEOUT: Duration = Duration::from_secs(10);
/// A file of another kind has a fault on every line.
const MAX_WARNINGS: usize = 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Satisfy {
    All,
    Any,
}

impl Loader<'_> {
    pub(super) fn auth(
        &mut self,
        filters: &mut Filters,
        section: &mut Section,
        pattern: Option<&PathRegex>,
    ) -> Result<(), Error> {
        if ["basic_auth", "auth_url", "satisfy"].iter().any(|name| section.has(name)) {
            let mut auth = filters.auth().cloned().map(Arc::unwrap_or_clone).unwrap_or_default();
            let is_on = |field: &Field| !values::is_off(&field.values[0]);
            if let Some(field) = section.take("basic_auth") {
                auth.basic = is_on(&field).then(|| self.basic_auth(&field, section)).transpose()?;
            }
            if let Some(field) = section.take("auth_url") {
                auth.external =
                    is_on(&field).then(|| self.external_auth(&field, section, pattern)).transpose()?;
            }
            let is_any = |text: &str| values::choice(text).map(|choice: Satisfy| choice == Satisfy::Any);
            filters.clear(Stage::Auth);
            if auth.basic.is_some() || auth.external.is_some() {
                section.set("satisfy", &mut auth.is_any_enough, is_any)?;
                filters.extend([Filter::Auth(auth.into())]);
            }
        }
        section.refuse_without(&["satisfy"], "basic_auth or auth_url")?;
        section.refuse_without(&["basic_auth_realm"], "basic_auth")?;
        section.refuse_without(
            &["auth_method", "auth_timeout", "auth_response_headers", "auth_signin"],
            "auth_url",
        )
    }

    fn basic_auth(&mut self, field: &Field, section: &mut Section) -> Result<BasicAuth, Error> {
        let path = field.paths().remove(0);
        let file = self.cache.disk.open_for(field, &path, LARGE_FILE)?;
        let (users, faults) = self.cache.users.get(&path, file.digest, || {
            let (users, mut faults) = Users::parse(&decode_text(&file.read_for(field)?));
            faults.truncate(MAX_WARNINGS);
            Ok((Arc::new(users), faults))
        })?;
        let warning = |fault| format!("{}, so it lets nobody in", field.file_error(&path, fault));
        self.warnings.extend(faults.iter().map(warning));
        let realm =
            section.get("basic_auth_realm", values::printable)?.unwrap_or_else(|| "Restricted".into());
        let realm = realm.replace('\\', "\\\\").replace('"', "\\\"");
        Ok(BasicAuth { users, challenge: format!("Basic realm=\"{realm}\"") })
    }

    fn external_auth(
        &mut self,
        field: &Field,
        section: &mut Section,
        pattern: Option<&PathRegex>,
    ) -> Result<ExternalAuth, Error> {
        let signin = section.take("auth_signin");
        Ok(ExternalAuth {
            remote: self.remote(field, &field.values[0], pattern)?,
            method: section.get("auth_method", values::method)?.unwrap_or(Method::GET),
            timeout: section.get("auth_timeout", values::timeout)?.unwrap_or(TIMEOUT),
            copied: section.list("auth_response_headers", |name| match HeaderEdits::name(name)? {
                HOST => Err("an auth service cannot change the Host".to_owned()),
                name => Ok(name),
            })?,
            signin: signin.map(|field| self.url(&field, field.values[0].trim(), pattern)).transpose()?,
            signin_parameter: "rd".into(),
            always_sets_cookie: false,
            cache: None,
        })
    }
}

/// An upstream cannot tell by which route a request came. So a header that auth sets on any route of a listener is
/// taken from clients on all of them; but for the two that carry their own credentials.
pub(super) fn withheld(listener: &Section) -> Option<Filter> {
    let names_the_user =
        |text: &str| Template::parse(text, None).0.variables().any(|one| *one == Variable::RemoteUser);
    let of_routes = listener.fields.iter().flat_map(|field| &field.tables).flat_map(|table| &table.fields);
    let mut names: Vec<HeaderName> = Vec::new();
    for field in listener.fields.iter().chain(of_routes) {
        let set = field.values.iter().filter_map(|value| match field.key.name {
            "auth_response_headers" => Some(value.as_str()),
            "request_headers_set" | "request_headers_add" => {
                value.split_once(':').filter(|(_, text)| names_the_user(text)).map(|(name, _)| name)
            }
            _ => None,
        });
        for name in set.filter_map(|name| name.trim().parse().ok()) {
            if ![AUTHORIZATION, COOKIE, HOST].contains(&name) && !names.contains(&name) {
                names.push(name);
            }
        }
    }
    (!names.is_empty()).then(|| Filter::Withhold(names.into()))
}
