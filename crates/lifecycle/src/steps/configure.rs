//! The services that the kubelet stands on.

use kw_host::File;

use super::Site;
use crate::Result;
use crate::render::Change;

pub async fn run(site: &Site<'_>) -> Result<()> {
    let components = site.view()?.foundations();
    let changed: Vec<_> = components.iter().filter(|component| component.change(&site.facts) != Change::None).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let files: Vec<File> = changed
        .iter()
        .filter(|component| site.needs(component))
        .flat_map(|component| component.files.clone())
        .collect();
    site.host.write(&files).await?;
    site.activate(&changed).await?;
    site.mark(&changed).await
}
