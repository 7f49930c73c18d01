//! Putting a running cluster back to a snapshot.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use kw_agent::node::trees::{Detail, ReadTrees, WriteTrees};
use kw_agent::node::{Locate, ReadObjects, WriteObjects};
use kw_engine::{After, Plan};

use super::files::{Difference, Listing};
use super::nodes::{self, Frozen, draw, scratch};
use super::objects::{Comparison, Target};
use super::places::{Place, places_of, users_paths};
use super::ready::{AwaitWorkloads, Expected};
use super::store::{self, OBJECTS, Snapshot};
use crate::prelude::*;
use crate::{packages, storage, system};

/// Images may be loaded after `running`, and the rest follows `working`.
pub fn plan_reset(plan: &mut Plan, state: &ClusterState, snapshot: &Arc<Snapshot>, running: &After, working: &After) {
    let has_images = |node: &&Node| snapshot.manifest.images.iter().any(|image| image.nodes.contains(&node.name));
    let loaded = plan.on_each(RestoreImages(snapshot.clone()), state.spec.nodes.iter().filter(has_images), running);
    let expected = Arc::new(OnceLock::new());
    let rewound =
        plan.add(Rewind { snapshot: snapshot.clone(), expected: expected.clone() }, None, &[&loaded, working]);
    plan.add(AwaitWorkloads(expected), None, &[&rewound]);
}

struct RestoreImages(Arc<Snapshot>);

impl Step for RestoreImages {
    fn info(&self) -> Info {
        Info::changes("restore-images", "give {node} the snapshot's images").long()
    }

    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let present = nodes::user_images(task.context, task.node()).await?;
        for (index, image) in self.0.manifest.images.iter().enumerate() {
            if image.nodes.contains(&task.node().name) && present.get(&image.name) != Some(&image.id) {
                packages::LoadImages(self.0.path(&store::image_file(index))).run(task).await?;
            }
        }
        Ok(())
    }
}

pub struct Rewind {
    pub snapshot: Arc<Snapshot>,
    expected: Arc<OnceLock<Expected>>,
}

impl Step for Rewind {
    fn info(&self) -> Info {
        Info::destroys(Damage::Changes, "reset", "put the objects and the volumes back").long()
    }

    /// Whatever it has done when it is killed, the next comparison shows the rest.
    async fn run(&self, task: &Task<'_>) -> Result<()> {
        let (context, snapshot, state) = (task.context, &*self.snapshot, task.context.state());
        let (control_plane, places) = (context.serving()?, places_of(context, snapshot).await?);
        let failed = || kw_state::Error::io("compare the cluster with", &snapshot.path(""));

        let mut frozen = Frozen::all(context).await?;
        let differences = try_join_all(places.iter().map(|place| self.difference(context, place)));
        let (live, differences) =
            futures::try_join!(draw(context, &control_plane, &ReadObjects, scratch(context)?), differences)?;
        let objects = Comparison::new(snapshot.file(OBJECTS)?, live, self.target(&state))?;
        let (volumes, mut changed, mut differing) = (objects.volume_paths(), HashSet::new(), Vec::new());
        for (place, difference) in places.iter().zip(differences) {
            if difference.find(&volumes, &mut changed).map_err(failed())? {
                differing.push((place, difference));
            }
        }
        let changes = objects.changes(&changed, scratch(context)?)?;
        changes.notices.iter().for_each(|notice| task.warn(notice.clone()));

        let to = snapshot.name.as_ref().map(|name| format!(" --to {name}")).unwrap_or_default();
        let command = format!("kubewright reset {}{to}", state.spec.name);
        context.writer.iter().try_for_each(|writer| writer.begin_reset(&command))?;
        // No program may see its files change under it.
        let running = frozen.end_pods(&changes.pods).await?;
        let files = try_join_all(differing.into_iter().map(async |(place, difference)| {
            let request = WriteTrees { roots: place.roots.clone() };
            context.agent(&place.node).feed_with(&request, move |out| difference.write(out)).await
        }));
        let (agent, writes) = (context.agent(&control_plane), changes.writes);
        futures::try_join!(files, agent.feed_with(&WriteObjects, move |out| writes.write(out)))?;
        frozen.thaw().await?;

        let mut dead = changes.containers;
        dead.retain(|id| !running.contains(id));
        let expected = Expected { pods: changes.ready, dead, controller_manager: changes.pods.controller_manager };
        self.expected.get_or_init(|| expected);
        Ok(context.writer.iter().try_for_each(|writer| writer.end_reset())?)
    }
}

impl Rewind {
    async fn difference(&self, context: &Context, place: &Place) -> Result<Difference> {
        let part = self.snapshot.manifest.volumes.iter().position(|part| part.node == place.key());
        let file = part.map(|index| self.snapshot.file(&store::part_file(index))).transpose()?;
        let wanted = file.map(|file| Listing { file, detail: Detail::ContentAndDigest });
        let request = ReadTrees {
            roots: place.roots.clone(),
            detail: if wanted.is_some() { Detail::Digest } else { Detail::Nothing },
        };
        let live =
            Listing { file: draw(context, &place.node, &request, scratch(context)?).await?, detail: request.detail };
        let mounts = users_paths(&context.state().spec, &place.node).cloned().collect();
        Ok(Difference { wanted, live, roots: request.roots, mounts })
    }

    fn target(&self, state: &ClusterState) -> Target {
        Target {
            foreign: self.snapshot.is_foreign_to(state).then(|| store::identity(state)),
            nodes: state.spec.nodes.iter().map(|node| node.name.to_string()).collect(),
            rendered: system::objects_with_addons(state).map(|object| object.digest().clone()).collect(),
            roots: self.snapshot.manifest.volumes.iter().flat_map(|part| part.roots.clone()).collect(),
            share: state.spec.storage.share.clone(),
        }
    }

    /// The volumes whose data it would take back. The API names them if it answers.
    pub async fn volumes_at_stake(&self, context: &Context) -> Result<Vec<String>> {
        let used = async |place: Place| {
            let paths = place.roots.iter().map(|root| root.display().to_string()).collect();
            let found = context.agent(&place.node).call(&Locate { paths }).await?;
            let roots = place.roots.into_iter().zip(found).filter(|(_, found)| found.has_data);
            Ok::<_, Error>(Vec::from_iter(roots.map(|(root, _)| root)))
        };
        let places = places_of(context, &self.snapshot).await?;
        let roots = BTreeSet::from_iter(try_join_all(places.into_iter().map(used)).await?.concat());
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let listed = context.env.wait("the list of volumes", 10).on(storage::all_volumes(&context.api()?)).await;
        let volumes = listed.flatten().unwrap_or_default();
        let titles = roots.iter().flat_map(|root| {
            let within = volumes
                .iter()
                .filter(|own| storage::path_of(own).is_some_and(|path| std::path::Path::new(path).starts_with(root)));
            let titles: Vec<String> = within.map(storage::volume_title).collect();
            if titles.is_empty() { vec![format!("the files in {}", root.display())] } else { titles }
        });
        Ok(titles.collect())
    }
}
