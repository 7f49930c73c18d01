//! Loading users' images into nodes.

use std::path::{Path, PathBuf};

use kw_host::Provider;

use crate::prelude::*;
use crate::workflow::{Draft, Locks, Prepared, Workflow};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageSource {
    /// Images that the engine has, by name.
    Engine(Vec<String>),
    Archives(Vec<PathBuf>),
}

pub struct Load {
    pub source: ImageSource,
    /// With none, all of them.
    pub nodes: Vec<String>,
}

#[async_trait(?Send)]
impl Workflow for Load {
    fn command(&self) -> &'static str {
        "load"
    }

    fn locks(&self) -> Locks {
        Locks::None
    }

    async fn prepare(&self, draft: &mut Draft) -> Prepared {
        let (mut context, Self { source, nodes: names }) = (draft.open().await?, self);
        let state = context.state();
        let mut nodes = names.iter().map(|name| state.find_node(name)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            nodes = state.spec.nodes.iter().collect();
        }
        futures::future::try_join_all(nodes.iter().map(|node| context.reach(node))).await?;
        let source = &match source {
            ImageSource::Engine(images) => find_images(&mut context, images, state.architecture_of(nodes[0])).await?,
            archives => archives.clone(),
        };
        let scratch =
            tempfile::NamedTempFile::new().map_err(kw_state::Error::io("create a file in", &std::env::temp_dir()))?;
        draft.plan = plan(source, &nodes, scratch.path());
        draft.scratch = Some(scratch);
        Ok(Some(context))
    }

    fn summary(&self, _: &ClusterState, took: &str) -> String {
        format!("the images are loaded ({took})")
    }
}

/// On the engine, or else in the cache, where a bundle has put them.
async fn find_images(
    context: &mut Context,
    images: &[String],
    architecture: kw_packages::Architecture,
) -> Result<ImageSource> {
    let engine = match context.engine.clone() {
        Some(engine) => Ok(engine),
        None => kw_host::docker::Engine::from_env().await,
    };
    let mut stored = Vec::new();
    for image in images {
        if let Ok(engine) = &engine
            && engine.has_image(image).await?
        {
            break;
        }
        let Ok(name) = image.parse() else { break };
        stored.extend(context.env.cache.image_file(&name, architecture).await?);
    }
    if stored.len() == images.len() {
        return Ok(ImageSource::Archives(stored));
    }
    context.engine = Some(engine?);
    Ok(ImageSource::Engine(images.to_vec()))
}

/// Images from the engine are read once, into `scratch`, for all the nodes.
pub(crate) fn plan(source: &ImageSource, nodes: &[&Node], scratch: &Path) -> Plan {
    let mut plan = Plan::default();
    let (archives, saved) = match source {
        ImageSource::Archives(archives) => (archives.clone(), After::new()),
        ImageSource::Engine(images) => {
            let nodes = nodes.iter().map(|node| node.name.clone()).collect();
            let save = packages::SaveImages { images: images.clone(), nodes, to: scratch.to_owned() };
            (vec![scratch.to_owned()], plan.add(save, None, &[]))
        }
    };
    for node in nodes {
        archives.iter().fold(saved.clone(), |after, archive| {
            plan.add(packages::LoadImages(archive.clone()), Some(node), &[&after])
        });
    }
    plan
}
