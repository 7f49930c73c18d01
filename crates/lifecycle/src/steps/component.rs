//! Applying components to a node. The mark is written last, so it stands only for finished work.

use kw_host::{Command, File};

use super::NodeSession;
use crate::Result;
use crate::render::{Change, Component};

impl NodeSession<'_> {
    pub(super) fn needs(&self, component: &Component) -> bool {
        component.change(&self.facts) == Change::Write
    }

    /// Enables the services and starts them. Those whose files changed take them up.
    pub(super) async fn activate(&self, components: &[&Component]) -> Result<()> {
        let mut command = Command::script("activate-services", include_str!("activate.sh"));
        for component in components {
            let verb = if self.needs(component) { "renew" } else { "start" };
            command = command.args(component.unit.map(|unit| format!("{verb}:{unit}.service")));
            command = command.args(component.obsolete(&self.facts).iter().map(|path| format!("remove:{path}")));
        }
        self.host.run(&command).await?;
        Ok(())
    }

    pub(super) async fn mark(&self, components: &[&Component]) -> Result<()> {
        let marks: Vec<File> = components.iter().map(|component| component.mark()).collect();
        Ok(self.host.write(&marks).await?)
    }
}
