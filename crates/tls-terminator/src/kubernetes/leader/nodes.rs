//! The addresses of the nodes that our pods run on, for when clients come straight to those.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::kubernetes::api::{Api, ApiError};
use crate::kubernetes::cluster::Published;
use crate::route::percent_encode;

pub(super) async fn addresses(api: &Api, selector: &str) -> Result<Vec<Published>, ApiError> {
    let mut path = format!("/api/v1/namespaces/{}/pods?labelSelector=", api.own_namespace).into_bytes();
    percent_encode(&mut path, selector.as_bytes(), b"");
    let pods = api.get_path(String::from_utf8_lossy(&path).into_owned()).await?;
    let serving = items(&pods["items"]).filter(|pod| is_serving(pod));
    let mut found = Vec::new();
    for name in serving.filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect::<BTreeSet<_>>() {
        let node = match api.get_path(format!("/api/v1/nodes/{name}")).await {
            Err(ApiError::NotFound) => continue,
            node => node?,
        };
        let of_type = |wanted: &str| {
            let addresses = items(&node["status"]["addresses"]).filter(|address| address["type"] == wanted);
            addresses
                .filter_map(|address| Some(Published::new(address["address"].as_str()?.into())))
                .collect()
        };
        let external: Vec<_> = of_type("ExternalIP");
        found.extend(if external.is_empty() { of_type("InternalIP") } else { external });
    }
    Ok(found)
}

fn is_serving(pod: &Value) -> bool {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    pod["metadata"]["deletionTimestamp"].is_null() && items(&pod["status"]["conditions"]).any(is_ready)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
