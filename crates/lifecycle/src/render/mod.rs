//! From the record and a node's facts to what should exist. Pure functions, which the planner uses
//! to compare and the steps use to act.

pub mod addons;
pub mod audit;
mod balancers;
mod component;
mod containerd;
pub mod edits;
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

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};

pub use component::{Change, Component};

use kw_spec::PROXY_PORT;

/// In a `.yaml` template, every value is written as JSON, so it stays a value.
pub(crate) fn fill(name: &str, template: &str, values: &serde_json::Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.render_named_str(name, template, Serde(values))
}

macro_rules! template {
    ($name:literal, $values:expr) => {
        $crate::render::fill(
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/render/templates/", $name)),
            $values,
        )
        .expect("tests render every template")
    };
}
pub(crate) use template;
