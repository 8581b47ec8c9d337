//! The settings in the module's section of `openssl.cnf`.

use std::ffi::CStr;
use std::fmt::Display;

use qat_crypto::{BackendChoice, Operation};
use tracing::level_filters::LevelFilter;

/// Each takes under 40 KiB, so this many take under 160 MiB.
const LOST_JOB_LIMIT: usize = 4096;

pub(crate) struct Settings {
    pub(crate) crypto: qat_crypto::Settings,
    pub(crate) log_level: LevelFilter,
    pub(crate) lost_job_limit: usize,
}

impl Settings {
    /// OpenSSL gives a provider its settings only by name, so a misspelt name cannot be noticed.
    pub(crate) fn read(value_of: impl Fn(&'static CStr) -> Option<String>) -> Result<Self, String> {
        let mut crypto = qat_crypto::Settings::default();
        let (mut log_level, mut lost_job_limit) = (LevelFilter::WARN, LOST_JOB_LIMIT);
        let operations = |list: &str| {
            let names = list.split([',', ' ']).filter(|name| !name.is_empty());
            if list == "all" { Ok(Operation::ALL.to_vec()) } else { names.map(str::parse).collect() }
        };
        set(&value_of, c"backend", &mut crypto.backend, str::parse::<BackendChoice>)?;
        set(&value_of, c"offload", &mut crypto.offload, operations)?;
        set(&value_of, c"offload_deadline", &mut crypto.deadline, humantime::parse_duration)?;
        set(&value_of, c"offload_latency_budget", &mut crypto.latency_budget, humantime::parse_duration)?;
        set(&value_of, c"log_level", &mut log_level, str::parse)?;
        set(&value_of, c"lost_job_limit", &mut lost_job_limit, str::parse)?;
        Ok(Self { crypto, log_level, lost_job_limit })
    }
}

fn set<T, E: Display>(
    value_of: impl Fn(&'static CStr) -> Option<String>,
    name: &'static CStr,
    setting: &mut T,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<(), String> {
    if let Some(value) = value_of(name) {
        let name = name.to_string_lossy();
        *setting = parse(&value)
            .map_err(|error| format!("OpenSSL's configuration has {name} = {value:?}: {error}"))?;
    }
    Ok(())
}
