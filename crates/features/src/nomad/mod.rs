//! The CSI driver on Nomad: checking the clients, giving each the image, and submitting the two jobs.

mod api;

use futures::{StreamExt, TryStreamExt};
use kw_cluster::NotReady;
use kw_host::Host;
use kw_packages::{Architecture, DriverImage, Fetcher};
use kw_spec::{ClassName, HostName, Login, ServerPath};

use self::api::{Machine, Nomad};
use crate::prelude::*;
use crate::storage::{DRIVER, OtherHosts};

/// On each client. Nomad loads the image from here again whenever it has collected it.
const IMAGES: &str = "/var/lib/kubewright-csi";

pub struct NomadPlugin {
    pub id: ClassName,
    pub server: HostName,
    pub share: ServerPath,
    pub mount_options: Vec<String>,
    /// For the clients.
    pub login: Login,
}

/// The field names are a public interface.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NomadPlan {
    pub plugin_id: ClassName,
    pub clients: Vec<Client>,
    pub controller_job: String,
    pub node_job: String,
    /// A sample for `nomad volume create`.
    pub volume: String,
    pub notices: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Client {
    pub name: String,
    pub address: HostName,
    pub architecture: Architecture,
    #[serde(skip)]
    is_up: bool,
    #[serde(skip)]
    takes_work: bool,
}

/// `Err` for a client that Docker's driver, or the CSI image, does not support.
fn client(machine: &Machine) -> std::result::Result<Client, String> {
    let has = |name: &str| machine.attributes.get(name).map_or("", String::as_str);
    if has("kernel.name") != "linux" || has("driver.docker").is_empty() {
        return Err("it is not Linux with Docker's driver".to_owned());
    }
    let architecture = Architecture::of_machine(has("cpu.arch")).map_err(|_| {
        format!(
            "it is {}, and the CSI plugin is for amd64 and arm64 (a Raspberry Pi needs a 64-bit system)",
            has("cpu.arch")
        )
    })?;
    let advertised = machine.http_address.rsplit_once(':').and_then(|(host, _)| host.parse().ok());
    let address = advertised.or(has("unique.network.ip-address").parse().ok()).ok_or("it has no IPv4 address")?;
    Ok(Client {
        name: machine.name.clone(),
        address,
        architecture,
        is_up: machine.is_up(),
        takes_work: machine.takes_work(),
    })
}

/// The clients that are up, and forbid privileged tasks.
fn forbidding(usable: &[Machine]) -> Vec<String> {
    let allows = |machine: &Machine| {
        machine.attributes.get("driver.docker.privileged.enabled").is_some_and(|value| value == "true")
    };
    usable.iter().filter(|machine| machine.is_up() && !allows(machine)).map(|machine| machine.name.clone()).collect()
}

pub struct NomadHealth {
    /// The clients that could run a plugin, if they did not forbid privileged tasks.
    pub forbidding: Vec<String>,
    /// As Nomad lists them.
    pub plugins: Vec<Value>,
}

pub async fn nomad_health(env: &Environment) -> Result<NomadHealth> {
    let nomad = nomad(env)?;
    let (mut machines, plugins) = futures::try_join!(nomad.machines(), nomad.get("plugins?type=csi"))?;
    machines.retain(|machine| client(machine).is_ok());
    Ok(NomadHealth { forbidding: forbidding(&machines), plugins: plugins.as_array().cloned().unwrap_or_default() })
}

impl NomadPlugin {
    fn job_name(&self, role: &str) -> String {
        format!("kubewright-{}-{role}", self.id)
    }

    /// Changes nothing. A `preview` goes on without Nomad, for one amd64 datacenter.
    pub async fn plan(&self, env: &Environment, preview: bool) -> Result<NomadPlan> {
        if self.mount_options.iter().map(String::as_str).chain([self.share.as_str()]).any(|text| text.contains("${")) {
            return Err(Error::usage(
                "Nomad would take `${` in the share or its options for a variable",
                "name them in each volume's file instead",
            ));
        }
        let (nomad, mut notices) = (nomad(env)?, Vec::new());
        let machines = match nomad.machines().await {
            Err(error) if preview => {
                return self.render(Vec::new(), &[], vec![format!("no client was checked: {error}")]);
            }
            listed => listed?,
        };
        let (mut clients, mut usable) = (Vec::new(), Vec::new());
        for machine in machines {
            match client(&machine) {
                Ok(client) => drop((clients.push(client), usable.push(machine))),
                Err(reason) => notices.push(format!("client {} gets no CSI plugin: {reason}", machine.name)),
            }
        }
        // One that is away stays in the jobs, since its tasks need its plugin to unmount.
        let away = clients.iter().filter(|client| !client.is_up);
        notices.extend(away.map(|client| format!("client {} is down; run this again when it is back", client.name)));
        if !clients.iter().any(|client| client.takes_work) {
            let message = ["no client of Nomad's can run the CSI plugin".to_owned()]
                .into_iter()
                .chain(notices)
                .collect::<Vec<_>>()
                .join("\n");
            return Err(Error::failed(message, "it needs a Linux client that is ready, with Docker"));
        }
        let forbidding = forbidding(&usable);
        if !forbidding.is_empty() {
            return Err(Error::failed(
                format!(
                    "a CSI plugin that mounts is a privileged task, which these clients forbid: {}",
                    forbidding.join(", ")
                ),
                r#"in each one's settings, put `allow_privileged = true` in `plugin "docker" { config { … } }`, and restart Nomad"#,
            ));
        }
        let running = nomad.get(&format!("plugin/csi/{}", self.id)).await?;
        if let Some(other) = running["Provider"].as_str().filter(|name| !["", DRIVER].contains(name)) {
            let message = format!("Nomad has a CSI plugin {} already, from {other}", self.id);
            return Err(Error::refused(message, "stop its jobs with -purge first, or choose another --plugin-id"));
        }
        self.render(clients, &usable, notices)
    }

    fn render(&self, clients: Vec<Client>, machines: &[Machine], notices: Vec<String>) -> Result<NomadPlan> {
        // The controller goes where most clients could take it.
        let able = |own: &Architecture| {
            clients.iter().filter(|client| client.architecture == *own && client.takes_work).count()
        };
        let is_used = |own: &Architecture| clients.iter().any(|client| client.architecture == *own);
        let mut groups: Vec<Architecture> = Architecture::ALL.into_iter().filter(is_used).collect();
        groups.extend(clients.is_empty().then_some(Architecture::Amd64));
        groups.sort_by_key(|own| std::cmp::Reverse(able(own)));
        let group = |architecture: &Architecture| {
            let image = DriverImage::new(*architecture)?;
            // Nomad looks for it from the task's own directory, however deep that is.
            Ok(
                json!({ "architecture": architecture, "image": image.name(), "archive": format!("{}{}", "../".repeat(16), &archive(&image)[1..]) }),
            )
        };
        let groups: Vec<Value> = groups.iter().map(group).collect::<Result<_>>()?;
        let datacenters: BTreeSet<&str> =
            machines.iter().map(|machine| &*machine.datacenter).chain(machines.is_empty().then_some("dc1")).collect();
        let job = |role: &str, groups: &[Value]| {
            let mut arguments = vec![
                format!("--type={role}"),
                format!("--nfs-server={}:{}", self.server, self.share),
                "--allow-nested-volumes".into(),
            ];
            arguments.extend(self.mount_options.iter().map(|options| format!("--mount-options={options}")));
            template!(
                "nomad-job.hcl",
                &json!({
                    "name": self.job_name(role),
                    "role": role,
                    "id": self.id,
                    "datacenters": hcl(json!(datacenters)),
                    "hasPools": machines.iter().any(|machine| machine.node_pool.is_some()),
                    "groups": groups,
                    "arguments": arguments.into_iter().map(|text| hcl(text.into())).collect::<Vec<_>>(),
                })
            )
        };
        Ok(NomadPlan {
            plugin_id: self.id.clone(),
            controller_job: job("controller", &groups[..1]),
            node_job: job("node", &groups),
            volume: template!("nomad-volume.hcl", &json!({ "id": self.id })),
            clients,
            notices,
        })
    }

    /// Returns once the plugin is healthy on every client.
    pub async fn install(
        &self,
        env: &Environment,
        fetcher: &Fetcher,
        plan: &NomadPlan,
        tell: impl Fn(String),
    ) -> Result<()> {
        const PLACE: &str =
            r#"set -e; mkdir -p "${1%/*}"; cat >"$1.new"; [ "$(wc -c <"$1.new")" = "$2" ]; mv "$1.new" "$1""#;
        const TIDY: &str = r#"find "${1%/*}" -maxdepth 1 -name 'nfs-csi-*' ! -path "$1" -mtime +30 -delete; touch -c "$1"; test -e "$1""#;
        const LOAD: &str = r#"docker image inspect "$2" >/dev/null 2>&1 || docker load --quiet --input "$1""#;
        let keyring = OtherHosts::keyring(env)?;
        let give = async |client: &Client| {
            let (image, host) =
                (DriverImage::new(client.architecture)?, OtherHosts::connect(&client.address, &self.login, &keyring));
            let has_it = Command::script("find-image", TIDY).arg(archive(&image));
            if host.output(&has_it, &mut tokio::io::empty()).await?.status != 0 {
                let mut file = fetcher.driver_archive(&image).await?;
                let size = file.metadata().await.map_or(0, |found| found.len());
                host.feed(&Command::script("place-image", PLACE).arg(archive(&image)).arg(size), &mut file).await?;
            }
            // Nomad takes an image that Docker has, so the job starts even if Nomad will not follow its `load` path.
            // Where this fails, as without Docker's client, that path remains.
            let load = Command::script("load-image", LOAD).arg(archive(&image)).arg(image.name());
            host.output(&load, &mut tokio::io::empty()).await?;
            tell(format!("{} has the image for {}", client.name, client.architecture));
            Ok::<_, Error>(())
        };
        let given = futures::stream::iter(plan.clients.iter().filter(|client| client.is_up))
            .map(give)
            .buffer_unordered(env.serial.unwrap_or(16))
            .try_collect::<()>()
            .await;
        given.and(OtherHosts::amend(env, &keyring, |_| ()))?;

        let nomad = nomad(env)?;
        for job in [&plan.controller_job, &plan.node_job] {
            nomad.submit(job).await?;
        }
        tell(format!("submitted {} and {}", self.job_name("controller"), self.job_name("node")));
        let working = plan.clients.iter().filter(|client| client.takes_work).count();
        let check = async || self.health(&nomad, working).await.unwrap_or_else(|error| Err(error.to_string()));
        env.wait(format!("CSI plugin {} to be healthy", self.id), 240).poll(Duration::from_secs(1), check).await
    }

    async fn health(&self, nomad: &Nomad, clients: usize) -> Result<Result<(), NotReady>> {
        let plugin = nomad.get(&format!("plugin/csi/{}", self.id)).await?;
        for (role, count, wanted) in [("controller", "ControllersHealthy", 1), ("node", "NodesHealthy", clients)] {
            let job = format!("job/{}", self.job_name(role));
            let (version, all) =
                (nomad.get(&job).await?["Version"].take(), nomad.get(&format!("{job}/allocations")).await?);
            let (running, others): (Vec<&Value>, Vec<&Value>) = all
                .as_array()
                .into_iter()
                .flatten()
                .filter(|own| own["JobVersion"] == version)
                .partition(|own| own["ClientStatus"] == "running");
            let healthy = running.len().min(plugin[count].as_u64().unwrap_or(0) as usize);
            if healthy < wanted {
                let last_words = |own: &&Value| {
                    let events = own["TaskStates"]["plugin"]["Events"].as_array()?.iter().rev().take(3);
                    let said: Vec<_> = events.filter_map(|event| event["DisplayMessage"].as_str()).collect();
                    Some(format!("\n{}: {}", own["NodeName"].as_str()?, said.join("; after: ")))
                };
                let evidence: String = others.iter().filter_map(last_words).take(5).collect();
                return Ok(Err(format!(
                    "{healthy} of {wanted} tasks of {} are healthy{evidence}",
                    self.job_name(role)
                )));
            }
        }
        Ok(Ok(()))
    }
}

fn nomad(env: &Environment) -> Result<Nomad> {
    Nomad::from_env(Duration::from_secs(env.wait("Nomad", 30).seconds()))
}

fn archive(image: &DriverImage) -> String {
    format!("{IMAGES}/nfs-csi-{}.tar", image.tag)
}

/// As JSON, but with nothing that HCL would take for a template.
fn hcl(value: Value) -> String {
    value.to_string().replace("${", "$${").replace("%{", "%%{")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_gets_its_own_architecture_or_a_reason() {
        let with = |arch: &str, docker: &str| {
            let attributes = json!({ "kernel.name": "linux", "cpu.arch": arch, "driver.docker": docker });
            let machine = json!({ "Name": "pi", "Datacenter": "dc1", "Status": "ready", "SchedulingEligibility": "eligible", "HTTPAddr": "192.0.2.5:4646", "Attributes": attributes });
            client(&serde_json::from_value(machine).unwrap())
                .map(|client| (client.address.to_string(), client.architecture))
        };
        assert_eq!(with("arm64", "1"), Ok(("192.0.2.5".to_owned(), Architecture::Arm64)));
        assert!(with("arm", "1").unwrap_err().contains("64-bit") && with("amd64", "").unwrap_err().contains("Docker"));
    }
}
