//! An API server, and the few controllers that kubewright waits for.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use serde_json::{Value, json};

/// By `RESOURCE/NAMESPACE/NAME`.
pub type Objects = BTreeMap<String, Value>;

pub struct Request {
    pub method: Method,
    pub url: reqwest::Url,
    pub body: Value,
}

impl Request {
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(own, _)| own == name).map(|(_, value)| value.into_owned())
    }

    /// A selector of several terms selects nothing, since only pods that the simulation lacks are listed by one.
    fn selects(&self, object: &Value) -> bool {
        let holds = |parameter, pointer: fn(&str) -> String| {
            self.parameter(parameter).is_none_or(|selector| {
                let found = |(key, value)| object.pointer(&pointer(key)).is_some_and(|own| own == value);
                selector.split_once('=').is_some_and(found)
            })
        };
        holds("fieldSelector", |field| format!("/{}", field.replace('.', "/")))
            && holds("labelSelector", |label| format!("/metadata/labels/{}", label.replace('/', "~1")))
    }
}

pub fn status(code: StatusCode) -> (StatusCode, Value) {
    let (outcome, words) = (if code.is_success() { "Success" } else { "Failure" }, code.canonical_reason().unwrap());
    let reason = words.replace(' ', "");
    (code, json!({ "kind": "Status", "status": outcome, "reason": reason, "message": words, "code": code.as_u16() }))
}

pub fn answer(objects: &mut Objects, request: &Request) -> (StatusCode, Value) {
    let path: Vec<&str> = request.url.path_segments().unwrap().collect();
    let (["api", _, path @ ..] | ["apis", _, _, path @ ..]) = &path[..] else { return status(StatusCode::OK) };
    let (namespace, resource, rest) = match path {
        ["namespaces", namespace, resource, rest @ ..] => (*namespace, *resource, rest),
        [resource, rest @ ..] => ("", *resource, rest),
        [] => return status(StatusCode::NOT_FOUND),
    };
    let key = |name: &str| format!("{resource}/{namespace}/{name}");
    let prefix = if namespace.is_empty() { format!("{resource}/") } else { key("") };
    let is_listed = |key: &String, object: &Value| key.starts_with(&prefix) && request.selects(object);
    let list = |items: Vec<Value>| json!({ "metadata": { "resourceVersion": "1" }, "items": items });

    let found = match (&request.method, rest) {
        (&Method::GET, []) => {
            Some(list(objects.iter().filter(|(key, own)| is_listed(key, own)).map(|(_, own)| own.clone()).collect()))
        }
        (&Method::GET, [name]) => objects.get(&key(name)).cloned(),
        (&Method::POST, []) => {
            let mut object = request.body.clone();
            if let Some(start) = object["metadata"]["generateName"].as_str() {
                let mut names = (1..).map(|number| format!("{start}{number}"));
                object["metadata"]["name"] = json!(names.find(|name| !objects.contains_key(&key(name))));
            }
            let key = key(object["metadata"]["name"].as_str().unwrap());
            if objects.contains_key(&key) {
                return status(StatusCode::CONFLICT);
            }
            Some(put(objects, key, object))
        }
        (&Method::PUT, [name]) => {
            objects.contains_key(&key(name)).then(|| put(objects, key(name), request.body.clone()))
        }
        (&Method::PATCH, [name]) => {
            let is_apply = request.parameter("fieldManager").is_some();
            objects.get(&key(name)).cloned().or(is_apply.then(|| json!({}))).map(|mut object| {
                json_patch::merge(&mut object, &request.body);
                put(objects, key(name), object)
            })
        }
        (&Method::POST, [name, "eviction"]) => objects.remove(&key(name)).map(|_| status(StatusCode::OK).1),
        (&Method::DELETE, [name]) => objects.remove(&key(name)),
        (&Method::DELETE, []) => {
            let removed: Vec<Value> = objects.extract_if(.., |key, own| is_listed(key, own)).map(|own| own.1).collect();
            for volume in removed.iter().filter_map(|claim| claim["spec"]["volumeName"].as_str()) {
                objects.remove(&format!("persistentvolumes//{volume}"));
            }
            Some(list(removed))
        }
        _ => panic!("the simulation has no {} {}", request.method, request.url),
    };
    found.map_or(status(StatusCode::NOT_FOUND), |object| (StatusCode::OK, object))
}

/// Workloads are ready at once, and PVCs bound.
pub fn put(objects: &mut Objects, key: String, mut object: Value) -> Value {
    match key.split('/').next() {
        Some("deployments") => {
            let count = &object["spec"]["replicas"];
            object["status"] = json!({ "readyReplicas": count, "updatedReplicas": count });
        }
        Some("daemonsets") => {
            object["status"] = json!({ "desiredNumberScheduled": 1, "numberReady": 1, "updatedNumberScheduled": 1 });
        }
        Some("persistentvolumeclaims") => {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            objects.insert(format!("persistentvolumes//{name}"), json!({ "metadata": { "name": name } }));
            (object["spec"]["volumeName"], object["status"]) = (json!(name), json!({ "phase": "Bound" }));
        }
        _ => {}
    }
    objects.insert(key, object.clone());
    object
}
