//! The settings in a ConfigMap.

use std::collections::BTreeMap;

use kube::api::DynamicObject;

use super::take;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct ConfigMap(pub(crate) BTreeMap<String, String>);

impl ConfigMap {
    /// A key with a dot names a file, which may be large, and is no setting, port or header of ours.
    pub(super) fn decode(mut object: DynamicObject) -> serde_json::Result<Self> {
        let mut data: BTreeMap<String, String> = take(&mut object.data, "/data")?;
        data.retain(|key, _| !key.contains('.'));
        Ok(Self(data))
    }
}
