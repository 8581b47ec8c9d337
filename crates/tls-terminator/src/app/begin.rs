//! What every subcommand that has process-wide settings does first.

use super::Outcome;
use crate::process::Process;
use crate::{log, tls};

pub(super) fn begin(process: &Process) -> Outcome {
    log::init(process.log_format, process.log_level);
    process.providers.load()?;
    match &process.providers {
        tls::Providers::Ours => {}
        tls::Providers::Others(names) => tracing::info!(?names, "these providers take the place of ours"),
        tls::Providers::Fips => tracing::info!("FIPS mode: only the FIPS provider is used"),
    }
    Ok(())
}
