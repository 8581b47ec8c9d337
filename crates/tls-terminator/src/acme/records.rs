//! The JSON files of the storage directory. They are a stored format: fields may be added, and none may change.

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

/// Longer than any that a token of 128 bytes makes.
const MAX_KEY_AUTHORIZATION: usize = 256;

pub(super) trait Record: Serialize + for<'a> Deserialize<'a> {
    const FILE: &str;

    fn is_sound(&self) -> bool {
        true
    }

    /// A damaged record counts as none: each can be made again.
    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(Self::is_sound)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) url: String,
    pub(super) email: Option<String>,
}

/// An order that has been begun, so that the next attempt goes on with it.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct OpenOrder {
    /// `None` until the authority has answered.
    pub(super) url: Option<String>,
    /// The new certificate's, in PEM.
    pub(super) key: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenChallenge {
    /// The token, a dot, and the thumbprint of the account's key.
    pub(super) key_authorization: String,
    pub(super) expires: i64,
}

/// How the latest attempts went. Times are seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Attempts {
    /// Since the last success.
    pub(super) failures: u32,
    /// Those of them that the authority has judged, and may have counted against its limits.
    pub(super) refusals: u32,
    /// Successes in a row that each came too soon after the one before.
    pub(super) early_renewals: u32,
    pub(super) issued_at: i64,
    pub(super) not_before: i64,
    pub(super) error: Option<String>,
}

impl Record for Registration {
    const FILE: &str = "account.json";

    fn is_sound(&self) -> bool {
        is_https(&self.url)
    }
}

impl Record for OpenOrder {
    const FILE: &str = "order.json";

    fn is_sound(&self) -> bool {
        self.url.as_deref().is_none_or(is_https)
    }
}

impl Record for OpenChallenge {
    const FILE: &str = "challenge.json";

    fn is_sound(&self) -> bool {
        let is_base64 = |text: &str| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let halves = self.key_authorization.split_once('.');
        self.key_authorization.len() <= MAX_KEY_AUTHORIZATION
            && halves.is_some_and(|(token, thumbprint)| is_base64(token) && is_base64(thumbprint))
    }
}

impl Record for Attempts {
    const FILE: &str = "attempts.json";
}

impl Drop for OpenOrder {
    fn drop(&mut self) {
        self.key.zeroize();
    }
}

pub(super) fn is_https(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.host().is_some())
}
