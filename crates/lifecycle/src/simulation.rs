//! An upgrade on the fake, whose hosts remember their files and whose API remembers its Nodes, cut
//! off at one point after another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kube::client::Body;
use kw_host::fake::Fake;
use kw_packages::{Cache, Digest, PackageSet};
use kw_spec::{Runtime, Version};
use kw_state::Home;
use serde_json::{Value, json};

use crate::record::Goal;
use crate::render::kubeadm::CONFIG;
use crate::{ClusterState, Context, Event, Reporter, Step, apply, plan, resolve, testing};

const FROM: Version = Version::new(1, 33, 4);
const TO: Version = Version::new(1, 34, 3);

fn payload(version: Version) -> PackageSet {
    PackageSet { id: version.to_string(), kubernetes: version, ..testing::payload() }
}

type Files<'a> = BTreeMap<&'a str, &'a [u8]>;

fn version_in(files: &Files, path: &str) -> Version {
    if files.get(path).is_some_and(|text| String::from_utf8_lossy(text).contains(&TO.to_string())) { TO } else { FROM }
}

struct World {
    fake: Fake,
    record: ClusterState,
    nodes: Arc<Mutex<BTreeMap<String, Value>>>,
    folder: tempfile::TempDir,
}

impl World {
    /// The operator has cordoned the second worker.
    fn new() -> Self {
        let (mut record, _) = testing::healthy(1, 2);
        (record.spec.kubernetes_version, record.payload) = (FROM, Some(payload(FROM)));
        let node = |name: String| {
            let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
            (
                name.clone(),
                json!({ "metadata": { "name": name }, "spec": { "unschedulable": name.ends_with('2') }, "status": status }),
            )
        };
        let nodes: Arc<Mutex<BTreeMap<_, _>>> =
            Arc::new(Mutex::new(record.spec.nodes.iter().map(|own| node(own.name.to_string())).collect()));

        let fake = Fake::default();
        fake.answer("gather-facts", |_, files| {
            let marks = files.iter().filter_map(|(path, text)| {
                Some((path.strip_prefix("/etc/kubewright/applied/")?, String::from_utf8_lossy(text)))
            });
            let marks: String = marks
                .flat_map(|(name, text)| {
                    text.lines().map(|line| format!("mark {name}:{line}\nfile {line}\n")).collect::<Vec<_>>()
                })
                .collect();
            format!("active containerd\nactive kubelet\nfile /var/lib/etcd/member/snap/db\n{marks}")
        });
        fake.answer("read-manifests", |_, files| {
            let new =
                format!("metadata: {{name: kube-apiserver, labels: {{version: v{}}}}}", version_in(files, CONFIG));
            let kept = [("live", "/etc/kubernetes/manifests"), ("base", "/etc/kubewright/base")].into_iter();
            let kept =
                kept.filter_map(|(kind, folder)| Some((kind, *files.get(&*format!("{folder}/kube-apiserver.yaml"))?)));
            kept.chain([("new", new.as_bytes())])
                .map(|(kind, text)| format!("{kind} kube-apiserver.yaml {}\n", STANDARD.encode(text)))
                .collect()
        });
        let reports = nodes.clone();
        fake.answer("start-kubelet", move |call, files| {
            let (mut nodes, name) = (reports.lock().unwrap(), call.split(':').next().unwrap());
            let node = nodes.get_mut(name).unwrap();
            assert_eq!(node["spec"]["unschedulable"], true, "the kubelet of {name} was restarted under its pods");
            if name.ends_with("cp1") {
                assert_eq!(
                    version_in(files, "/etc/kubernetes/manifests/kube-apiserver.yaml"),
                    TO,
                    "the kubelet came first"
                );
            }
            let version = version_in(files, "/etc/systemd/system/kubelet.service");
            node["status"]["nodeInfo"] = json!({ "kubeletVersion": format!("v{version}") });
            String::new()
        });
        fake.reply("endpoint status", r#"[{"Status": {"leader": 1}}]"#);

        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("blobs")).unwrap();
        std::fs::write(folder.path().join(format!("blobs/{}", Digest::of(""))), "").unwrap();
        Self { fake, record, nodes, folder }
    }

    /// Nodes are kept. Every other object is there and well, and every other list is empty.
    fn api(&self) -> kube::Client {
        let (fake, nodes) = (self.fake.clone(), self.nodes.clone());
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (fake, nodes) = (fake.clone(), nodes.clone());
            async move {
                let (head, body) = request.into_parts();
                let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
                if let Some(said) = fake.record(&format!("{} {path}", head.method)) {
                    return Err(tower::BoxError::from(said));
                }
                let sent: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
                let mut nodes = nodes.lock().unwrap();
                let answer = match path.strip_prefix("/api/v1/nodes") {
                    Some("") => {
                        let named: Vec<_> =
                            nodes.iter().filter(|(name, _)| query.contains(*name)).map(|(_, node)| node).collect();
                        json!({ "metadata": { "resourceVersion": "1" }, "items": named })
                    }
                    Some(name) => {
                        let node = nodes.get_mut(&name[1..]).unwrap();
                        if head.method == http::Method::PATCH {
                            let ours = sent["metadata"]["annotations"].as_object().unwrap().clone();
                            node["metadata"]["annotations"] =
                                ours.into_iter().filter(|(_, value)| !value.is_null()).collect();
                            node["spec"]["unschedulable"] = sent["spec"]["unschedulable"].clone();
                        }
                        node.clone()
                    }
                    None => {
                        let admins = json!({ "kind": "Group", "name": "kubeadm:cluster-admins" });
                        json!({ "metadata": {}, "items": [], "subjects": [admins] })
                    }
                };
                Ok(http::Response::new(Body::from(answer.to_string().into_bytes())))
            }
        });
        kube::Client::new(service, "default")
    }

    /// One command, of which only the record outlasts it. Returns the steps that it began.
    async fn upgrade(&mut self) -> Vec<(usize, &'static str)> {
        let mut context = testing::context(self.record.clone(), &self.fake);
        context.env.store = Cache::new(self.folder.path().into());
        context.env.home = Home::new(self.folder.path().into(), self.folder.path().join("key"));
        context.env.kubeconfigs = vec![self.folder.path().join("kubeconfig")];
        let control_plane = &self.record.spec.nodes[0];
        context.use_client(control_plane, self.api());
        context.use_host(control_plane, Arc::new(testing::WithSnapshots(context.host(control_plane))));
        context.set_serving(control_plane);
        context.note_fetched(payload(TO));
        let _ = context.facts(control_plane).await;

        let begun = Arc::new(Mutex::new(Vec::new()));
        let (seen, fake) = (begun.clone(), self.fake.clone());
        let reporter: Reporter = Arc::new(move |step: &Step, event| {
            if let Event::Started = event {
                seen.lock().unwrap().push((fake.calls().len(), step.name));
            }
        });
        let _ = run(&context, &self.folder.path().join("backup"), &reporter).await;
        self.record = ClusterState::clone(&context.record());
        begun.lock().unwrap().clone()
    }

    fn check_finished(&self, story: &str) {
        assert_eq!((self.record.spec.kubernetes_version, &self.record.payload), (TO, &Some(payload(TO))), "{story}");
        assert!(self.record.target.is_none() && !self.record.is_mixed(), "{story}");
        assert!(self.folder.path().join("backup").exists(), "{story}");
        for (name, node) in self.nodes.lock().unwrap().iter() {
            assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], "v1.34.3", "{name}, {story}");
            assert_eq!(node["spec"]["unschedulable"], name.ends_with('2'), "{name}, {story}");
        }
    }
}

async fn run(context: &Context, backup: &std::path::Path, reporter: &Reporter) -> crate::Result<()> {
    let goal = Goal { version: TO, runtime: Runtime::Containerd, reinstall: false };
    let hops = resolve::hops(&context.record(), goal, false, &context.env.store)?;
    apply::run(context, &testing::approved(plan::roll_out(&context.record(), &hops, None, backup)), "test", reporter)
        .await
}

/// Each step is cut off before its first call, and again before its last. With the clock paused, a
/// wait for what will never come ends at once.
#[tokio::test(start_paused = true)]
async fn an_upgrade_that_is_killed_at_any_step_finishes_when_run_again() {
    let mut whole = World::new();
    let steps = whole.upgrade().await;
    whole.check_finished("undisturbed");
    assert_eq!(whole.upgrade().await, []);

    let cuts: BTreeMap<usize, &str> =
        steps.iter().flat_map(|&(calls, step)| [(calls.saturating_sub(1), step), (calls, step)]).collect();
    assert!(cuts.len() > 30, "{cuts:?}");
    for (calls, step) in cuts {
        let mut world = World::new();
        world.fake.cut_off_after(Some(calls));
        world.upgrade().await;
        world.fake.cut_off_after(None);
        world.upgrade().await;
        world.check_finished(&format!("cut off after {calls} calls, near {step}"));
    }
}
