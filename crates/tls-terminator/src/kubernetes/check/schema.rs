//! What the API server would refuse of an Ingress. The controller skips such fields, since it never meets them.

use k8s_openapi::api::networking::v1::Ingress;
use serde_json::Value;

const PATH_TYPES: [&str; 3] = ["Exact", "Prefix", "ImplementationSpecific"];

/// An error names the field.
pub(super) fn validate_ingress(object: &Value) -> Result<(), String> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path<'_>| {
        // `?` marks an optional field, and a newer server may know more of the status than we do.
        let field = path.to_string().replace(".?", "");
        if !field.starts_with("status.") {
            unknown.get_or_insert(field);
        }
    };
    let ingress: Ingress =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note))
            .map_err(|error| error.to_string())?;
    if let Some(field) = unknown {
        return Err(format!("{}: there is no such field", field.escape_debug()));
    }
    let spec = ingress.spec.unwrap_or_default();
    let rules = spec.rules.unwrap_or_default();
    if rules.is_empty() && spec.default_backend.is_none() {
        return Err("spec: it has neither rules nor a defaultBackend".into());
    }
    let paths = rules.into_iter().filter_map(|rule| rule.http).flat_map(|http| http.paths);
    match paths.map(|path| path.path_type).find(|kind| !PATH_TYPES.contains(&kind.as_str())) {
        Some(kind) => Err(format!("pathType: {kind:?} is not one of {}", PATH_TYPES.join(", "))),
        None => Ok(()),
    }
}
