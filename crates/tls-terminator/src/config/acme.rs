//! The names whose certificates are ordered, and the listeners that answer for them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use zeroize::Zeroizing;

use super::files::{LARGE_FILE, SMALL_FILE};
use super::loader::Loader;
use super::section::Section;
use super::{Error, schema, values};
use crate::acme::{self, Binding, Challenge, Challenges, Settings, Wish};
use crate::snapshot::{Listener, Service};
use crate::tls::files::{Role, Trust, decode_text};
use crate::tls::{self, Identity};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
/// Doubled each time, this keeps within Let's Encrypt's five failed validations an hour.
const RETRY_SECONDS: i64 = 120;
const MAX_NAME: usize = 253;
/// Where an authority sends TLS-ALPN-01.
const HTTPS_PORT: u16 = 443;

impl Loader<'_> {
    /// The certificates that the listener's names have so far.
    pub(super) fn acme(&mut self, section: &mut Section) -> Result<Vec<Arc<Identity>>, Error> {
        if !section.has("acme") {
            let why = format_args!("it needs {} beside it", section.spell("acme"));
            return section.refuse_groups(&[schema::ACME], why).map(|()| Vec::new());
        }
        let field = section.require("acme")?;
        let names = field.each(name)?;
        if tls::are_fips() {
            return Err(field.error("the account's key would be used outside the FIPS module"));
        }
        if !section.switch("acme_agree_terms")? {
            let switch = section.spell("acme_agree_terms");
            return Err(
                field.error(format_args!("read the authority's terms of service, and agree with {switch}"))
            );
        }
        let challenges = section.list("acme_challenge", values::choice)?;
        let settings = Arc::new(self.acme_settings(section)?);
        let wishes = &mut self.snapshot.supplies.acme;
        let mut known: HashMap<_, _> =
            wishes.iter().map(|wish| wish.certificate.name.clone()).zip(0..).collect();
        let mut identities = Vec::new();
        for name in names {
            let certificate = self.cache.acme.get(&settings.storage, &settings.directory, &name);
            let certificate = certificate.map_err(|cause| field.error(cause))?;
            identities.extend(certificate.identity());
            let wish = Wish { certificate, settings: Arc::clone(&settings), challenges: challenges.clone() };
            match wishes.get(*known.entry(name.clone()).or_insert(wishes.len())) {
                Some(other) if *other == wish => {}
                Some(_) => {
                    return Err(field.error(format_args!("another listener has {name} with other settings")));
                }
                None => wishes.push(wish),
            }
        }
        self.snapshot.certificates.extend(identities.iter().cloned());
        Ok(identities)
    }

    /// Once all are known. Those that order certificates have an empty set of challenges so far.
    pub(super) fn assign_challenges(&mut self, listeners: &mut [Listener]) {
        let wishes = &mut self.snapshot.supplies.acme;
        if wishes.is_empty() {
            return;
        }
        let challenges = Arc::new(Challenges::new(wishes.iter().map(|wish| &wish.certificate)));
        let mut answered = vec![Challenge::TlsAlpn];
        for listener in listeners {
            let is_plain_http = listener.tls.is_none() && matches!(listener.service, Service::Http(_));
            let is_https = listener.tls.is_some() && listener.address.port() == Some(HTTPS_PORT);
            if is_plain_http || is_https || listener.challenges.is_some() {
                listener.challenges = Some(Arc::clone(&challenges));
            }
            if is_plain_http && !answered.contains(&Challenge::Http) {
                answered.push(Challenge::Http);
            }
        }
        for wish in wishes {
            if wish.challenges.is_empty() {
                wish.challenges.clone_from(&answered);
            } else if wish.challenges.iter().any(|challenge| !answered.contains(challenge)) {
                self.warnings.insert(
                    "acme_challenge has http-01, and no plain HTTP listener is here to answer it".into(),
                );
            }
        }
    }

    fn acme_settings(&mut self, section: &mut Section) -> Result<Settings, Error> {
        let storage = section.take("acme_storage").and_then(|field| field.paths().pop());
        let storage = storage.unwrap_or_else(acme::default_directory);
        if let Some(why) = acme::why_unwritable(&storage) {
            let (setting, storage) = (section.spell("acme_storage"), storage.display());
            self.warnings
                .insert(format!("{setting}: {storage} cannot be written, so nothing can be ordered: {why}"));
        }
        let mut trust = Trust::default();
        if let Some(field) = section.take("acme_ca") {
            for file in self.cache.disk.open_all(&field, LARGE_FILE)? {
                file.add_to(&mut trust, &field, Role::Authorities)?;
            }
        }
        Ok(Settings {
            directory: section.get("acme_directory", directory)?.unwrap_or_else(|| LETS_ENCRYPT.to_owned()),
            roots: trust.authorities,
            storage,
            email: section.get("acme_email", email)?,
            binding: self.binding(section)?,
            profile: section.get("acme_profile", values::label)?,
            key_type: section.get("acme_key_type", values::choice)?.unwrap_or_default(),
            retry: section
                .get("acme_retry", values::period)?
                .map_or(RETRY_SECONDS, |time| time.as_secs() as i64),
        })
    }

    fn binding(&mut self, section: &mut Section) -> Result<Option<Binding>, Error> {
        let Some(id) = section.get("acme_eab_id", values::printable)? else {
            return section.refuse_without(&["acme_eab_key_file"], "acme_eab_id").map(|()| None);
        };
        let field = section.require("acme_eab_key_file")?;
        let file = self.cache.disk.open_for(&field, &field.paths()[0], SMALL_FILE)?;
        let key = file.parse(&field, |bytes| {
            let text = decode_text(bytes);
            let url_safe = text.trim().trim_end_matches('=').bytes().map(|byte| match byte {
                b'+' => b'-',
                b'/' => b'_',
                byte => byte,
            });
            let key = BASE64_URL_SAFE_NO_PAD.decode(Zeroizing::new(url_safe.collect::<Vec<_>>()));
            key.ok().filter(|key| !key.is_empty()).ok_or("it must hold the key alone, in base64")
        })?;
        Ok(Some(Binding { id, key: key.into() }))
    }
}

fn name(text: &str) -> Result<String, String> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_canonical().to_string());
    }
    match values::host(text)? {
        name if name.starts_with('*') => {
            Err(format!("{text:?} is a wildcard, which only a DNS challenge can prove"))
        }
        name if name.len() > MAX_NAME => Err(format!("a name has at most {MAX_NAME} characters")),
        name => Ok(name),
    }
}

fn directory(text: &str) -> Result<String, &'static str> {
    let url = text.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    let is_sound = url.is_some_and(|url| url.authority().is_some_and(|host| !host.as_str().contains('@')));
    is_sound.then(|| text.to_owned()).ok_or("it must be an https:// URL, without a user")
}

fn email(text: &str) -> Result<String, String> {
    let address = text.strip_prefix("mailto:").unwrap_or(text);
    let is_sound = address.split_once('@').is_some_and(|(user, host)| {
        !user.is_empty()
            && !user.contains(|it: char| !it.is_ascii_graphic() || it == ',')
            && values::host(host).is_ok()
    });
    is_sound.then(|| address.to_owned()).ok_or_else(|| format!("{text:?} is not one e-mail address"))
}
