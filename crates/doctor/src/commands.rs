//! Fixes as command lines for one cluster. Every word is quoted for the shell.

use kw_host::Command;
use kw_spec::ClusterName;
use serde_json::{Value, json};

use crate::Subject;
use crate::finding::{Fix, Remedy};
use crate::pods::Pod;

/// A program and its arguments, as one line.
pub fn line(words: &[&str]) -> String {
    Command::new(words[0]).args(&words[1..]).to_string()
}

pub fn piped(input: &Value, into: &str) -> String {
    format!("{} | {into}", line(&["printf", "%s", &input.to_string()]))
}

#[derive(Debug, Clone, Default)]
pub enum Commands {
    Ours(ClusterName),
    /// With the flags that make kubectl mean it.
    Others(Vec<String>),
    /// Nothing has been applied yet, so a fix is an edit.
    #[default]
    Files,
}

impl Commands {
    pub fn kubectl(&self, words: &[&str]) -> String {
        let start = match self {
            Self::Ours(name) => Command::new("kubewright").args(["kubectl", "-n", name.as_str(), "--"]),
            Self::Others(flags) => Command::new("kubectl").args(flags),
            Self::Files => Command::new("kubectl"),
        };
        start.args(words).to_string()
    }

    /// `kubectl VERB KIND NAME MORE…`
    pub fn about(&self, verb: &str, subject: &Subject, more: &[&str]) -> String {
        let (namespace, named) = (["--namespace", &subject.namespace], format!("{}/{}", subject.kind, subject.name));
        self.kubectl(
            &[&[verb, &named][..], if subject.namespace.is_empty() { &[][..] } else { &namespace[..] }, more].concat(),
        )
    }

    /// For a fault whose fix is not known.
    pub fn describe(&self, subject: &Subject) -> Fix {
        Fix::run("see more", self.about("describe", subject, &[]))
    }

    fn edit(advice: &str, subject: &Subject, patch: &Value) -> Fix {
        Fix::advice(format!("{advice}: in {subject}, set {patch}"))
    }

    /// With a strategic merge patch.
    pub fn patch(&self, advice: &str, subject: &Subject, patch: &Value) -> Fix {
        match self {
            Self::Files => Self::edit(advice, subject, patch),
            _ => Fix::run(advice, self.about("patch", subject, &["-p", &patch.to_string()])),
        }
    }

    /// For fields that cannot change: the object is deleted, and made again.
    pub fn remake(&self, advice: &str, subject: &Subject, patch: &Value) -> Fix {
        if let Self::Files = self {
            return Self::edit(advice, subject, patch);
        }
        let steps = [
            self.about("get", subject, &["-o", "json"]),
            self.kubectl(&["patch", "--local", "-f", "-", "-o", "json", "-p", &patch.to_string()]),
            self.kubectl(&["replace", "--force", "-f", "-"]),
        ];
        let fix = Fix::run(advice, steps.join(" | "));
        if subject.kind == "pod" {
            return fix.costs("the pod is replaced, and loses what is in no lasting volume");
        }
        // What has been bound since may hold data.
        fix.after(&format!("[ \"$({})\" != Bound ]", self.about("get", subject, &["-o", "jsonpath={.status.phase}"])))
    }

    /// Changes a pod's spec where that is kept.
    pub fn patch_pod(&self, advice: &str, pod: Pod, spec: Value) -> Fix {
        let (owner, template) = (pod.owner(), json!({ "spec": { "template": { "spec": spec } } }));
        match owner.kind.as_str() {
            "pod" => self.remake(advice, &owner, &json!({ "spec": spec })),
            "deployment" | "daemonset" => self.patch(advice, &owner, &template),
            // These do not replace a pod that is not ready.
            "statefulset" | "replicaset" => {
                self.patch(advice, &owner, &template).then(&self.about("delete", pod.subject(), &[]))
            }
            _ => Self::edit(advice, &owner, &spec),
        }
    }

    pub fn on_node(&self, advice: &str, node: &str, script: &str) -> Fix {
        match self {
            Self::Ours(name) => Fix::run(advice, line(&["kubewright", "ssh", "-n", name.as_str(), node, "--", script])),
            _ => Fix::run(advice, script).on(node),
        }
    }

    pub fn remedy(&self, advice: &str, remedy: Remedy) -> Fix {
        let Self::Ours(name) = self else { return Fix::advice(advice) };
        let words: &[&str] = match &remedy {
            Remedy::Start => &["start"],
            Remedy::RenewCertificates => &["renew", "cert"],
            Remedy::LoadImage(image) => &["load", "docker-image", image],
        };
        let command = line(&[&["kubewright"], words, &["--name", name.as_str()]].concat());
        Fix { remedy: Some(remedy), ..Fix::run(advice, command) }
    }
}

impl Fix {
    /// With a second command, which `--fix` has no plan for.
    pub(crate) fn then(self, next: &str) -> Self {
        Self { command: self.command.map(|first| format!("{first} && {next}")), remedy: None, ..self }
    }

    /// With a command before its own. One that has none stays advice.
    pub(crate) fn after(self, first: &str) -> Self {
        Self { command: self.command.map(|next| format!("{first} && {next}")), remedy: None, ..self }
    }
}
