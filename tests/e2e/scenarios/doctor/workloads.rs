//! Faults in what users apply: PVCs, volumes, scheduling, images, Services and Ingresses.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Cases, app, list, object, three_nodes};
use crate::lab::registry::{Login, Registry};
use crate::lab::{Run, eventually, tool};
use crate::{mentions, same};

pub(super) const QUICK: &str = "--no-probes";

pub fn faults() -> Result<()> {
    let mut cases = Cases { cluster: three_nodes()?, failures: Vec::new() };
    println!();
    claims(&mut cases);
    scheduling(&mut cases);
    volumes(&mut cases);
    images(&mut cases);
    ingress(&mut cases);
    cases.case("a directory of this machine", |cases| {
        cases.cluster.user.write("stores/index.html", "from the host")?;
        let source = json!({ "hostPath": { "path": cases.cluster.user.path("stores"), "type": "Directory" } });
        cases
            .cause_and_fix("path-not-shared", QUICK, [app("x", "grep host /data/index.html", |pod| mount(pod, source))])
            .map(drop)
    });
    cases.close()
}

impl Cases {
    /// Applies objects, runs `work`, and removes them whatever happens.
    fn with<T>(&self, objects: impl IntoIterator<Item = Value>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let all = list(objects);
        let outcome = self.cluster.apply(&all).and_then(|()| work());
        self.cluster.kubectl("delete --ignore-not-found --cascade=foreground -f -").given(all.to_string())?;
        outcome
    }

    /// For objects with a Deployment `x`, which must run in the end.
    fn cause_and_fix(&self, id: &str, flags: &str, objects: impl IntoIterator<Item = Value>) -> Result<Value> {
        self.with(objects, || {
            let finding = self.fix(id, flags)?;
            self.cluster.await_deployment("x")?;
            self.await_health(QUICK).map(|()| finding)
        })
    }
}

pub(super) fn mount(pod: &mut Value, mut source: Value) {
    source["name"] = json!("data");
    (pod["volumes"], pod["containers"][0]["volumeMounts"]) =
        (json!([source]), json!([{ "name": "data", "mountPath": "/data" }]));
}

pub(super) fn pvc(name: &str, class: &str, mode: &str) -> Value {
    let spec =
        json!({ "storageClassName": class, "accessModes": [mode], "resources": { "requests": { "storage": "1Gi" } } });
    object("v1", "PersistentVolumeClaim", name, spec)
}

/// As in the question about MySQL: a StorageClass that makes nothing, a local volume, and a PVC, all for many writers.
pub(super) fn by_hand(path: &str, node: &str, script: &str) -> [Value; 4] {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": "by-hand" },
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] }] });
    let volume = json!({
        "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteMany"], "storageClassName": "by-hand",
        "local": { "path": path }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
    });
    let user = app("x", script, |pod| mount(pod, json!({ "persistentVolumeClaim": { "claimName": "data" } })));
    [user, pvc("data", "by-hand", "ReadWriteMany"), object("v1", "PersistentVolume", "disk", volume), class]
}

fn claims(cases: &mut Cases) {
    type Spoil = fn(&mut Value, &mut Value);
    let spoiled: [(&str, Spoil); 8] = [
        ("claim-access-mode", |pvc, _| pvc["accessModes"] = json!(["ReadWriteOnce"])),
        ("claim-size", |pvc, _| pvc["resources"]["requests"]["storage"] = json!("1100M")),
        ("claim-selector", |pvc, _| pvc["selector"] = json!({ "matchLabels": { "speed": "fast" } })),
        ("claim-class", |pvc, _| pvc["storageClassName"] = json!("by-hnad")),
        ("claim-refused", |pvc, _| pvc["storageClassName"] = json!("standard")),
        ("claim-no-volume", |pvc, volume| {
            (pvc["accessModes"], volume["storageClassName"]) = (json!(["ReadWriteOnce"]), json!("other"));
        }),
        ("volume-released", |_, volume| {
            volume["claimRef"] = json!({ "namespace": "default", "name": "old", "uid": "0" })
        }),
        ("volume-node-affinity", |_, volume| {
            volume["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] =
                json!(["docker-desktop"]);
        }),
    ];
    for (id, spoil) in spoiled {
        cases.case(id, |cases| {
            let [user, mut pvc, mut volume, class] = by_hand("/var/tmp", "dev-worker1", "");
            spoil(&mut pvc["spec"], &mut volume["spec"]);
            cases.cause_and_fix(id, QUICK, [class, volume, pvc, user]).map(drop)
        });
    }
    cases.case("a claim that no pod uses yet", |cases| {
        cases.with([pvc("idle", "standard", "ReadWriteOnce")], || {
            mentions!(cases.cluster.kubewright("doctor pvc idle").ok()?, "no pod uses it yet", "no fault found");
            mentions!(cases.cluster.kubewright("doctor pvc other/idle").says(2)?, "there is no pvc other/idle");
            Ok(())
        })
    });
    cases.case("path-missing", |cases| {
        cases.cause_and_fix("path-missing", QUICK, by_hand("/c/k/it's $(here)", "dev-worker1", "")).map(drop)
    });
}

fn scheduling(cases: &mut Cases) {
    let set = |field: &str, value: Value| [app("x", "", |pod| pod[field] = value)];
    let pinned = || set("nodeSelector", json!({ "kubernetes.io/hostname": "dev-worker2" }));
    cases.case("node-selector", |cases| {
        cases.cause_and_fix("node-selector", QUICK, set("nodeSelector", json!({ "apps-node": "true" }))).map(drop)
    });
    cases.case("taint", |cases| {
        cases.cluster.kubectl("taint node dev-worker2 gpu=big:NoSchedule").ok()?;
        cases
            .cause_and_fix("taint", QUICK, pinned())
            .and(cases.cluster.kubectl("taint node dev-worker2 gpu-").ok())
            .map(drop)
    });
    cases.case("node-cordoned", |cases| {
        cases.cluster.kubectl("cordon dev-worker2").ok()?;
        cases.cause_and_fix("node-cordoned", QUICK, pinned()).map(drop)
    });
    let asking = |resources: Value, script| [app("x", script, |pod| pod["containers"][0]["resources"] = resources)];
    cases.case("resources", |cases| {
        cases.cause_and_fix("resources", QUICK, asking(json!({ "requests": { "cpu": 5000 } }), "")).map(drop)
    });
    cases.case("pod-out-of-memory", |cases| {
        let greedy = asking(json!({ "limits": { "memory": "32Mi" } }), "dd if=/dev/zero of=/dev/null bs=40M count=1");
        cases.cause_and_fix("pod-out-of-memory", QUICK, greedy).map(drop)
    });
    cases.case("spread", |cases| {
        let rule =
            json!({ "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule" });
        cases.cause_and_fix("spread", QUICK, set("topologySpreadConstraints", json!([rule]))).map(drop)
    });
}

fn volumes(cases: &mut Cases) {
    let (user, no_chown) =
        (json!({ "runAsUser": 999, "runAsGroup": 999 }), json!({ "capabilities": { "drop": ["CHOWN"] } }));
    let (write, direct) = (
        "dd if=/dev/zero of=/data/table bs=4k count=64",
        "dd if=/dev/zero of=/data/ibdata1 bs=4k count=1 oflag=direct",
    );
    let empty = "[ -z \"$(ls -A /data)\" ] || { echo the data directory has files in it; exit 1; }";
    for (id, preparation, script, context) in [
        ("volume-no-direct-io", "mount -t ramfs none $f", direct, Value::Null),
        ("volume-full", "mount -t tmpfs -o size=64k none $f", write, Value::Null),
        ("volume-read-only", "mount -t tmpfs -o ro none $f", write, Value::Null),
        ("volume-not-writable", "chmod 755 $f", write, user),
        ("volume-chown", "chown 999 $f", "[ $(id -u) != 0 ] || chown 999:999 /data", no_chown),
        ("volume-not-empty", "mkdir $f/lost+found", empty, Value::Null),
    ] {
        cases.case(id, |cases| {
            cases.cluster.on_node("worker1", &format!("f=/var/tmp/{id}; mkdir $f; {preparation}")).ok()?;
            let mut objects = by_hand(&format!("/var/tmp/{id}"), "dev-worker1", script);
            objects[0]["spec"]["template"]["spec"]["containers"][0]["securityContext"] = context;
            let finding = cases.with(objects, || {
                let finding = cases.fix(id, "pvc data")?;
                cases.cluster.await_deployment("x")?;
                // The old volume stays, and one in memory is a finding of its own.
                if preparation.starts_with("mount") {
                    cases.name("volume-not-durable", QUICK)?;
                    cases.cluster.kubectl("delete pvc/data pv/disk").ok()?;
                }
                cases.await_health(QUICK).map(|()| finding)
            });
            cases.cluster.kubectl("delete pvc --all").ok()?;
            let finding = finding?;
            same!((&finding["certainty"], &finding["symptoms"][0]["id"]), (&json!("proved"), &json!("pod-crashing")));
            mentions!(finding["evidence"].to_string(), "access modes are not the cause");
            same!(cases.cluster.on_node("worker1", &format!("find /var/tmp/{id} -name '.kubewright*'")).ok()?, "");
            Ok(())
        });
    }
    cases.case("nfs-service-name", |cases| {
        let service = object("v1", "Service", "nas", json!({ "ports": [{ "port": 2049 }] }));
        let user = app("x", "", |pod| {
            mount(pod, json!({ "nfs": { "server": "nas.default.svc.cluster.local", "path": "/" } }))
        });
        let finding = cases.with([service, user], || cases.name("nfs-service-name", QUICK))?;
        mentions!(super::command_of(&finding)?, r#""server":"10.96."#);
        Ok(())
    });
}

fn images(cases: &mut Cases) {
    let of = |image: &str| [app("x", "", |pod| pod["containers"][0]["image"] = json!(image))];
    for image in ["registry.outside.test:1/built:1", "registry.outside.test:1/built"] {
        cases.case(image, |cases| {
            cases.cluster.make_image(image, image.rsplit('/').next().unwrap_or_default())?;
            cases.cause_and_fix("image-not-loaded", QUICK, of(image)).map(drop)
        });
    }
    cases.case("--fix", |cases| {
        let image = "registry.outside.test:1/built:2";
        cases.cluster.make_image(image, "2")?;
        cases.with(of(image), || {
            same!(cases.name("image-not-loaded", QUICK)?["fixes"][0]["safe"], json!(true));
            mentions!(
                cases.cluster.kubewright("doctor --no-probes --fix --dry-run").says(4)?,
                "would take",
                "dev-worker2"
            );
            mentions!(
                String::from_utf8(cases.cluster.kubewright("doctor --no-probes --fix").finish(b"")?.stderr)?,
                "the images are loaded"
            );
            cases.cluster.await_deployment("x")
        })
    });
    cases.case("registry-authority", |cases| {
        let mut registry = Registry::start()?;
        let guarded = registry.guarded(Login::Password)?;
        let finding = cases.with(of(&format!("{guarded}/app:1")), || cases.name("registry-authority", QUICK))?;
        same!((&finding["fixes"][0]["safe"], &finding["fixes"][0]["loosensSecurity"]), (&json!(false), &json!(true)));
        Ok(())
    });
    cases.case("image-architecture", |cases| {
        // Byte 18 of a program names its processor, and this is one that no kernel has an emulator for.
        let mut program = std::fs::read(crate::lab::static_busybox()?)?;
        program[18] = 5;
        cases.cluster.user.write("foreign/bin/busybox", program)?;
        tool("sh -c")
            .arg("tar -C foreign --mode 755 -c . | docker import - foreign:1")
            .current_dir(cases.cluster.user.home())
            .ok()?;
        cases.cluster.kubewright("load docker-image foreign:1").ok()?;
        cases.with(of("foreign:1"), || cases.name("image-architecture", QUICK)).map(drop)
    });
}

fn ingress(cases: &mut Cases) {
    let whole = || {
        let backend = json!({ "service": { "name": "front", "port": { "number": 80 } } });
        let rule = json!({ "http": { "paths": [{ "path": "/", "pathType": "Prefix", "backend": backend }] } });
        let elsewhere = json!({ "type": "ExternalName", "externalName": "cookies.default.svc.cluster.local", "ports": [{ "port": 80 }] });
        [
            object(
                "networking.k8s.io/v1",
                "Ingress",
                "shop",
                json!({ "ingressClassName": "traefik", "rules": [rule] }),
            ),
            object("v1", "Service", "front", elsewhere),
            object(
                "v1",
                "Service",
                "cookies",
                json!({ "selector": { "app": "cookies" }, "ports": [{ "port": 80, "targetPort": 8080 }] }),
            ),
            app("cookies", "", |_| ()),
        ]
    };
    let answers = |cases: &Cases| {
        eventually("the page comes", || {
            ensure!(tool("curl -fsS --max-time 2 http://127.0.0.1:18080/").ok()? == "cookies\n");
            Ok(())
        })?;
        cases.await_health(QUICK)
    };
    cases.case("ingress-class", |cases| {
        cases
            .cluster
            .apply(&list(whole()))
            .and_then(|()| cases.fix("ingress-class", QUICK))
            .and_then(|_| answers(cases))
    });
    for (id, index, pointer, value) in [
        ("ingress-service", 1, "/spec/externalName", json!("cookie.default.svc.cluster.local")),
        ("ingress-port", 0, "/spec/rules/0/http/paths/0/backend/service/port/number", json!(8080)),
        ("service-selector", 2, "/spec/selector/app", json!("cookie")),
        ("service-port-name", 2, "/spec/ports/0/targetPort", json!("http")),
        ("service-target-port", 2, "/spec/ports/0/targetPort", json!(80)),
    ] {
        cases.case(id, |cases| {
            let mut objects = whole();
            objects[index].pointer_mut(pointer).into_iter().for_each(|field| *field = value.clone());
            cases.cluster.apply(&list(objects))?;
            cases.fix(id, if id == "service-target-port" { "" } else { QUICK }).and_then(|_| answers(cases))
        });
    }
    cases.case("ingress-certificate", |cases| {
        let mut objects = whole();
        objects[0]["spec"]["tls"] = json!([{ "secretName": "shop" }]);
        let request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout tls.key -out tls.crt";
        tool(request).current_dir(cases.cluster.user.home()).ok()?;
        cases.cluster.apply(&list(objects))?;
        cases.fix("ingress-certificate", QUICK).and_then(|_| cases.await_health(QUICK))?;
        cases.cluster.apply(&list(whole()))
    });
    cases.case("ingress-host-port", |cases| {
        cases.cluster.kubewright("install addon ingress --node-selector kubernetes.io/hostname=dev-worker2").ok()?;
        cases.fix("ingress-host-port", QUICK).and_then(|_| answers(cases))
    });
}
