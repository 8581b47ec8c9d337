//! A route's edits to headers.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use super::template::Template;

/// Applied in the order of the fields. Check each name with [`HeaderEdits::name`].
#[derive(Clone, Debug, Default)]
pub(crate) struct HeaderEdits {
    pub(crate) remove: Vec<HeaderName>,
    pub(crate) set: Vec<(HeaderName, Value)>,
    pub(crate) add: Vec<(HeaderName, Value)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Fixed(HeaderValue),
    /// If it comes out empty the header is not sent, as in nginx.
    Filled(Arc<Template>),
}

impl HeaderEdits {
    /// Refuses the headers that frame a message or belong to one connection.
    pub(crate) fn name(name: &str) -> Result<HeaderName, String> {
        let parsed = HeaderName::try_from(name).map_err(|_| format!("{name:?} is not a header name"))?;
        match parsed.as_str() {
            "connection" | "content-length" | "keep-alive" | "proxy-connection" | "te"
            | "transfer-encoding" | "upgrade" => {
                Err(format!("{name} belongs to the connection, and cannot be edited"))
            }
            _ => Ok(parsed),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.set.is_empty() && self.add.is_empty()
    }

    pub(crate) fn written(&self) -> impl Iterator<Item = &(HeaderName, Value)> {
        self.set.iter().chain(&self.add)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.written().map(|(name, _)| name).chain(&self.remove)
    }

    pub(crate) fn touches(&self, name: &str) -> bool {
        self.names().any(|edited| edited == name)
    }

    /// The headers that are written with variables.
    pub(crate) fn filled(&self) -> impl Iterator<Item = &HeaderName> {
        self.written().filter(|(_, value)| matches!(value, Value::Filled(_))).map(|(name, _)| name)
    }
}
