//! From the record and a node's facts to what should exist. Pure functions, which the planner uses
//! to compare and the steps use to act.

pub mod addons;
pub mod audit;
mod balancers;
mod component;
mod containerd;
pub mod edits;
pub mod etcd;
pub mod firewall;
pub mod ingress;
pub mod kubeadm;
pub mod machines;
pub mod nfs;
pub mod node;
pub mod overlay;
pub mod patches;
pub mod proxy;
pub mod registration;
pub mod registries;
pub mod registry;
pub mod runtime;
mod user_template;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};

pub use component::{Change, Component};

use kw_spec::PROXY_PORT;

/// In a `.yaml` template, every value is written as JSON, so it stays a value.
pub(crate) struct Template<'a> {
    name: &'a str,
    environment: Environment<'a>,
}

impl<'a> Template<'a> {
    pub fn compile(name: &'a str, source: &'a str) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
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

/// For values that fill several templates. Converting them is most of the work of filling one.
fn converted(values: &serde_json::Value) -> minijinja::Value {
    Serde(values).into()
}

/// One of our own, which is compiled once.
macro_rules! template {
    ($name:literal, $values:expr) => {{
        const SOURCE: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/render/templates/", $name));
        static COMPILED: std::sync::LazyLock<$crate::render::Template> = std::sync::LazyLock::new(|| {
            $crate::render::Template::compile($name, SOURCE).expect("tests compile every template")
        });
        COMPILED.fill($values).expect("tests render every template")
    }};
}
pub(crate) use template;
