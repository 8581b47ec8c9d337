//! The `Date` of a response, made once a second by each worker.

use std::cell::RefCell;
use std::time::SystemTime;

use http::header::DATE;
use http::{HeaderMap, HeaderValue};

thread_local! {
    static LAST: RefCell<(u64, HeaderValue)> = const { RefCell::new((u64::MAX, HeaderValue::from_static(""))) };
}

pub(super) fn add_if_missing(headers: &mut HeaderMap) {
    headers.entry(DATE).or_insert_with(|| {
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let second = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        LAST.with_borrow_mut(|last| {
            if last.0 != second
                && let Ok(text) = httpdate::fmt_http_date(now).try_into()
            {
                *last = (second, text);
            }
            last.1.clone()
        })
    });
}
