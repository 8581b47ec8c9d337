//! The URLs that filters ask.

use http::uri::Authority;

use super::loader::Loader;
use super::section::{Field, Section};
use super::{Error, schema, values};
use crate::route::{Backend, Filter, Filters, Mirror, PathRegex, Remote, Stage};

impl Loader<'_> {
    /// As in nginx's `proxy_pass`, its host is an `[upstream.NAME]` table if there is one of that name.
    pub(super) fn remote(
        &mut self,
        field: &Field,
        url: &str,
        pattern: Option<&PathRegex>,
    ) -> Result<Remote, Error> {
        let (is_tls, rest) = match url.trim().split_once("://") {
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            _ => return Err(field.error("it is not a URL that starts with http:// or https://")),
        };
        let (host, target) = rest.split_at(rest.find(['/', '?', '$']).unwrap_or(rest.len()));
        let starts_a_path = ["/", "?", "$request_uri", "$uri"].iter().any(|start| target.starts_with(start));
        let authority = host
            .parse::<Authority>()
            .ok()
            .filter(|_| !host.contains('@') && (starts_a_path || target.is_empty()));
        let authority = authority.ok_or_else(|| {
            field.error("its host must be a name or an address, without a variable or a user")
        })?;
        let backend = match self.named_upstreams.get(host) {
            Some(named) if is_tls && named.tls.is_none() => {
                return Err(
                    field.error(format_args!("it says https, and [upstream.{host}] has no upstream_tls"))
                );
            }
            Some(named) => named.clone(),
            None => self.remote_backend(field, &authority, is_tls)?,
        };
        self.enlist(&backend.upstream, field)?;
        let slash = if target.starts_with('?') { "/" } else { "" };
        let target = (!target.is_empty())
            .then(|| self.url(field, &format!("{slash}{target}"), pattern))
            .transpose()?;
        let host = host.parse().map_err(|cause| field.error(cause))?;
        Ok(Remote { backend, host, target, edits: Default::default() })
    }

    fn remote_backend(
        &mut self,
        field: &Field,
        authority: &Authority,
        is_tls: bool,
    ) -> Result<Backend, Error> {
        let (scheme, port) = if is_tls { ("https", 443) } else { ("http", 80) };
        let has_port = authority.as_str() != authority.host();
        let address = if has_port { authority.to_string() } else { format!("{authority}:{port}") };
        let name = format!("{scheme}://{address}");
        if let Some(known) = self.remotes.get(&name) {
            return Ok(known.clone());
        }
        let tls = schema::UPSTREAM_TLS.iter().filter(|key| key.name == "upstream_tls");
        let fields =
            tls.map(|key| Field { key, values: vec![is_tls.to_string()], ..field.clone() }).collect();
        let mut section = Section { place: field.place.clone(), fields, ..Section::default() };
        let backend =
            self.group(name.clone(), &Field { values: vec![address], ..field.clone() }, &mut section)?;
        self.remotes.insert(name, backend.clone());
        Ok(backend)
    }

    pub(super) fn mirrors(
        &mut self,
        filters: &mut Filters,
        section: &mut Section,
        pattern: Option<&PathRegex>,
    ) -> Result<(), Error> {
        let Some(field) = section.take("mirror") else {
            return section.refuse_without(&["mirror_percent"], "mirror");
        };
        let percent = |text: &str| {
            let number =
                text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
            number.ok_or_else(|| format!("{text:?} is not a number from 0 to 100"))
        };
        let share: f64 = section.get("mirror_percent", percent)?.unwrap_or(100.0) / 100.0;
        filters.clear(Stage::Mirror);
        for url in field.values.iter().filter(|url| !values::is_off(url)) {
            filters.extend([Filter::Mirror(
                Mirror { remote: self.remote(&field, url, pattern)?, share }.into(),
            )]);
        }
        Ok(())
    }
}
