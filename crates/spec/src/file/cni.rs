//! A CNI plugin's parameters, as LIMA writes them.

use serde::Deserialize;

use crate::yaml::Source;
use crate::yaml::values::{optional_number, or_default};
use crate::{FileError, Network, Plugin, Secret};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PluginParameters {
    pub weave_password: Option<Secret>,
    #[serde(deserialize_with = "optional_number")]
    pub mtu: Option<std::num::NonZeroU16>,
}

impl PluginParameters {
    /// The file of `install overlay -f`.
    pub fn read(name: &str, bytes: &[u8], plugin: Plugin) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct File {
            api_version: String,
            #[serde(default, deserialize_with = "or_default")]
            parameters: PluginParameters,
        }
        let source = Source::private(name, bytes)?;
        source.check_passwords()?;
        let File { api_version, parameters } = source.parse()?;
        if api_version != plugin.api_version() {
            let hint = format!("its file starts with `apiVersion: {}`", plugin.api_version());
            return Err(source.error_at("apiVersion", format!("these are not parameters of {plugin}"), hint));
        }
        let mut network = Network::default();
        parameters.clone().apply(plugin, &mut network);
        network.check_plugin().map_err(|problem| {
            source.error_at(&format!("parameters.{}", Self::field_for(&problem.field)), problem.message, problem.hint)
        })?;
        Ok(parameters)
    }

    /// What one of the model's fields is called here.
    pub(crate) fn field_for(field: &str) -> &'static str {
        if field.ends_with("mtu") { "mtu" } else { "weavePassword" }
    }

    pub fn apply(self, plugin: Plugin, network: &mut Network) {
        (network.plugin, network.plugin_password, network.mtu) =
            (plugin, self.weave_password, self.mtu.or(network.mtu));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_password_is_refused_at_its_line_and_not_shown() {
        let read = |password: &str| {
            let text = format!("apiVersion: lima/weave/v1alpha1\nparameters:\n  weavePassword: {password}\n");
            PluginParameters::read("p.yaml", text.as_bytes(), Plugin::Weave)
        };
        assert_eq!(read("012345678").unwrap().weave_password, Some(Secret::new("012345678")));
        assert!(read("''").is_ok() && read("").is_ok());
        for bad in ["tooShort", "has-a-hyphen", &"a".repeat(129)] {
            let error = read(bad).unwrap_err();
            assert!(error.line == Some(3) && !format!("{error:?}").contains(bad), "{error:?}");
        }
    }
}
