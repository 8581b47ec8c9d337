//! Which files of a directory are certificates, and which key and OCSP response go with each.

use std::path::{Path, PathBuf};

use super::files::{Disk, Listing, Unreadable};

const CERTIFICATE_EXTENSIONS: &[&str] = &["pem", "crt", "cer", "cert", "der", "p12", "pfx"];
const KEY_ENDINGS: &[&str] = &[".key", ".key.pem", "-key.pem"];
/// As Kubernetes, certbot and `openssl req` examples name them.
const USUAL_PAIRS: &[(&str, &str)] =
    &[("fullchain.pem", "privkey.pem"), ("tls.crt", "tls.key"), ("cert.pem", "key.pem")];

pub(super) struct Paths {
    pub(super) cert: PathBuf,
    pub(super) key: Option<PathBuf>,
    pub(super) ocsp: Option<PathBuf>,
}

/// A certificate's files, or a subdirectory that cannot be read.
pub(super) type Entry = Result<Paths, (PathBuf, Unreadable)>;

pub(super) fn certificates(disk: &mut Disk, directory: &Path) -> Result<Vec<Entry>, Unreadable> {
    let names = disk.list(directory)?;
    let usual = usual_pair(&names);
    let mut found = Vec::new();
    for (name, &is_plain_file) in &*names {
        if let Some((cert, key)) = usual.filter(|(cert, _)| cert == name) {
            found.push(Ok(paths(directory, &names, cert, Some(key))));
        } else if is_key(name) || is_part_of(usual, name) {
            continue;
        } else if is_certificate(name) {
            found.push(Ok(paths(directory, &names, name, key_for(&names, name).as_deref())));
        } else if !is_plain_file && disk.is_directory(&directory.join(name)) {
            found.extend(subdirectory(disk, directory.join(name)));
        }
    }
    Ok(found)
}

fn subdirectory(disk: &mut Disk, directory: PathBuf) -> Option<Entry> {
    let names = match disk.list(&directory) {
        Ok(names) => names,
        Err(cause) => return Some(Err((directory, cause))),
    };
    // A key that is missing is then reported, where the certificate would otherwise just vanish.
    let lone = || USUAL_PAIRS.iter().copied().find(|(cert, _)| names.contains_key(*cert));
    usual_pair(&names).or_else(lone).map(|(cert, key)| Ok(paths(&directory, &names, cert, Some(key))))
}

fn usual_pair(names: &Listing) -> Option<(&'static str, &'static str)> {
    USUAL_PAIRS.iter().copied().find(|(cert, key)| names.contains_key(*cert) && names.contains_key(*key))
}

/// Certbot keeps the two halves of `fullchain.pem` beside it.
fn is_part_of(usual: Option<(&str, &str)>, name: &str) -> bool {
    usual.is_some_and(|(cert, key)| {
        name == key || cert == "fullchain.pem" && ["cert.pem", "chain.pem"].contains(&name)
    })
}

fn is_key(name: &str) -> bool {
    KEY_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn is_certificate(name: &str) -> bool {
    let is_known =
        |extension: &str| CERTIFICATE_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension));
    name.rsplit_once('.').is_some_and(|(_, extension)| is_known(extension))
}

fn key_for(names: &Listing, cert: &str) -> Option<String> {
    KEY_ENDINGS.iter().find_map(|ending| sibling(names, cert, ending))
}

fn paths(directory: &Path, names: &Listing, cert: &str, key: Option<&str>) -> Paths {
    let ocsp = sibling(names, cert, ".ocsp").map(|ocsp| directory.join(ocsp));
    Paths { cert: directory.join(cert), key: key.map(|key| directory.join(key)), ocsp }
}

/// `ending` after the certificate's name, or in place of its extension.
fn sibling(names: &Listing, cert: &str, ending: &str) -> Option<String> {
    let stem = cert.rsplit_once('.').map_or(cert, |(stem, _)| stem);
    [cert, stem].into_iter().map(|start| [start, ending].concat()).find(|name| names.contains_key(name))
}
