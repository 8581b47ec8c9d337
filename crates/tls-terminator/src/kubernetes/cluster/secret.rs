//! The TLS material and password hashes in a Secret. Whatever else it holds is dropped on arrival.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::DynamicObject;
use openssl::sha::Sha256;
use serde_json::Value;
use zeroize::Zeroizing;

const FIELDS: [&str; 6] = ["tls.crt", "tls.key", "ca.crt", "ca.crl", "auth", Secret::TICKET_KEYS];
/// In base64. A longer value is no password hash.
const LONGEST_HASH: usize = 256;
const HASH_STARTS: [&str; 10] =
    ["$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "$apr1$", "{SHA}", "{SSHA}", "{PLAIN}"];

pub(crate) struct Secret {
    fields: [Option<Zeroizing<Vec<u8>>>; FIELDS.len()],
    /// The keys whose values are password hashes, as the lines of an htpasswd file.
    pub(crate) users: Zeroizing<String>,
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
        let users = users(data);
        digest.update(users.as_bytes());
        let fields = FIELDS.map(|name| {
            let Value::String(text) = data.get_mut(name)?.take() else { return None };
            let text = Zeroizing::new(text);
            [name, ":", &text, ":"].iter().for_each(|part| digest.update(part.as_bytes()));
            BASE64_STANDARD.decode(&*text).ok().map(Zeroizing::new)
        });
        (fields.iter().any(Option::is_some) || !users.is_empty()).then(|| Self {
            fields,
            users,
            digest: digest.finish(),
        })
    }

    pub(crate) fn field(&self, name: &str) -> Result<&[u8], String> {
        let found = FIELDS.iter().zip(&self.fields).find(|(candidate, _)| **candidate == name);
        found
            .and_then(|(_, bytes)| Some(bytes.as_ref()?.as_slice()))
            .ok_or_else(|| format!("it has no {name}"))
    }
}

fn users(data: &Value) -> Zeroizing<String> {
    let mut lines = Zeroizing::new(String::new());
    for (name, value) in data.as_object().into_iter().flatten() {
        let Some(encoded) = value.as_str().filter(|text| text.len() <= LONGEST_HASH) else { continue };
        let bytes = Zeroizing::new(BASE64_STANDARD.decode(encoded).unwrap_or_default());
        let hash = str::from_utf8(&bytes).unwrap_or_default().lines().next().unwrap_or_default();
        if HASH_STARTS.iter().any(|start| hash.starts_with(start)) {
            lines.extend([name, ":", hash, "\n"]);
        }
    }
    lines
}
