//! The settings of the whole process.

use std::sync::Arc;

use qat_crypto::{BackendChoice, Operation};

use super::files::{Disk, SMALL_FILE};
use super::section::Section;
use super::{Error, values};
use crate::process::Process;
use crate::snapshot::Limits;
use crate::tls::{Providers, TicketKeys, files};

/// The process-wide settings that follow a reload.
pub(super) const RELOADED: &[&str] =
    &["log_level", "ticket_keys", "max_connections", "max_handshakes", "max_buffered"];

const MAX_WORKERS: usize = 1024;
/// Far more than a host has descriptors or memory for.
const MAX_CONNECTIONS: usize = 100_000_000;

pub(super) fn process(section: &mut Section) -> Result<Process, Error> {
    let mut process = Process {
        workers: section.get("workers", values::number(1..=MAX_WORKERS))?,
        pin_workers: section.switch("pin_workers")?,
        admin: section
            .take("admin")
            .map(|field| field.addresses())
            .transpose()?
            .and_then(|mut one| one.pop()),
        reuse_port: section.switch("reuse_port")?,
        ..Process::default()
    };
    section.set("log_format", &mut process.log_format, values::choice)?;
    section.set("log_level", &mut process.log_level, level)?;
    section.set("drain_delay", &mut process.drain_delay, values::delay)?;
    section.set("drain_timeout", &mut process.drain_timeout, values::delay)?;
    if section.fields.iter().any(|field| field.key.name == "ticket_keys" && !field.values.is_empty()) {
        section.refuse(&["ticket_rotation"], "ticket keys from a file are rotated by changing the file")?;
    }
    section.set("ticket_rotation", &mut process.ticket_rotation, values::period)?;

    process.providers = providers(section)?;
    let crypto = &mut process.crypto;
    if process.providers == Providers::Fips {
        let ours = ["backend", "offload", "offload_threshold", "offload_deadline", "offload_latency_budget"];
        section.refuse(&ours, "FIPS mode turns our own crypto off")?;
        crypto.backend = BackendChoice::Software;
    }
    section.set("backend", &mut crypto.backend, |name| name.to_lowercase().parse())?;
    if let Some(field) = section.take("offload") {
        crypto.offload = field.each(operations)?.concat();
        crypto.keep_ciphers_on_vaes = false;
    }
    section.set("offload_threshold", &mut crypto.bulk_threshold, values::size(0..=1 << 30))?;
    section.set("offload_deadline", &mut crypto.deadline, values::timeout)?;
    section.set("offload_latency_budget", &mut crypto.latency_budget, values::delay)?;
    Ok(process)
}

fn providers(section: &mut Section) -> Result<Providers, Error> {
    if let Err(cause) = Providers::require_system_openssl() {
        section.refuse(&["fips", "provider"], cause)?;
    }
    if section.switch("fips")? {
        section.refuse(&["provider"], "FIPS mode uses the FIPS provider alone")?;
        return Ok(Providers::Fips);
    }
    let Some(field) = section.take("provider").filter(|field| !field.values.is_empty()) else {
        return Ok(Providers::Ours);
    };
    // OpenSSL would look for a relative path under its own directory of modules.
    let module = |(name, path): (&String, _)| match name.contains('/') {
        true => std::path::absolute(path).map(|path| path.display().to_string()),
        false => Ok(name.trim().to_owned()),
    };
    let modules = field.values.iter().zip(field.paths()).map(module).collect::<Result<_, _>>();
    modules.map(Providers::Others).map_err(|cause| field.error(cause))
}

pub(super) fn limits(section: &mut Section) -> Result<Limits, Error> {
    let mut limits = Limits::default();
    section.set("max_connections", &mut limits.connections, values::number(1..=MAX_CONNECTIONS))?;
    section.set("max_handshakes", &mut limits.handshakes, values::number(1..=MAX_CONNECTIONS))?;
    limits.buffered_bytes = section.get("max_buffered", values::size(1 << 20..=1 << 40))?;
    Ok(limits)
}

pub(super) fn ticket_keys(section: &mut Section, disk: &mut Disk) -> Result<Option<Arc<TicketKeys>>, Error> {
    let Some(field) = section.take("ticket_keys") else { return Ok(None) };
    let mut keys = Vec::new();
    for file in disk.open_all(&field, SMALL_FILE)? {
        keys.extend(file.parse(&field, files::ticket_keys)?);
    }
    let mut keys = keys.into_iter();
    Ok(keys.next().map(|sealing| Arc::new(TicketKeys::new(sealing, keys.collect()))))
}

fn level(text: &str) -> Result<tracing::Level, String> {
    let name = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    name.parse().map_err(|_| format!("{text:?} is not one of error, warn, info, debug, trace"))
}

fn operations(name: &str) -> Result<Vec<Operation>, qat_crypto::Error> {
    match name.to_lowercase().replace('-', "_").as_str() {
        "all" => Ok(Operation::ALL.to_vec()),
        name => Ok(vec![name.parse()?]),
    }
}
