//! Faults in what users apply: claims, volumes, scheduling, images, Services and Ingresses.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Ward, app, list, object, three_nodes};
use crate::lab::registry::{Door, Registry};
use crate::lab::{Run, eventually, tool};
use crate::{mentions, same};

pub(super) const QUICK: &str = "--no-probes";

pub fn faults() -> Result<()> {
    let mut ward = Ward { cluster: three_nodes()?, failures: Vec::new() };
    println!();
    claims(&mut ward);
    scheduling(&mut ward);
    volumes(&mut ward);
    images(&mut ward);
    ingress(&mut ward);
    ward.case("a folder of this machine", |ward| {
        ward.cluster.user.write("stores/index.html", "from the host")?;
        let source = json!({ "hostPath": { "path": ward.cluster.user.path("stores"), "type": "Directory" } });
        ward.treat("path-not-shared", QUICK, [app("x", "grep host /data/index.html", |pod| mount(pod, source))])
            .map(drop)
    });
    ward.close()
}

impl Ward {
    /// Applies objects, runs `work`, and removes them whatever happens.
    fn with<T>(&self, objects: impl IntoIterator<Item = Value>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let all = list(objects);
        let outcome = self.cluster.apply(&all).and_then(|()| work());
        self.cluster.kubectl("delete --ignore-not-found --cascade=foreground -f -").given(all.to_string())?;
        outcome
    }

    /// For objects with a Deployment `x`, which must run in the end.
    fn treat(&self, id: &str, flags: &str, objects: impl IntoIterator<Item = Value>) -> Result<Value> {
        self.with(objects, || {
            let finding = self.cure(id, flags)?;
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

pub(super) fn claim(name: &str, class: &str, mode: &str) -> Value {
    let spec =
        json!({ "storageClassName": class, "accessModes": [mode], "resources": { "requests": { "storage": "1Gi" } } });
    object("v1", "PersistentVolumeClaim", name, spec)
}

/// As in the question about MySQL: a class that makes nothing, a local volume, and a claim, all for many writers.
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
    [user, claim("data", "by-hand", "ReadWriteMany"), object("v1", "PersistentVolume", "disk", volume), class]
}

fn claims(ward: &mut Ward) {
    type Spoil = fn(&mut Value, &mut Value);
    let spoiled: [(&str, Spoil); 8] = [
        ("claim-access-mode", |claim, _| claim["accessModes"] = json!(["ReadWriteOnce"])),
        ("claim-size", |claim, _| claim["resources"]["requests"]["storage"] = json!("1100M")),
        ("claim-selector", |claim, _| claim["selector"] = json!({ "matchLabels": { "speed": "fast" } })),
        ("claim-class", |claim, _| claim["storageClassName"] = json!("by-hnad")),
        ("claim-refused", |claim, _| claim["storageClassName"] = json!("standard")),
        ("claim-no-volume", |claim, volume| {
            (claim["accessModes"], volume["storageClassName"]) = (json!(["ReadWriteOnce"]), json!("other"));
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
        ward.case(id, |ward| {
            let [user, mut claim, mut volume, class] = by_hand("/var/tmp", "dev-worker1", "");
            spoil(&mut claim["spec"], &mut volume["spec"]);
            ward.treat(id, QUICK, [class, volume, claim, user]).map(drop)
        });
    }
    ward.case("a claim that no pod uses yet", |ward| {
        ward.with([claim("idle", "standard", "ReadWriteOnce")], || {
            mentions!(ward.cluster.kubewright("doctor pvc idle").ok()?, "no pod uses it yet", "no fault found");
            mentions!(ward.cluster.kubewright("doctor pvc other/idle").says(2)?, "there is no pvc other/idle");
            Ok(())
        })
    });
    ward.case("path-missing", |ward| {
        ward.treat("path-missing", QUICK, by_hand("/c/k/it's $(here)", "dev-worker1", "")).map(drop)
    });
}

fn scheduling(ward: &mut Ward) {
    let set = |field: &str, value: Value| [app("x", "", |pod| pod[field] = value)];
    let pinned = || set("nodeSelector", json!({ "kubernetes.io/hostname": "dev-worker2" }));
    ward.case("node-selector", |ward| {
        ward.treat("node-selector", QUICK, set("nodeSelector", json!({ "apps-node": "true" }))).map(drop)
    });
    ward.case("taint", |ward| {
        ward.cluster.kubectl("taint node dev-worker2 gpu=big:NoSchedule").ok()?;
        ward.treat("taint", QUICK, pinned()).and(ward.cluster.kubectl("taint node dev-worker2 gpu-").ok()).map(drop)
    });
    ward.case("node-cordoned", |ward| {
        ward.cluster.kubectl("cordon dev-worker2").ok()?;
        ward.treat("node-cordoned", QUICK, pinned()).map(drop)
    });
    let asking = |resources: Value, script| [app("x", script, |pod| pod["containers"][0]["resources"] = resources)];
    ward.case("resources", |ward| {
        ward.treat("resources", QUICK, asking(json!({ "requests": { "cpu": 5000 } }), "")).map(drop)
    });
    ward.case("pod-out-of-memory", |ward| {
        let greedy = asking(json!({ "limits": { "memory": "32Mi" } }), "dd if=/dev/zero of=/dev/null bs=40M count=1");
        ward.treat("pod-out-of-memory", QUICK, greedy).map(drop)
    });
    ward.case("spread", |ward| {
        let rule =
            json!({ "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule" });
        ward.treat("spread", QUICK, set("topologySpreadConstraints", json!([rule]))).map(drop)
    });
}

fn volumes(ward: &mut Ward) {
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
        ward.case(id, |ward| {
            ward.cluster.on_node("worker1", &format!("f=/var/tmp/{id}; mkdir $f; {preparation}")).ok()?;
            let mut objects = by_hand(&format!("/var/tmp/{id}"), "dev-worker1", script);
            objects[0]["spec"]["template"]["spec"]["containers"][0]["securityContext"] = context;
            let finding = ward.with(objects, || {
                let finding = ward.cure(id, "pvc data")?;
                ward.cluster.await_deployment("x")?;
                // The old volume stays, and one in memory is a finding of its own.
                if preparation.starts_with("mount") {
                    ward.name("volume-not-durable", QUICK)?;
                    ward.cluster.kubectl("delete pvc/data pv/disk").ok()?;
                }
                ward.await_health(QUICK).map(|()| finding)
            });
            ward.cluster.kubectl("delete pvc --all").ok()?;
            let finding = finding?;
            same!((&finding["certainty"], &finding["symptoms"][0]["id"]), (&json!("proved"), &json!("pod-crashing")));
            mentions!(finding["evidence"].to_string(), "access modes are not the cause");
            same!(ward.cluster.on_node("worker1", &format!("find /var/tmp/{id} -name '.kubewright*'")).ok()?, "");
            Ok(())
        });
    }
    ward.case("nfs-service-name", |ward| {
        let service = object("v1", "Service", "nas", json!({ "ports": [{ "port": 2049 }] }));
        let user = app("x", "", |pod| {
            mount(pod, json!({ "nfs": { "server": "nas.default.svc.cluster.local", "path": "/" } }))
        });
        let finding = ward.with([service, user], || ward.name("nfs-service-name", QUICK))?;
        mentions!(super::command_of(&finding)?, r#""server":"10.96."#);
        Ok(())
    });
}

fn images(ward: &mut Ward) {
    let of = |image: &str| [app("x", "", |pod| pod["containers"][0]["image"] = json!(image))];
    for image in ["registry.outside.test:1/built:1", "registry.outside.test:1/built"] {
        ward.case(image, |ward| {
            ward.cluster.make_image(image, image.rsplit('/').next().unwrap_or_default())?;
            ward.treat("image-not-loaded", QUICK, of(image)).map(drop)
        });
    }
    ward.case("--fix", |ward| {
        let image = "registry.outside.test:1/built:2";
        ward.cluster.make_image(image, "2")?;
        ward.with(of(image), || {
            same!(ward.name("image-not-loaded", QUICK)?["fixes"][0]["safe"], json!(true));
            mentions!(
                ward.cluster.kubewright("doctor --no-probes --fix --dry-run").says(4)?,
                "would take",
                "dev-worker2"
            );
            mentions!(
                String::from_utf8(ward.cluster.kubewright("doctor --no-probes --fix").finish(b"")?.stderr)?,
                "the images are loaded"
            );
            ward.cluster.await_deployment("x")
        })
    });
    ward.case("registry-authority", |ward| {
        let mut registry = Registry::start()?;
        let door = registry.door(Door::Password)?;
        let finding = ward.with(of(&format!("{door}/app:1")), || ward.name("registry-authority", QUICK))?;
        same!((&finding["fixes"][0]["safe"], &finding["fixes"][0]["loosensSecurity"]), (&json!(false), &json!(true)));
        Ok(())
    });
    ward.case("image-architecture", |ward| {
        // Byte 18 of a program names its processor, and this is one that no kernel has an emulator for.
        let mut program = std::fs::read(crate::lab::static_busybox()?)?;
        program[18] = 5;
        ward.cluster.user.write("foreign/bin/busybox", program)?;
        tool("sh -c")
            .arg("tar -C foreign --mode 755 -c . | docker import - foreign:1")
            .current_dir(ward.cluster.user.home())
            .ok()?;
        ward.cluster.kubewright("load docker-image foreign:1").ok()?;
        ward.with(of("foreign:1"), || ward.name("image-architecture", QUICK)).map(drop)
    });
}

fn ingress(ward: &mut Ward) {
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
    let answers = |ward: &Ward| {
        eventually("the page comes", || {
            ensure!(tool("curl -fsS --max-time 2 http://127.0.0.1:18080/").ok()? == "cookies\n");
            Ok(())
        })?;
        ward.await_health(QUICK)
    };
    ward.case("ingress-class", |ward| {
        ward.cluster.apply(&list(whole())).and_then(|()| ward.cure("ingress-class", QUICK)).and_then(|_| answers(ward))
    });
    for (id, index, pointer, value) in [
        ("ingress-service", 1, "/spec/externalName", json!("cookie.default.svc.cluster.local")),
        ("ingress-port", 0, "/spec/rules/0/http/paths/0/backend/service/port/number", json!(8080)),
        ("service-selector", 2, "/spec/selector/app", json!("cookie")),
        ("service-port-name", 2, "/spec/ports/0/targetPort", json!("http")),
        ("service-target-port", 2, "/spec/ports/0/targetPort", json!(80)),
    ] {
        ward.case(id, |ward| {
            let mut objects = whole();
            objects[index].pointer_mut(pointer).into_iter().for_each(|field| *field = value.clone());
            ward.cluster.apply(&list(objects))?;
            ward.cure(id, if id == "service-target-port" { "" } else { QUICK }).and_then(|_| answers(ward))
        });
    }
    ward.case("ingress-certificate", |ward| {
        let mut objects = whole();
        objects[0]["spec"]["tls"] = json!([{ "secretName": "shop" }]);
        let request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout tls.key -out tls.crt";
        tool(request).current_dir(ward.cluster.user.home()).ok()?;
        ward.cluster.apply(&list(objects))?;
        ward.cure("ingress-certificate", QUICK).and_then(|_| ward.await_health(QUICK))?;
        ward.cluster.apply(&list(whole()))
    });
    ward.case("ingress-host-port", |ward| {
        ward.cluster.kubewright("install addon ingress --node-selector kubernetes.io/hostname=dev-worker2").ok()?;
        ward.cure("ingress-host-port", QUICK).and_then(|_| answers(ward))
    });
}
