//! What the API server would refuse of an Ingress. The controller skips such fields, since it never meets them.

use k8s_openapi::api::networking::v1::Ingress;
use serde_json::Value;

const PATH_TYPES: [&str; 3] = ["Exact", "Prefix", "ImplementationSpecific"];

/// Documents of other kinds are passed over, which must not hide an Ingress with a slip in its first lines.
pub(super) fn refuse_mislabelled_ingress(object: &Value) -> Result<(), String> {
    let [version, kind, name] = ["/apiVersion", "/kind", "/metadata/name"]
        .map(|field| object.pointer(field).and_then(Value::as_str).unwrap_or_default());
    let has_routes = ["rules", "defaultBackend"].iter().any(|field| !object["spec"][field].is_null());
    let group = version.split('/').next().unwrap_or_default();
    match (kind, version) {
        ("Ingress", "networking.k8s.io/v1" | "networking.k8s.io/v1beta1") => Ok(()),
        ("Ingress", _) if ["", "v1", "networking.k8s.io"].contains(&group) => Err(format!(
            "Ingress {}: apiVersion: {version:?} is not networking.k8s.io/v1",
            name.escape_debug()
        )),
        _ if group == "networking.k8s.io" && has_routes => {
            Err(format!("{}: kind: {kind:?} is not Ingress", name.escape_debug()))
        }
        _ => Ok(()),
    }
}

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
