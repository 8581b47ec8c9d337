//! The TLS material in a Secret. Whatever else it holds is dropped on arrival.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::DynamicObject;
use openssl::sha::Sha256;
use serde_json::Value;
use zeroize::Zeroizing;

const FIELDS: [&str; 5] = ["tls.crt", "tls.key", "ca.crt", "ca.crl", Secret::TICKET_KEYS];

pub(crate) struct Secret {
    fields: [Option<Zeroizing<Vec<u8>>>; FIELDS.len()],
    /// Stands for the contents, so that they are parsed again only when they change.
    pub(crate) digest: [u8; 32],
}

impl Secret {
    /// The field that the replicas keep their ticket keys in.
    pub(in crate::kubernetes) const TICKET_KEYS: &str = "ticket-keys";

    pub(super) fn decode(mut object: DynamicObject) -> Option<Self> {
        Self::take_from(&mut object.data)
    }

    /// `None` if it has none of our fields.
    pub(crate) fn take_from(object: &mut Value) -> Option<Self> {
        let data = object.get_mut("data")?;
        let mut digest = Sha256::new();
        let fields = FIELDS.map(|name| {
            let Value::String(text) = data.get_mut(name)?.take() else { return None };
            let text = Zeroizing::new(text);
            [name, ":", &text, ":"].iter().for_each(|part| digest.update(part.as_bytes()));
            BASE64_STANDARD.decode(&*text).ok().map(Zeroizing::new)
        });
        fields.iter().any(Option::is_some).then(|| Self { fields, digest: digest.finish() })
    }

    pub(crate) fn field(&self, name: &str) -> Result<&[u8], String> {
        let found = FIELDS.iter().zip(&self.fields).find(|(candidate, _)| **candidate == name);
        found
            .and_then(|(_, bytes)| Some(bytes.as_ref()?.as_slice()))
            .ok_or_else(|| format!("it has no {name}"))
    }
}
