//! Asking a node's agent, and sending it this program's own where its packages have another build.

mod build;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use kw_agent::node::{Ping, Request, SENT_AGENTS, SENT_AGENTS_IN_MEMORY};
use kw_host::{Command, Conversation, Host};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use self::build::Build;
use crate::cache::blocking;
use crate::{Architecture, Cache, Error, ImageRole, PackageSet, Result};

/// The exit statuses of `start.sh`.
const NO_AGENT: i32 = 44;
const NOT_A_MEMBER: i32 = 45;

#[derive(Clone)]
pub struct NodeAgent {
    pub host: Arc<dyn Host>,
    pub cache: Cache,
    pub architecture: Architecture,
    /// What the node runs, or is about to.
    pub packages: Option<Arc<PackageSet>>,
    /// What /etc/kubewright/member must say for an agent to be sent, since only a member is ever reset.
    pub membership: Option<String>,
}

impl NodeAgent {
    pub fn new(host: Arc<dyn Host>, cache: &Cache, packages: &PackageSet) -> Self {
        let (architecture, packages) = (packages.architecture, Some(packages.clone().into()));
        Self { host, cache: cache.clone(), architecture, packages, membership: None }
    }

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        match self.try_call(request, &mut tokio::io::empty()).await {
            Err(Error::Host(kw_host::Error::Failed { status: NO_AGENT, .. })) => {
                self.send().await?;
                self.try_call(request, &mut tokio::io::empty()).await
            }
            answer => answer,
        }
    }

    /// With a stream after the request.
    pub async fn feed<R: Request>(
        &self,
        request: &R,
        stream: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<R::Response> {
        self.prepare().await?;
        self.try_call(request, stream).await
    }

    /// Sends `request`, followed by what `write` writes.
    pub async fn feed_with(
        &self,
        request: &impl Request,
        write: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let failed = |action| Error::io(action, Path::new(self.host.name()));
        let (sender, mut receiver) = tokio::net::unix::pipe::pipe().map_err(failed("make a pipe to"))?;
        let sender = File::from(sender.into_blocking_fd().map_err(failed("make a pipe to"))?);
        let mut out = BufWriter::with_capacity(1 << 20, sender);
        let write = blocking(move || write(&mut out).and_then(|()| out.flush()));
        let (written, fed) = futures::join!(write, async move { self.feed(request, &mut receiver).await });
        // If the node refuses what it has got, it has the better message. It may also stop reading before the end.
        fed?;
        written.or_else(|error| {
            if error.kind() == std::io::ErrorKind::BrokenPipe { Ok(()) } else { Err(failed("write to")(error)) }
        })
    }

    /// For a request that goes on after its first line of answer, which this waits for.
    pub async fn converse<R: Request<Response = ()>>(&self, request: &R) -> Result<Conversation> {
        self.prepare().await?;
        let mut conversation = Conversation::start(&*self.host, self.command(R::NAME).await).await?;
        conversation.ask(&self.line(request)?).await?;
        Ok(conversation)
    }

    /// For a request whose answer is a stream.
    pub async fn draw<R: Request<Response = ()>>(
        &self,
        request: &R,
        into: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<()> {
        self.prepare().await?;
        Ok(self.host.draw_given(&self.command(R::NAME).await, self.line(request)?.as_bytes(), into).await?)
    }

    /// Sends the agent now if the node needs it, for what cannot be tried twice. Returns the program to run on the node.
    pub async fn prepare(&self) -> Result<String> {
        if let Some(directory) = self.installed().await {
            return Ok(format!("{directory}/bin/kubewright-agent"));
        }
        self.call(&Ping).await?;
        Ok(format!("{SENT_AGENTS}/{}/run", self.checksum().await.unwrap_or_default()))
    }

    /// Never sends the agent.
    pub async fn try_call<R: Request>(
        &self,
        request: &R,
        stream: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<R::Response> {
        let line = self.line(request)?;
        match self.host.feed(&self.command(R::NAME).await, &mut line.as_bytes().chain(stream)).await {
            Err(kw_host::Error::Failed { status: NOT_A_MEMBER, host, .. }) => Err(Error::NotAMember { host }),
            answer => serde_json::from_str(answer?.lines().last().unwrap_or("null"))
                .map_err(|error| Error::unusable(format!("the answer to {} on {}", R::NAME, self.host.name()), error)),
        }
    }

    fn line<R: Request>(&self, request: &R) -> Result<String> {
        let unusable = |error| Error::unusable(format!("the request {} on {}", R::NAME, self.host.name()), error);
        Ok(serde_json::to_string(request).map_err(unusable)? + "\n")
    }

    async fn command(&self, name: &str) -> Command {
        let places = [self.installed().await, self.checksum().await, self.membership.clone()];
        Command::script("start-agent", include_str!("start.sh"))
            .args(places.map(|place| place.unwrap_or_default()))
            .shown_from_here()
            .args(["kubewright-agent", "node", name])
    }

    async fn checksum(&self) -> Option<String> {
        Some(Build::find(&self.cache, self.architecture).await.ok()?.checksum)
    }

    /// The directory of the node's packages, if their agent is this program's. Where this machine has no agent of its
    /// own to compare, one of the same release will do.
    async fn installed(&self) -> Option<String> {
        let packages = self.packages.as_ref()?;
        let is_own = match Build::own(&self.cache, self.architecture).await {
            Ok(own) => packages.image(ImageRole::Agent).tag == own.checksum,
            Err(_) => packages.is_of_this_release(),
        };
        is_own.then(|| packages.dir())
    }

    async fn send(&self) -> Result<()> {
        // Steps run side by side. Those that come second find the agent there, and `receive.sh` reads nothing.
        static TURNS: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
        let turn = TURNS.lock().expect("never held across a panic").entry(self.host.name().into()).or_default().clone();
        let _turn = turn.lock().await;

        let build = Build::find(&self.cache, self.architecture).await?;
        let files = build.files(&self.cache, self.architecture)?;
        let send_to = async |home: &str| {
            let command = Command::script("receive-agent", include_str!("receive.sh"))
                .args([home, &build.checksum])
                .args(files.iter().flat_map(|(name, content)| [name.clone(), content.size().to_string()]));
            self.host.feed(&command, &mut build::stream(&files)).await
        };
        match send_to(SENT_AGENTS).await {
            Err(on_disk @ kw_host::Error::Failed { .. }) => send_to(SENT_AGENTS_IN_MEMORY).await.or(Err(on_disk))?,
            sent => sent?,
        };
        Ok(())
    }
}
