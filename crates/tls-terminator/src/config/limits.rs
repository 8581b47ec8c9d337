//! `[[limit]]` tables.

use http::StatusCode;

use super::loader::Loader;
use super::section::Section;
use super::{Error, values};
use crate::route::{Filter, Filters, Limit, Measure, PathRegex, Stage};

const MAX_COUNT: u32 = 1_000_000_000;

impl Loader<'_> {
    /// A route's limits count beside its listener's, unless its list is empty.
    pub(super) fn limits(
        &mut self,
        filters: &mut Filters,
        section: &mut Section,
        pattern: Option<&PathRegex>,
        owner: &str,
    ) -> Result<(), Error> {
        let Some(field) = section.take("limit") else { return Ok(()) };
        if field.tables.is_empty() {
            filters.clear(Stage::Limit);
            filters.clear(Stage::UserLimit);
        }
        let mut earlier = Vec::new();
        for mut table in field.tables {
            let measure = measure(&mut table)?;
            let key = table.take("key");
            let kind = (matches!(measure, Measure::Rate { .. }), key.as_ref().map(|key| key.values.clone()));
            let number = earlier.iter().filter(|other| **other == kind).count();
            let zone = table.get("zone", values::label)?.unwrap_or_else(|| format!("{owner} {number}"));
            let limit = Limit {
                zone: format!("{zone} {kind:?}"),
                key: key.map(|key| self.key(&key, pattern)).transpose()?,
                measure,
                status: table
                    .get("status", values::status(400..=599))?
                    .unwrap_or(StatusCode::TOO_MANY_REQUESTS),
                exempt: table.list("exempt", values::network)?,
            };
            table.finish()?;
            earlier.push(kind);
            filters.extend([Filter::Limit(limit.into())]);
        }
        Ok(())
    }
}

fn measure(table: &mut Section) -> Result<Measure, Error> {
    match (table.get("rate", rate)?, table.get("concurrency", values::number(1..=MAX_COUNT))?) {
        (Some(per_second), None) => {
            let burst = table.get("burst", values::number(0..=MAX_COUNT))?.unwrap_or(0);
            Ok(Measure::Rate { per_second, burst, delays: table.switch("delay")? })
        }
        (None, Some(most)) => Ok(Measure::AtOnce(most)),
        _ => Err(table.error("a limit has one of rate and concurrency")),
    }
}

/// `10/s`, nginx's `10r/s`, or `100/15m`.
pub(super) fn rate(text: &str) -> Result<f64, String> {
    let parse = || {
        let (count, period) = text.split_once('/')?;
        let count = values::number(1..=MAX_COUNT)(count.trim().trim_end_matches('r')).ok()?;
        let one = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
        Some(f64::from(count) / values::timeout(&format!("{one}{}", period.trim())).ok()?.as_secs_f64())
    };
    parse().ok_or_else(|| format!("{text:?} is not a rate, such as 10/s, 30/m or 100/15m"))
}
