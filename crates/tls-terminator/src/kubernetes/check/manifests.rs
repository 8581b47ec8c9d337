//! A cluster made of manifests, with stand-ins for what they leave out.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::schema::{refuse_mislabelled_ingress, validate_ingress};
use crate::kubernetes::cluster::{Change, Cluster, Key, Kind, Object};
use crate::kubernetes::report::Report;
use crate::kubernetes::watched::Watched;
use crate::tls::self_signed;

/// Room for all that `kubectl get` prints of a large cluster.
const LARGEST_FILE: u64 = 256 << 20;
const KINDS: [Kind; 6] =
    [Kind::Ingress, Kind::IngressClass, Kind::Service, Kind::EndpointSlice, Kind::Secret, Kind::ConfigMap];

pub(super) fn read(paths: &[PathBuf]) -> Result<Cluster, String> {
    let mut cluster = Cluster::default();
    paths.iter().try_for_each(|path| add_path(&mut cluster, path))?;
    Ok(cluster)
}

fn add_path(cluster: &mut Cluster, path: &Path) -> Result<(), String> {
    let at = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    if !path.is_dir() {
        return add_file(cluster, path).map_err(|cause| at(&cause));
    }
    let mut entries =
        fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(|error| at(&error))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let is_manifest =
            entry.path().extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it));
        // A link to a directory is not followed, since it could lead round in a circle.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) || is_manifest && entry.path().is_file() {
            add_path(cluster, &entry.path())?;
        }
    }
    Ok(())
}

fn add_file(cluster: &mut Cluster, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
        return Err("it is over 256 MiB".into());
    }
    let text = crate::tls::files::decode_text(&bytes);
    let documents = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(documents) => documents,
        Err(_) => {
            // The size of the file bounds these. The limits on aliases stay. No line is quoted: it may be a Secret's.
            let most = usize::MAX / 2;
            let budget = serde_saphyr::budget! { max_events: most, max_nodes: most, max_documents: most, max_total_scalar_bytes: 1 << 29 };
            serde_saphyr::from_multiple_with_options::<Value>(
                &text,
                serde_saphyr::options! { budget: budget, with_snippet: false },
            )?
        }
    };
    Ok(Vec::into_iter(documents).try_for_each(|document| add(cluster, document))?)
}

fn add(cluster: &mut Cluster, mut object: Value) -> Result<(), String> {
    if let Some(Value::Array(items)) = object.get_mut("items").map(Value::take) {
        return items.into_iter().try_for_each(|item| add(cluster, item));
    }
    refuse_mislabelled_ingress(&object)?;
    let Some(kind) = KINDS.into_iter().find(|kind| object["kind"] == kind.name()) else { return Ok(()) };
    let name =
        object["metadata"]["name"].as_str().ok_or_else(|| format!("one {} has no name", kind.name()))?;
    let place = format!("{} {name}", kind.name());
    match (kind, object["apiVersion"].as_str().unwrap_or_default()) {
        (Kind::Ingress, "extensions/v1beta1" | "networking.k8s.io/v1beta1") => {
            return Err(format!("{place}: only networking.k8s.io/v1 is served"));
        }
        (_, "v1" | "networking.k8s.io/v1" | "discovery.k8s.io/v1") => {}
        // Another project's kind of the same name.
        _ => return Ok(()),
    }
    // What the API server does on arrival.
    if kind != Kind::IngressClass && object["metadata"]["namespace"].is_null() {
        object["metadata"]["namespace"] = "default".into();
    }
    if let Value::Object(texts) = object["stringData"].take()
        && (object["data"].is_object() || object["data"].is_null())
    {
        for (field, text) in texts {
            object["data"][field] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
    }
    drop_nulls(&mut object);
    if kind == Kind::Ingress {
        validate_ingress(&object).map_err(|cause| format!("{place}: {cause}"))?;
    }
    let Watched(object) = serde_json::from_value(object).map_err(|error| format!("{place}: {error}"))?;
    let key = Key::of(&object);
    cluster.set(kind, key, Object::decode(kind, object).map_err(|error| format!("{place}: {error}"))?);
    Ok(())
}

/// A template leaves a key with nothing under it.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Takes what the Ingresses name, and the manifests lack, to be in order. False if there is nothing new.
pub(super) fn assume_missing(
    cluster: &mut Cluster,
    report: &Report,
    assumed: &mut Vec<Change>,
) -> Result<bool, String> {
    let known: std::collections::HashSet<_> = assumed.iter().cloned().collect();
    let is_missing = |change: &&Change| match change {
        _ if known.contains(*change) || change.1.name.is_empty() => false,
        (Kind::Service, key) => !cluster.services.contains_key(key),
        (Kind::Secret, key) => !cluster.secrets.contains_key(key),
        (Kind::ConfigMap, key) => !cluster.config_maps.contains_key(key),
        _ => false,
    };
    let missing: Vec<_> = report.used().filter(is_missing).cloned().collect();
    let authority = self_signed(365)
        .and_then(|(certificate, _)| certificate.to_pem())
        .map_err(|error| error.to_string())?;
    let (authority, hash) = (String::from_utf8_lossy(&authority), "{PLAIN}unused");
    for (kind, key) in missing.iter().filter(|(kind, _)| *kind != Kind::Service) {
        let metadata = json!({ "namespace": *key.namespace, "name": *key.name });
        let mut object = json!({ "apiVersion": "v1", "kind": kind.name(), "metadata": metadata });
        if *kind == Kind::Secret {
            object["stringData"] =
                json!({ "ca.crt": authority, "auth": format!("user:{hash}"), "user": hash });
        }
        add(cluster, object)?;
    }
    assumed.extend(missing.iter().cloned());
    Ok(!missing.is_empty())
}
