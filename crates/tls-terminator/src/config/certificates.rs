//! A listener's certificates, from the files and directories that it names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::directory::{self, Paths};
use super::files::{File, SMALL_FILE, Unreadable, digest_of};
use super::loader::{Loaded, Loader};
use super::section::{Field, Section};
use super::{Error, values};
use crate::tls::files::{self, Fault};
use crate::tls::{Identity, KeyUri};

const PASSPHRASE_VARIABLE: &str = "TLS_TERMINATOR_PASSPHRASE";

type Passphrase = Zeroizing<Vec<u8>>;

/// A file or subdirectory of a directory that gave no certificate.
struct Bad {
    /// How many good ones stand before it. The order matters, since the first is the default.
    at: usize,
    path: PathBuf,
    error: Error,
    /// It is of another kind, such as a CA's certificate.
    is_sound: bool,
}

/// The settings that named the files, for messages.
struct Request<'a> {
    cert: &'a Field,
    key: &'a Field,
    ocsp: &'a Field,
    passphrase: &'a [u8],
}

impl Loader<'_> {
    pub(super) fn certificates(&mut self, listener: &mut Section) -> Result<Vec<Arc<Identity>>, Error> {
        let passphrase = match self.passphrase(listener)? {
            Some(passphrase) => passphrase,
            None => variable(PASSPHRASE_VARIABLE).unwrap_or_default(),
        };
        let mut identities = Vec::new();
        match listener.take("cert") {
            Some(cert) => self.add_certificates(&cert, listener, &passphrase, &mut identities)?,
            None => listener.refuse(&["key", "ocsp"], format_args!("it needs {}", listener.spell("cert")))?,
        }
        for mut table in listener.tables("certificate") {
            let own = self.passphrase(&mut table)?;
            let cert = table.require("cert")?;
            self.add_certificates(&cert, &mut table, own.as_ref().unwrap_or(&passphrase), &mut identities)?;
            table.finish()?;
        }
        self.snapshot.certificates.extend(identities.iter().cloned());
        Ok(identities)
    }

    /// What we show an upstream that asks for a certificate.
    pub(super) fn upstream_identity(
        &mut self,
        section: &mut Section,
    ) -> Result<Option<Arc<Identity>>, Error> {
        let Some(cert) = section.take("upstream_cert") else {
            return section.refuse_without(&["upstream_key"], "upstream_cert").map(|()| None);
        };
        let key = section.take("upstream_key");
        if let Some(key) = &key
            && KeyUri::is_one(&key.values[0])
        {
            return Err(key.error("it must be a file"));
        }
        let passphrase = variable(PASSPHRASE_VARIABLE).unwrap_or_default();
        let request =
            Request { cert: &cert, key: key.as_ref().unwrap_or(&cert), ocsp: &cert, passphrase: &passphrase };
        let paths = Paths {
            cert: cert.paths().remove(0),
            key: key.as_ref().map(|key| key.paths().remove(0)),
            ocsp: None,
        };
        let identity = self.certificate(&paths, None, &request)??;
        self.snapshot.certificates.push(Arc::clone(&identity));
        Ok(Some(identity))
    }

    fn passphrase(&mut self, section: &mut Section) -> Result<Option<Passphrase>, Error> {
        let Some(field) = section.take("passphrase_file") else {
            let Some(field) = section.take("passphrase_env") else { return Ok(None) };
            // The name is not repeated, in case it is the passphrase itself.
            let unset = || field.error("the variable that it names is not set");
            return variable(&field.one(values::text)?).map(Some).ok_or_else(unset);
        };
        section.refuse(&["passphrase_env"], "give the passphrase in a file or in a variable, not both")?;
        let file = self.cache.disk.open_all(&field, SMALL_FILE)?.pop();
        file.map(|file| Ok(first_line(&file.read_for(&field)?))).transpose()
    }

    fn add_certificates(
        &mut self,
        cert: &Field,
        section: &mut Section,
        passphrase: &[u8],
        identities: &mut Vec<Arc<Identity>>,
    ) -> Result<(), Error> {
        let (key, ocsp) = (section.take("key"), section.take("ocsp"));
        let (mut keys, mut responses) = (one_each(key.as_ref(), cert)?, one_each(ocsp.as_ref(), cert)?);
        let request = Request {
            cert,
            key: key.as_ref().unwrap_or(cert),
            ocsp: ocsp.as_ref().unwrap_or(cert),
            passphrase,
        };
        // Before any message can quote it as a path, with the PIN that it may hold.
        if cert.values.iter().any(|value| KeyUri::is_one(value)) {
            return Err(cert.error("only a key may be a URI; write ./ before a file's name"));
        }
        let mut written_keys = key.iter().flat_map(|key| &key.values);
        for path in cert.paths() {
            let uri = written_keys.next().filter(|text| KeyUri::is_one(text)).map(|text| KeyUri::new(text));
            let uri = uri.transpose().map_err(|cause| request.key.error(cause))?;
            let paths =
                Paths { cert: path, key: keys.next().filter(|_| uri.is_none()), ocsp: responses.next() };
            if key.is_none() && paths.ocsp.is_none() && self.cache.disk.is_directory(&paths.cert) {
                identities.extend(self.directory(&paths.cert, &request)?);
            } else {
                identities.push(self.certificate(&paths, uri.as_ref(), &request)??);
            }
        }
        Ok(())
    }

    fn directory(&mut self, path: &Path, request: &Request<'_>) -> Result<Vec<Arc<Identity>>, Error> {
        let found = directory::certificates(&mut self.cache.disk, path)
            .map_err(|cause| cause.blame(request.cert, path))?;
        let mut identities = Vec::with_capacity(found.len());
        let mut bad = Vec::new();
        for entry in found {
            match entry {
                Ok(paths) => match self.certificate(&paths, None, request) {
                    Ok(Ok(identity)) => identities.push(identity),
                    Ok(Err(error)) => {
                        bad.push(Bad { at: identities.len(), path: paths.cert, error, is_sound: true })
                    }
                    Err(error) => {
                        bad.push(Bad { at: identities.len(), path: paths.cert, error, is_sound: false })
                    }
                },
                Err((path, cause)) => {
                    let error = cause.blame(request.cert, &path);
                    bad.push(Bad { at: identities.len(), path, error, is_sound: false });
                }
            }
        }
        let identities = self.with_last_good(identities, bad)?;
        if identities.is_empty() {
            return Err(request.cert.file_error(path, "the directory holds no certificate with a key"));
        }
        Ok(identities)
    }

    /// On a reload one site's bad file must not hold up the others, so what it last held serves in its place.
    fn with_last_good(
        &mut self,
        good: Vec<Arc<Identity>>,
        bad: Vec<Bad>,
    ) -> Result<Vec<Arc<Identity>>, Error> {
        self.cache.met_a_writer |=
            self.cache.served.is_some() && bad.iter().any(|bad| bad.error.is_premature);
        let Some(served) = self.cache.served.as_ref().filter(|_| !bad.is_empty()) else {
            return bad.into_iter().find(|bad| !bad.is_sound).map_or(Ok(good), |bad| Err(bad.error));
        };
        let mut by_origin = HashMap::new();
        for identity in served {
            let file = Path::new(&identity.origin);
            by_origin.extend([file].into_iter().chain(file.parent()).map(|path| (path, identity)));
        }
        let (mut good, mut identities, mut taken) = (good.into_iter(), Vec::new(), 0);
        for Bad { at, path, error, is_sound } in bad {
            identities.extend(good.by_ref().take(at - std::mem::replace(&mut taken, at)));
            let last_good = by_origin.get(&*path).copied();
            identities.extend(last_good.cloned());
            if !error.is_premature && (!is_sound || last_good.is_some()) {
                let outcome =
                    last_good.map_or("it is left out", |_| "its last good certificate keeps serving");
                self.snapshot
                    .bad_certificates
                    .insert(path.display().to_string(), format!("{error}; {outcome}"));
            }
        }
        identities.extend(good);
        Ok(identities)
    }

    /// The inner error is for a file that is sound, but is no server's certificate.
    fn certificate(
        &mut self,
        paths: &Paths,
        uri: Option<&KeyUri>,
        request: &Request<'_>,
    ) -> Result<Result<Arc<Identity>, Error>, Error> {
        let disk = &mut self.cache.disk;
        let cert = disk.open_for(request.cert, &paths.cert, SMALL_FILE)?;
        let key = paths.key.as_ref().map(|path| disk.open_for(request.key, path, SMALL_FILE)).transpose()?;
        let mut ocsp = None;
        if let Some(path) = &paths.ocsp {
            match disk.open(path, SMALL_FILE) {
                Ok(file) => ocsp = Some(file),
                // Whatever fetches it may not have run yet.
                Err(Unreadable::Missing) => {
                    self.warnings.insert(not_stapled(&request.ocsp.file_error(path, Unreadable::Missing)));
                }
                Err(cause) => return Err(cause.blame(request.ocsp, path)),
            }
        }
        let digests =
            [Some(&cert), key.as_ref(), ocsp.as_ref()].map(|file| file.map_or([0; 32], |file| file.digest));
        let from = digest_of([digests.as_flattened(), request.passphrase, uri.map_or(&[], KeyUri::as_bytes)]);
        let mut slot = OsString::from(&paths.cert);
        slot.extend(paths.ocsp.iter().map(|path| path.as_os_str()));
        Ok(match self.cache.certificates.get(slot, from, || parse(cert, key, uri, ocsp, request))? {
            Loaded::Served(identity, problem) => {
                self.warnings.extend(problem.as_ref().map(not_stapled));
                Ok(identity)
            }
            Loaded::NotForServing(error) => Err(error),
        })
    }
}

fn parse(
    cert: File,
    key: Option<File>,
    uri: Option<&KeyUri>,
    ocsp: Option<File>,
    request: &Request<'_>,
) -> Result<Loaded, Error> {
    let (cert_path, key_path) = (cert.path.clone(), key.as_ref().map(|key| key.path.clone()));
    let (cert, key) = (cert.read_for(request.cert)?, key.map(|key| key.read_for(request.key)).transpose()?);
    let origin = cert_path.display().to_string();
    let read = || match uri {
        Some(uri) => files::identity_by_uri(origin.clone(), &cert, uri, request.passphrase),
        None => {
            files::identity(origin.clone(), &cert, key.as_ref().map(|key| &key[..]), Some(request.passphrase))
        }
    };
    let identity = match read() {
        Ok(identity) => identity,
        Err(error) => {
            return match (error.fault, key_path) {
                (Fault::Key, Some(path)) => Err(request.key.file_error(&path, error)),
                (Fault::Pair, Some(path)) => {
                    Err(request.key.file_error(&path, format_args!("{error} in {origin}")))
                }
                (Fault::Key | Fault::Pair, None) if uri.is_some() => {
                    Err(request.key.error(format_args!("for {origin}: {error}")))
                }
                (Fault::NotForServing, None) => {
                    Ok(Loaded::NotForServing(request.cert.file_error(&cert_path, error)))
                }
                _ => Err(request.cert.file_error(&cert_path, error)),
            };
        }
    };
    let Some(ocsp) = ocsp else { return Ok(Loaded::Served(identity.into(), None)) };
    let path = ocsp.path.clone();
    Ok(match identity.with_ocsp(ocsp.parse(request.ocsp, files::ocsp_response)?) {
        Ok(identity) => Loaded::Served(identity.into(), None),
        // The response for a renewed certificate can only be fetched after the renewal.
        Err(cause) => {
            let identity = read().map_err(|error| request.cert.file_error(&cert_path, error))?;
            Loaded::Served(identity.into(), Some(request.ocsp.file_error(&path, cause)))
        }
    })
}

fn not_stapled(why: &Error) -> String {
    format!("{why}; nothing is stapled")
}

fn one_each(field: Option<&Field>, cert: &Field) -> Result<std::vec::IntoIter<PathBuf>, Error> {
    match field {
        Some(field) if field.values.len() != cert.values.len() => Err(field.error(format_args!(
            "{} given for {} certificate(s); give one for each, in the same order",
            field.values.len(),
            cert.values.len()
        ))),
        _ => Ok(field.map(Field::paths).unwrap_or_default().into_iter()),
    }
}

/// A Secret made with `echo` leaves a line end in the value.
fn variable(name: &str) -> Option<Passphrase> {
    std::env::var_os(name).map(|value| first_line(&Zeroizing::new(value.into_vec())))
}

fn first_line(bytes: &[u8]) -> Passphrase {
    let has_byte_order_mark = matches!(bytes, [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let text = has_byte_order_mark.then(|| files::decode_text(bytes));
    let bytes = text.as_ref().map_or(bytes, |text| text.as_bytes());
    Zeroizing::new(bytes.split(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default().to_vec())
}
