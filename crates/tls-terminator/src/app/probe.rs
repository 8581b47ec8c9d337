//! `probe`: what this host can accelerate, and the fix for each thing that is missing.

mod advice;
mod checks;
mod host;
mod print;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Write;
use std::path::Path;

use qat_crypto::{Backend, Engine, Instance, Operation, Settings};
use serde::Serialize;

use self::host::{Function, Host};
use super::Outcome;
use super::report::take_stdout;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) struct Findings {
    host: Host,
    checks: Vec<Check>,
    instances: Vec<Instance>,
    backends: Vec<&'static str>,
    kernel: Option<String>,
}

/// One that is `ok` and has a fix is advice: a device works without it.
#[derive(Debug, Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    found: String,
    fix: Option<String>,
}

/// Of qatlib: a year and a month.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Version(u32, u32);

pub(super) fn run(args: Args) -> Outcome {
    let mut out = take_stdout()?;
    let findings = Findings::gather()?;
    if args.json {
        writeln!(out, "{:#}", findings.to_json())?;
    } else {
        findings.write_text(&mut out)?;
    }
    Ok(out.flush()?)
}

impl Findings {
    pub(super) fn gather() -> Result<Self, qat_crypto::Error> {
        // First, because the engine opens the VFIO groups and so makes them look busy.
        let host = Host::read(Path::new("/"));
        let engine = Engine::start(Settings::default())?;
        let instances = engine.instances();
        let loaded =
            qat_sys::Library::open().map(|_held| Version::loaded()).map_err(|error| error.to_string());
        let version = loaded.clone().ok().flatten();
        let mut checks = vec![
            cpu(&host, &engine),
            checks::library(&host, loaded),
            checks::devices(&host),
            checks::vfio(&host),
            checks::memlock(&host, engine.devices().len()),
            services(&engine, &instances),
        ];
        engine.shutdown();

        let public_key: Vec<_> =
            instances.iter().filter(|it| it.operations.contains(&Operation::RsaSign)).collect();
        let has = |function| host.all(function).count() > 0;
        checks.extend(
            version.filter(|_| has(Function::Virtual)).map(|it| advice::errata(&host, it, &instances)),
        );
        checks.extend(has(Function::Physical).then(|| advice::resets(&host)));
        checks.extend((!public_key.is_empty()).then(|| advice::policy(&host, &public_key)));
        let backends = Backend::ALL.iter().filter(|&&backend| engine.status(backend).is_ok());
        let backends = backends.map(|backend| backend.name()).collect();
        let kernel = engine.status(Backend::Multibuffer).ok().map(String::from);
        Ok(Self { host, checks, instances, backends, kernel })
    }
}

fn cpu(host: &Host, engine: &Engine) -> Check {
    let features = if host.cpu_features.is_empty() { "none".into() } else { host.cpu_features.join(" ") };
    match engine.status(Backend::Multibuffer) {
        Ok(kernel) => Check::ok("cpu", format!("{features}; multi-buffer kernel {kernel}")),
        Err(reason) => Check::missing(
            "cpu",
            format!("{features}; {reason}"),
            "use a CPU, or a virtual CPU model, with AVX2 and FMA or with AVX-512 IFMA",
        ),
    }
}

fn services(engine: &Engine, instances: &[Instance]) -> Check {
    let [public_key, symmetric, compression] = ["asym", "sym", "dc"]
        .map(|service| instances.iter().filter(|instance| services_of(instance).contains(&service)).count());
    let found = format!("{public_key} public-key, {symmetric} symmetric, {compression} compression");
    let silent: Vec<_> = engine.devices().into_iter().filter(|it| !it.is_up).map(|it| it.device).collect();
    if let Err(reason) = engine.status(Backend::Qat) {
        let fix = "mend what is missing above; if nothing is, see dmesg and journalctl -u qat";
        Check::missing("instances", reason, fix)
    } else if !silent.is_empty() {
        let fix = "reset those devices, or reboot; see dmesg";
        Check::missing("instances", format!("{found}; no right answer from {}", silent.join(", ")), fix)
    } else if public_key == 0 {
        let fix = "set ServicesEnabled=sym;asym in /etc/sysconfig/qat, then: systemctl restart qat";
        Check::missing("instances", found, fix)
    } else {
        Check::ok("instances", found)
    }
}

fn services_of(instance: &Instance) -> Vec<&'static str> {
    [(Operation::RsaSign, "asym"), (Operation::AeadSeal, "sym"), (Operation::Deflate, "dc")]
        .into_iter()
        .filter_map(|(operation, name)| instance.operations.contains(&operation).then_some(name))
        .collect()
}

impl Check {
    fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, ok: true, found: found.into(), fix: None }
    }

    fn advice(name: &'static str, found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..Self::ok(name, found) }
    }

    fn missing(name: &'static str, found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { ok: false, ..Self::advice(name, found, fix) }
    }
}

impl Version {
    /// Only an instance can tell the version, and some versions are why there is none. The name of the library's
    /// file tells too, for the releases that are known.
    fn loaded() -> Option<Self> {
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let minor: usize = maps.split_once("/libqat.so.4.")?.1.split('.').next()?.parse().ok()?;
        [Self(24, 2), Self(24, 9), Self(25, 8), Self(26, 2), Self(26, 8)].get(minor.checked_sub(2)?).copied()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}
