//! What features render with. Rendering is pure: the planner uses it to compare, and the steps to act.

mod component;
pub mod edits;
pub mod patches;

use kw_packages::{NodeImage, PackageSet};
use kw_spec::Node;
use minijinja::UndefinedBehavior;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;

use crate::Result;
use crate::facts::Facts;
use crate::state::ClusterState;

pub use self::component::{Change, Component};
pub use self::edits::{Merged, drops_encryption, merge_pod, merge_toml};
pub use self::patches::Patched;

/// In a `.yaml` template, every value is written as JSON, so it stays a value.
pub struct Template<'a> {
    name: &'a str,
    pub environment: minijinja::Environment<'a>,
}

impl<'a> Template<'a> {
    pub fn compile(name: &'a str, source: &'a str) -> Result<Self, minijinja::Error> {
        let mut environment = minijinja::Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build();
        environment.set_syntax(syntax.expect("the delimiters are the default ones"));
        environment.add_template(name, source)?;
        Ok(Self { name, environment })
    }

    pub fn fill(&self, values: &impl serde::Serialize) -> Result<String, minijinja::Error> {
        self.environment.get_template(self.name)?.render(Serde(values))
    }
}

/// Fills a template that lies beside the caller's file. It is compiled once.
#[macro_export]
macro_rules! template {
    ($name:literal, $values:expr) => {
        $crate::template!($name, include_str!($name), $values)
    };
    ($name:literal, $source:expr, $values:expr) => {{
        static COMPILED: std::sync::LazyLock<$crate::render::Template> = std::sync::LazyLock::new(|| {
            $crate::render::Template::compile($name, $source).expect("tests compile every template")
        });
        COMPILED.fill($values).expect("tests render every template")
    }};
}

/// All that a node's rendering depends on.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub state: &'a ClusterState,
    pub packages: &'a PackageSet,
    pub node: &'a Node,
    pub facts: &'a Facts,
}

impl NodeView<'_> {
    /// In a container on cgroup v1, systemd now and then removes a pod's group while the kubelet is
    /// making it, and the pod waits out a back-off. There the kubelet manages its groups itself.
    pub fn uses_systemd_cgroups(&self) -> bool {
        !(self.facts.shares_kernel && self.facts.cgroup_v1)
    }

    pub fn has_programs(&self) -> bool {
        self.facts.has(self.packages)
    }

    pub fn lacks_any(&self, mut images: impl Iterator<Item = NodeImage>) -> bool {
        self.facts.images.as_ref().is_none_or(|installed| images.any(|image| !image.is_among(installed)))
    }
}
