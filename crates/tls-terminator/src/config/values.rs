//! Single values, as people write them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub(super) use crate::address::network;
use crate::names;

const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// A name is a label in metrics and a field in every log line.
const MAX_LABEL: usize = 128;

pub(super) fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// For a setting that a route can turn off.
pub(super) fn is_off(text: &str) -> bool {
    matches!(text.trim(), "off" | "false")
}

pub(super) fn status(range: RangeInclusive<u16>) -> impl Fn(&str) -> Result<http::StatusCode, String> {
    move |text| http::StatusCode::from_u16(number(range.clone())(text)?).map_err(|error| error.to_string())
}

pub(super) fn method(text: &str) -> Result<http::Method, String> {
    text.to_ascii_uppercase().parse().map_err(|_| format!("{text:?} is not a method"))
}

pub(super) fn header_name(text: &str) -> Result<http::HeaderName, String> {
    text.parse().map_err(|_| format!("{text:?} is not a header name"))
}

/// Text that goes into a header as it is.
pub(super) fn printable(text: &str) -> Result<String, String> {
    if text.contains(char::is_control) {
        Err("it has a control character".into())
    } else {
        Ok(text.to_owned())
    }
}

pub(super) fn choice<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&text.replace('_', "-"), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("{text:?} is not one of {}", names.join(", "))
    })
}

pub(super) fn number<T: FromStr + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

/// A time that a timer can wait: 0 would fire at once, and centuries would overflow it.
pub(super) fn timeout(text: &str) -> Result<Duration, String> {
    time(Duration::from_millis(1)..=YEAR)(text)
}

pub(super) fn delay(text: &str) -> Result<Duration, String> {
    time(Duration::ZERO..=YEAR)(text)
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    time(Duration::from_secs(1)..=YEAR)(text)
}

pub(super) fn max_age(text: &str) -> Result<Duration, String> {
    time(Duration::ZERO..=YEAR * 10)(text)
}

fn time(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| {
        // To humantime, 5M is five months.
        let lower = text.to_lowercase();
        let time = match lower.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => crate::duration::parse(&lower).ok(),
        };
        let time = time.ok_or_else(|| format!("{text:?} is not a time, such as 250ms, 30s or 1h 30m"))?;
        if !range.contains(&time) {
            let (least, days) = (range.start(), range.end().as_secs() / 86_400);
            return Err(format!("{text:?} is not between {}ms and {days} days", least.as_millis()));
        }
        Ok(time)
    }
}

pub(super) fn size<T: TryFrom<u64> + PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let binary = if text.to_lowercase().ends_with(['k', 'm', 'g', 't']) { "iB" } else { "" };
        let bytes: bytesize::ByteSize = (text.replace('_', "") + binary)
            .parse()
            .map_err(|_| format!("{text:?} is not a size, such as 2048, 16KiB or 10MB"))?;
        let bytes = T::try_from(bytes.as_u64()).ok().filter(|bytes| range.contains(bytes));
        bytes.ok_or_else(|| format!("{text:?} is not between {} and {} bytes", range.start(), range.end()))
    }
}

/// Normalized. A pattern that no client could match would leave its settings without effect.
pub(super) fn host(text: &str) -> Result<String, String> {
    let name = names::normalize(text);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.strip_prefix("*.").unwrap_or(&name).split('.').all(is_label) {
        Ok(name.into())
    } else if name.is_ascii() {
        Err(format!("{text:?} is not a name such as example.com or *.example.com"))
    } else {
        Err(format!("{text:?} must be written in its ASCII form, with xn--"))
    }
}

pub(super) fn label(text: &str) -> Result<String, String> {
    let is_valid = (1..=MAX_LABEL).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let refusal = || format!("{text:?} is not a name of up to {MAX_LABEL} letters, digits, dots and dashes");
    is_valid.then(|| text.to_owned()).ok_or_else(refusal)
}

/// As ALPN names it.
pub(super) fn protocol(text: &str) -> Result<String, String> {
    let fits = text.len() <= usize::from(u8::MAX);
    fits.then(|| text.to_owned()).ok_or_else(|| "a protocol has at most 255 bytes".to_owned())
}

pub(super) fn url_path(text: &str) -> Result<String, String> {
    let is_valid = text.starts_with('/') && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not a URL path, such as /api"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, milliseconds) in [
            ("250ms", 250),
            ("30", 30_000),
            ("0.5", 500),
            ("1.5h", 5_400_000),
            ("1h 30m", 5_400_000),
            ("1m30s", 90_000),
            ("5M", 300_000),
            ("2 days", 172_800_000),
            ("10 Seconds", 10_000),
        ] {
            assert_eq!(timeout(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in
            ["0", "0s", "-1", "-1s", "soon", "1,5s", "400d", "1e30", "nan", "99999999999999999999s", ""]
        {
            assert!(timeout(text).is_err(), "{text}");
        }
        assert!(timeout("18446744073709551615s1000ms").is_err());
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let size = size(0..=u32::MAX);
        for (text, bytes) in
            [("2048", 2048), ("16KiB", 16_384), ("16 kb", 16_000), ("10m", 10 << 20), ("1.5 MB", 1_500_000)]
        {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["-1", "big", "1,5MB", "5GiB", "99999999999999999999999", ""] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
