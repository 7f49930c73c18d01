//! Manifests and exports files.

use kw_spec::yaml::Source;
use kw_spec::{FileError, Version};
use serde_json::Value;

use crate::fields::Fields;
use crate::objects::{Kind, Object};
use crate::{Case, exports};

impl Case {
    /// Each is a name and its content. Manifests are taken together, as for `version`.
    pub fn of_files(files: &[(String, Vec<u8>)], version: Version) -> Result<Self, FileError> {
        let mut case = Self { version: Some(version), ..Self::default() };
        for (name, bytes) in files {
            let source = Source::of_manifests(name, bytes)?;
            if source.is_blank() {
                case.skip(name, "it is empty");
            }
            if exports::looks_like_one(source.text()) {
                case.exports.push((name.clone(), exports::parse(source.text())));
                continue;
            }
            let mut others = 0;
            for mut document in source.parse_manifests::<Value>()?.into_iter().filter(|document| !document.is_null()) {
                let is_list = document.text("kind").ends_with("List") && document.at("items").is_array();
                let items = is_list.then(|| document["items"].as_array_mut().map(std::mem::take)).flatten();
                for object in items.unwrap_or_else(|| vec![document]) {
                    match object.text("kind").is_empty() || object.text("apiVersion").is_empty() {
                        true => others += 1,
                        false => case.manifests.push((name.clone(), object.into())),
                    }
                }
            }
            if others > 0 {
                let more = if others > 1 { format!(", and {} more", others - 1) } else { String::new() };
                case.skip(
                    format!("a document in {name}{more}"),
                    "it lacks `kind` or `apiVersion`, so it is no manifest",
                );
            }
        }
        for kind in Kind::ALL {
            let own = case.manifests.iter().filter(|(_, object)| object["kind"] == kind.names().in_manifests);
            case.objects.put(kind, own.map(|(_, object)| Object::new(kind, object.clone())).collect(), None);
        }
        if !case.manifests.is_empty() {
            case.skip("nodes, paths, images, and whatever the files only refer to", "that takes the cluster");
        }
        Ok(case)
    }
}
