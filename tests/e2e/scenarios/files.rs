//! What needs no engine: files, flags and records.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::lab::{Run, User, repository, tool};
use crate::{mentions, same};

pub fn cluster_files() -> Result<()> {
    let user = User::new()?;
    let sample = user.kubewright("init shop").ok()?;
    let model = user.kubewright("validate -f - -o json").given(&sample)?;
    let parsed: serde_json::Value = serde_json::from_str(&model)?;
    same!(parsed["nodes"][2]["name"], json!("shop-worker2"));
    same!(parsed["kubernetesVersion"], user.kubewright("version -o json").json()?["defaultKubernetesVersion"]);

    let notepad: Vec<u8> =
        format!("\u{FEFF}{}", sample.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    user.write("notepad.yaml", notepad)?;
    same!(user.kubewright("validate -f notepad.yaml -o json").ok()?, model);

    user.write("project/c.yaml", format!("{sample}storage: {{share: data}}\n"))?;
    let share = user.home().canonicalize()?.join("project/data");
    same!(user.kubewright("validate -f project/c.yaml -o json").json()?["storage"]["share"], json!(share));

    refusals(&user)?;
    same!(user.kubewright("schema").json()?["required"], json!(["apiVersion", "kind"]));
    Ok(())
}

/// `validate` refuses what a creation would, and quotes no password.
fn refusals(user: &User) -> Result<()> {
    let patch = |operations: &str| format!("patches: [{{target: KubeletConfiguration, operations: [{operations}]}}]");
    let copies = String::from_iter((0..30).map(|number| format!(", {{op: copy, from: /a, path: /a/b{number}}}")));
    let template = |text: &str| format!("api: {{proxyTemplate: {}}}", json!(text));
    let doubling = "{% set own = namespace(text='a') %}{% for _ in range(60) %}{% set own.text = own.text ~ own.text %}{% endfor %}";
    let endless = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}";
    for (body, words) in [
        (patch("{op: remove, path: /nope}"), "operation 1 fails at /nope"),
        (patch("{op: test, path: /kind, value: SESAME}"), "value did not match"),
        (patch("{op: SESAME, path: /a}"), "operation 1 is malformed"),
        (patch(&format!("{{op: add, path: /a, value: {{x: 1}}}}{copies}")), "larger than 1 MiB"),
        (template(endless), "loops too long"),
        (template(doubling), "too much text"),
        (template("{{ 'a' * 99000000 }}"), "too much text"),
        (template("bind :7443\nstats auth a:b{{SESAME}}"), "undefined value on its line 2"),
        (template("bind :6443"), "does not listen on port 7443"),
        ("registries: [{name: r.example, username: u}]".into(), "no password"),
        ("registries: [{name: r.example, username: u, password: a,SESAME}]".into(), "single quotes"),
        ("registries: [{name: 'https://u:SESAME@r.example'}]".into(), "not a valid registry"),
        ("storage: {exports: [{host: nas, path: /var/a}]}".into(), "has no node nas"),
        ("network: {ipFamily: ipv6}\naddons: {registry: {}}".into(), "needs IPv4"),
    ] {
        let file = format!("apiVersion: kubewright/v1\nkind: Cluster\n{body}\n");
        let said = user.kubewright("validate -v 3 -f -").ends(2, file.as_bytes())?.1;
        ensure!(said.contains(words) && !said.contains("SESAME"), "{body}: {said}");
    }
    user.write("endless.j2", endless)?;
    mentions!(user.kubewright("create cluster -t endless.j2").says(2)?, "loops too long");

    for login in ["u:SESAME", "u:12/SESAME", "u:SESAME SESAME@#"] {
        let url = format!("https://{login}@127.0.0.1:1");
        for flag in [
            "change config --registry",
            "import a.tar --push",
            "export bundle --image",
            "create cluster --image",
            "get",
        ] {
            let said = user.kubewright(flag).arg(&url).says(2)?;
            ensure!(said.contains("[hidden]@127.0.0.1") && !said.contains("SESAME"), "{flag}: {said}");
        }
    }
    Ok(())
}

pub fn bad_usage() -> Result<()> {
    let user = User::new()?;
    user.write("typo.yaml", "apiVersion: kubewright/v1\nkind: Cluster\nnode: []\n")?;
    for (arguments, words) in [
        ("apply -f typo.yaml", "error: typo.yaml:3: unknown field `node`\nhint: did you mean `nodes`?"),
        ("apply -f absent.yaml", "could not read absent.yaml"),
        ("validate -f /dev/zero", "larger than 8 MiB"),
        ("create cluster --kubernetes-version 1.99.0", "1.33.4, 1.34.3"),
        ("create cluster ../up", "not a valid cluster name"),
        ("create cluster --nodes 2 --control-planes 3", "counts the control planes"),
        ("create cluster --share /etc", "would hide"),
        ("pull maintenance emacs", "no package emacs"),
    ] {
        mentions!(user.kubewright(arguments).says(2)?, words);
    }
    mentions!(user.kubewright("status absent").says(1)?, "no cluster named absent");
    mentions!(user.kubewright("delete cluster -v 1").says(0)?, "no cluster named dev");
    same!(user.kubewright("get clusters").ok()?, "");
    Ok(())
}

/// A user whose state was written in format version 1.
pub fn user_with_released_state() -> Result<User> {
    let user = User::new()?;
    tool("cp -r").arg(repository().join("tests/fixtures/format-1/.")).arg(user.home()).ok()?;
    user.write(".config/kubewright/key", user.read("key")?)?;
    Ok(user)
}

pub fn released_state() -> Result<()> {
    let user = user_with_released_state()?;
    same!(user.kubewright("get cluster sample -o yaml").ok()?, user.read("sample.yaml")?);
    same!(user.kubewright("get cluster hosts -o yaml").ok()?, user.read("hosts.yaml")?);
    same!(user.kubewright("change config hosts --dry-run").ok()?, user.read("state/hosts/clusterStorage.yaml")?);
    mentions!(user.kubewright("upgrade apply -v 1.33.4 hosts").says(3)?, "cannot go down");
    same!(user.kubewright("upgrade apply -v1.34.3 hosts -o json").json()?["steps"], json!([]));
    user.kubewright("change config hosts --sudo false").ok()?;
    mentions!(user.read("state/hosts/clusterStorage.yaml")?, "sudo: false");
    mentions!(user.kubewright("get cluster hosts -o yaml").ok()?, "sudo: false");
    user.kubewright("delete cluster hosts --forget --yes").ok()?;
    same!(user.kubewright("get nodes sample").ok()?, "sample-cp1\nsample-worker1\n");
    let kubeconfig = user.kubewright("get kubeconfig sample -o json").json()?;
    same!(kubeconfig["clusters"][0]["cluster"]["server"], json!("https://127.0.0.1:26443"));
    // "-----BEGIN PRIVATE KEY", in base64.
    mentions!(kubeconfig["users"][0]["user"]["client-key-data"].to_string(), "LS0tLS1CRUdJTiBQUklWQVRFIEtF");

    user.kubewright("export kubeconfig").ok()?;
    std::fs::remove_file(user.path(".config/kubewright/key"))?;
    mentions!(user.kubewright("get kubeconfig sample").says(1)?, "KUBEWRIGHT_KEY_FILE");
    let record = user.read("state/sample/cluster.json")?;
    user.write("state/sample/cluster.json", record.replace("\"formatVersion\": 1", "\"formatVersion\": 99"))?;
    mentions!(user.kubewright("get cluster sample").says(1)?, "format version 99", "newer kubewright");

    // Neither a lost key nor a broken kubeconfig stands in the way of removal.
    user.write("state/sample/cluster.json", record)?;
    user.write(".kube/config", "clusters: [")?;
    mentions!(user.kubewright("delete cluster sample --forget").says(0)?, "may remain in a kubeconfig");
    same!(user.kubewright("get clusters").ok()?, "");
    Ok(())
}
