//! Writing objects as YAML.

use serde_json::Value;

/// A stream of YAML documents, one for each object.
pub fn to_yaml(objects: &[Value]) -> Result<String, String> {
    let mut documents = Vec::new();
    for object in objects {
        documents.push(serde_saphyr::to_string(object).map_err(|error| error.to_string())?);
    }
    Ok(documents.join("---\n"))
}
