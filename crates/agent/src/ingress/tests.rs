//! From Ingresses to what Traefik is shown.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::networking::v1::IngressClass;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::Event;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::annotations::{CLASS, NGINX};
use super::feeds::{Feeder, Feeds, Kind, NO_SERVICE};
use super::plan::{self, Entry, Provider};

const CA: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
const MTLS: &str = "auth-tls-secret=a/ca force-ssl-redirect=true";

pub fn secrets() -> Store<Secret> {
    let (store, mut writer) = reflector::store();
    let all = [
        ("users", "auth", "# staff\nann:{SHA}x\n"),
        ("map", "ann", "{SHA}x"),
        ("empty", "auth", "\n"),
        ("garbled", "auth", "hunter2"),
        ("ca", "ca.crt", CA),
    ];
    for (name, key, text) in all {
        let secret = json!({ "metadata": { "namespace": "a", "name": name }, "data": { key: STANDARD.encode(text) } });
        writer.apply_watcher_event(&Event::Apply(serde_json::from_value(secret).unwrap()));
    }
    store
}

pub fn basic(secret: &str) -> String {
    format!("auth-type=basic auth-secret={secret}")
}

/// `annotations` are words of `NAME=VALUE`. A name with no prefix is ingress-nginx's.
pub fn ingress(name: &str, annotations: &str) -> Value {
    let pairs = annotations.split(' ').filter_map(|pair| pair.split_once('='));
    let key = |name: &str| if name.contains('/') { name.to_owned() } else { format!("{NGINX}{name}") };
    let annotations: Value = pairs.map(|(name, value)| (key(name), value)).collect();
    let path = json!({ "path": "/", "pathType": "Prefix", "backend": { "service": { "name": "web", "port": { "number": 80 } } } });
    json!({
        "metadata": { "namespace": "a", "name": name, "annotations": annotations },
        "spec": { "rules": [{ "host": "shop.example", "http": { "paths": [path] } }] },
    })
}

fn plan_with(ingresses: &[Value], classes: &[(&str, &str)]) -> Vec<Entry> {
    let class = |(name, controller): &(&str, &str)| -> Arc<IngressClass> {
        let class = json!({ "metadata": { "name": name }, "spec": { "controller": controller } });
        Arc::new(serde_json::from_value(class).unwrap())
    };
    let ingresses = Vec::from_iter(ingresses.iter().map(|own| Arc::new(serde_json::from_value(own.clone()).unwrap())));
    plan::make(&ingresses, &Vec::from_iter(classes.iter().map(class)), &secrets(), "ours")
}

pub fn plan(ingresses: &[Value]) -> Vec<Entry> {
    plan_with(ingresses, &[("nginx", "ours")])
}

fn refusals(ingresses: &[Value]) -> Vec<String> {
    plan(ingresses).into_iter().map(|entry| entry.refusal.unwrap_or_default()).collect()
}

fn shown(feeds: &Feeds, kind: Kind) -> Vec<&Value> {
    Provider::BOTH.into_iter().flat_map(|provider| feeds.of(provider, kind).values()).collect()
}

#[test]
fn access_control_that_works_is_served() {
    for annotations in [
        "rewrite-target=/ limit-rate=5 mirror-target=x",
        &basic("users"),
        &(basic("a/map") + " auth-secret-type=auth-map auth-realm=Staff satisfy=all"),
        "auth-url=http://login auth-signin=http://login/start",
        "allowlist-source-range=10.0.0.0/8,fd00::/8,192.0.2.1",
        "enable-modsecurity=false enable-global-auth=false denylist-source-range=",
        MTLS,
    ] {
        assert_eq!(refusals(&[ingress("web", annotations)]), [""], "{annotations}");
    }
}

#[test]
fn a_rewrite_that_climbs_past_a_password_is_refused() {
    let refusal = |pattern: &str, target: &str, neighbour: &str| {
        let mut open = ingress("open", &format!("rewrite-target={target}"));
        let path = &mut open["spec"]["rules"][0]["http"]["paths"][0];
        path["path"] = pattern.into();
        path["pathType"] = "ImplementationSpecific".into();
        refusals(&[open, ingress("staff", neighbour)]).concat()
    };
    for pattern in ["/api(.*)", "/api/?(.*)"] {
        assert!(refusal(pattern, "/public/$1", &basic("users")).contains("Ingress a/staff"), "{pattern}");
        assert_eq!(refusal(pattern, "/public/$1", ""), "", "{pattern}");
        assert_eq!(refusal(pattern, "/$1", &basic("users")), "", "{pattern}");
    }
    for pattern in ["/api(/|$)(.*)", "/api(?:/|$)(.*)", "/(a|b)/(.*)"] {
        assert_eq!(refusal(pattern, "/public/$1", &basic("users")), "", "{pattern}");
    }
}

#[test]
fn an_annotation_with_no_effect_is_named() {
    let names = "denylist-source-range satisfy enable-global-auth auth-cache-key auth-cache-duration auth-keepalive \
        auth-keepalive-timeout auth-proxy-set-headers auth-tls-error-page auth-tls-match-cn auth-tls-verify-depth \
        enable-modsecurity enable-owasp-core-rules modsecurity-snippet modsecurity-transaction-id server-snippet \
        configuration-snippet auth-snippet auth-secrte ingress.kubernetes.io/auth-type \
        traefik.ingress.kubernetes.io/whitelist-source-range traefik.ingress.kubernetes.io/router.middlewares";
    for name in names.split_whitespace() {
        for class in ["nginx", "traefik"] {
            let refusal = refusals(&[ingress("web", &format!("{name}=true {CLASS}={class}"))]).concat();
            assert!(refusal.contains(name), "{name} in {class}: {refusal:?}");
        }
    }
}

#[test]
fn access_control_that_would_not_hold_is_refused() {
    for (annotations, words) in [
        (basic("gone"), "Secret \"gone\", does not exist"),
        (basic("b/users"), "must be in its own namespace"),
        (basic("map"), "has no key auth"),
        (basic("empty"), "has no users"),
        (basic("garbled"), "not USER:HASH"),
        (basic("users") + " auth-secret-type=file", "auth-file or auth-map"),
        (basic("users") + " ssl-passthrough=true", "with ssl-passthrough"),
        (basic("users") + " kubernetes.io/ingress.class=traefik", "use the class nginx"),
        ("auth-type=Basic auth-secret=users".into(), "must be basic"),
        ("auth-type=digest auth-secret=users".into(), "unknown users"),
        ("auth-type=basic".into(), "without auth-secret"),
        ("auth-secret=users".into(), "without auth-type"),
        ("auth-signin=http://login".into(), "without auth-url"),
        ("allowlist-source-range=10.0.0.0/33".into(), "10.0.0.0/33"),
        ("whitelist-source-range=010.0.0.0/8".into(), "010.0.0.0/8"),
        ("allowlist-source-range=10.0.0.0/8,".into(), "\"\""),
        ("allowlist-source-range= whitelist-source-range=10.0.0.0/8".into(), "beside allowlist"),
        ("auth-tls-verify-client=on".into(), "without auth-tls-secret"),
        ("auth-tls-secret=ca".into(), "NAMESPACE/NAME"),
        ("auth-tls-secret=a/gone".into(), "does not exist"),
        ("auth-tls-secret=a/users".into(), "no CA certificate"),
        ("auth-tls-secret=a/ca".into(), "plain HTTP"),
        (format!("{MTLS} auth-tls-verify-client=optional"), "Ssl-Client"),
        (format!("{MTLS} server-alias=*.example"), "no wildcard"),
    ] {
        let refusal = refusals(&[ingress("web", &annotations)]).concat();
        assert!(refusal.contains(words) && !refusal.contains("hunter2"), "{annotations}: {refusal:?}");
    }
    let mut with_default = ingress("web", &basic("users"));
    with_default["spec"]["defaultBackend"] = with_default["spec"]["rules"][0]["http"]["paths"][0]["backend"].clone();
    assert!(refusals(&[with_default])[0].contains("defaultBackend"));
}

#[test]
fn others_on_the_same_host_count() {
    let [main, other] = &refusals(&[ingress("main", MTLS), ingress("other", "")])[..] else { panic!() };
    assert!(main.contains("Ingress a/other has the same host") && other.is_empty(), "{main}");

    let canary = |own: &str, main: &str| {
        refusals(&[ingress("canary", &format!("canary=true {own}")), ingress("main", main)]).remove(0)
    };
    assert_eq!([canary("", MTLS), canary(&basic("users"), &basic("users"))], ["", ""]);
    assert!(canary(&basic("users"), "").contains("set it on Ingress a/main"));
    assert!(canary("", &basic("gone")).contains("which is not served"));
}

#[test]
fn only_our_own_classes_are_taken() {
    let all = ["internal", "nginx", "none", "traefik"].map(|class| {
        let mut own = ingress(class, "denylist-source-range=10.0.0.0/8");
        own["spec"]["ingressClassName"] = json!(Some(class).filter(|class| *class != "none"));
        own
    });
    let taken = |nginx: Option<&str>| {
        let mut classes = vec![("internal", "theirs"), ("traefik", "traefik.io/ingress-controller")];
        classes.extend(nginx.map(|controller| ("nginx", controller)));
        Vec::from_iter(plan_with(&all, &classes).iter().filter_map(|entry| entry.ingress.metadata.name.clone()))
    };
    assert_eq!(taken(Some("ours")), ["nginx", "none", "traefik"]);
    assert_eq!(taken(None), ["none", "traefik"]);
    assert_eq!(taken(Some("theirs")), ["traefik"]);
}

#[test]
fn a_password_outlasts_its_secret_and_its_ingress() {
    let mut feeder = Feeder::default();
    let mut users = |ingresses: &[Value]| {
        let feeds = feeder.next(&plan(ingresses), &secrets());
        let [secret] = shown(&feeds, Kind::Secret)[..] else {
            panic!("Traefik is shown only the Secret that it needs")
        };
        String::from_utf8(STANDARD.decode(secret["data"]["auth"].as_str().unwrap()).unwrap()).unwrap()
    };
    assert_eq!(users(&[ingress("web", &basic("users"))]), "ann:{SHA}x");
    assert_eq!([users(&[ingress("web", &basic("gone"))]), users(&[])], ["nobody:{SHA}!"; 2]);
}

fn any_annotation() -> impl Strategy<Value = String> {
    let name = "auth-(type|secret|secret-type|url|tls-secret|x)|(allow|white|deny)list-source-range|canary|use-regex";
    let value = "basic|users|a/users|a/ca|auth-map|true|10\\.0\\.0\\.0/8|[ab/,:é]{0,4}";
    (name, value).prop_map(|(name, value)| format!("{name}={value}"))
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_shown_leads_nowhere_or_has_its_password(words in prop::collection::vec(any_annotation(), 0..4)) {
        let plan = plan(&[ingress("web", &words.join(" "))]);
        let feeds = Feeder::default().next(&plan, &secrets());
        for own in shown(&feeds, Kind::Ingress) {
            let backend = &own["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"];
            prop_assert_eq!(backend == NO_SERVICE, plan[0].refusal.is_some());
            let annotation = |name: &str| &own["metadata"]["annotations"][format!("{NGINX}{name}")];
            let has_secret = shown(&feeds, Kind::Secret).iter().any(|own| own["metadata"]["name"] == *annotation("auth-secret"));
            prop_assert!(annotation("auth-type").is_null() || has_secret);
        }
    }
}
