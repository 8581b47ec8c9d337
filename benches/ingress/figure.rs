//! A measurement beside its target.

use std::time::Duration;

use test_support::Terminator;

pub(crate) struct Figure {
    what: String,
    value: f64,
    /// The value must be below this.
    limit: f64,
    unit: &'static str,
}

impl Figure {
    pub(crate) fn new(what: &str, value: f64, limit: f64, unit: &'static str) -> Self {
        Self { what: what.to_owned(), value, limit, unit }
    }

    pub(crate) fn time(what: &str, time: Duration, milliseconds: f64) -> Self {
        Self::new(what, time.as_secs_f64() * 1e3, milliseconds, " ms")
    }
}

/// Prints a table, and says whether every target was met.
pub(crate) fn report(title: &str, figures: &[Figure]) -> bool {
    println!("\n| {title} | Measured | Target |\n|---|---|---|");
    for Figure { what, value, limit, unit } in figures {
        let verdict = if value < limit { "" } else { ", missed" };
        println!("| {what} | {value:.0}{unit} | under {limit}{unit}{verdict} |");
    }
    figures.iter().all(|figure| figure.value < figure.limit)
}

pub(crate) fn peak_megabytes(controller: &Terminator) -> f64 {
    controller.status_kib("VmHWM") as f64 * 1024.0 / 1e6
}
