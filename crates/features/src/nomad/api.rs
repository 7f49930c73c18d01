//! Nomad's HTTP API, reached as its own command line reaches it.

use reqwest::{Certificate, Client, Identity, Method, StatusCode};

use crate::prelude::*;

pub struct Nomad {
    address: String,
    client: Client,
}

/// One of Nomad's clients.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Machine {
    pub name: String,
    pub datacenter: String,
    #[serde(rename = "HTTPAddr")]
    pub http_address: String,
    pub attributes: BTreeMap<String, String>,
    status: String,
    scheduling_eligibility: String,
    /// From Nomad 1.6.
    pub node_pool: Option<String>,
}

impl Machine {
    pub fn is_up(&self) -> bool {
        self.status == "ready"
    }

    pub fn takes_work(&self) -> bool {
        self.is_up() && self.scheduling_eligibility == "eligible"
    }
}

fn setting(name: &str) -> Option<String> {
    std::env::var(format!("NOMAD_{name}")).ok().filter(|value| !value.is_empty())
}

impl Nomad {
    pub fn from_env(patience: Duration) -> Result<Self> {
        let unusable = |what: &str, error: &dyn std::error::Error| {
            Error::usage(format!("{what} cannot be used: {}", with_causes(error)), "set it as for the `nomad` command")
        };
        let file = |name: &str| {
            let read = |path: String| kw_state::read_at_most(path.as_ref(), kw_spec::MAX_FILE_BYTES);
            setting(name).map(read).transpose().map_err(|error| unusable(&format!("NOMAD_{name}"), &error))
        };
        let skips = setting("SKIP_VERIFY").is_some_and(|value| ["1", "true"].contains(&value.to_lowercase().as_str()));
        let mut builder = Client::builder()
            .timeout(patience)
            .tls_danger_accept_invalid_certs(skips)
            .redirect(reqwest::redirect::Policy::none());
        if let Some(cas) = file("CACERT")? {
            builder = builder
                .tls_certs_merge(Certificate::from_pem_bundle(&cas).map_err(|error| unusable("NOMAD_CACERT", &error))?);
        }
        if let Some((certificate, key)) = file("CLIENT_CERT")?.zip(file("CLIENT_KEY")?) {
            let identity = Identity::from_pem(&[certificate, key].join(&b'\n'));
            builder = builder.identity(identity.map_err(|error| unusable("NOMAD_CLIENT_CERT", &error))?);
        }
        let address = setting("ADDR").unwrap_or("http://127.0.0.1:4646".to_owned()).trim_end_matches('/').to_owned();
        Ok(Self { address, client: builder.build().map_err(|error| unusable("Nomad's TLS settings", &error))? })
    }

    /// `Null` for what does not exist.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let hint = "check NOMAD_ADDR, and NOMAD_TOKEN, which needs to read nodes and plugins, submit jobs and register a CSI plugin";
        let failed = |said: String| Error::failed(format!("Nomad, asked for {path}: {said}"), hint);
        let mut url =
            reqwest::Url::parse(&format!("{}/v1/{path}", self.address)).map_err(|error| failed(error.to_string()))?;
        for name in ["NAMESPACE", "REGION"] {
            if let Some(value) = setting(name) {
                url.query_pairs_mut().append_pair(&name.to_lowercase(), &value);
            }
        }
        let mut request = self.client.request(method, url).body(body.map(Value::to_string).unwrap_or_default());
        if let Some(token) = setting("TOKEN") {
            request = request.header("X-Nomad-Token", token);
        }
        let response = request.send().await.map_err(|error| failed(with_causes(&error)))?;
        let (status, text) = (response.status(), response.text().await.map_err(|error| failed(with_causes(&error)))?);
        match status {
            StatusCode::NOT_FOUND if body.is_none() => Ok(Value::Null),
            StatusCode::OK => serde_json::from_str(&text).map_err(|_| failed("what answers is not Nomad".to_owned())),
            _ => Err(failed(format!("{status}: {}", text.trim()))),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn machines(&self) -> Result<Vec<Machine>> {
        let listed = self.get("nodes").await?;
        let mut machines = Vec::new();
        for id in listed.as_array().into_iter().flatten().filter_map(|node| node["ID"].as_str()) {
            machines.extend(serde_json::from_value::<Machine>(self.get(&format!("node/{id}")).await?));
        }
        machines.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(machines)
    }

    pub async fn submit(&self, hcl: &str) -> Result<()> {
        let mut job = self.call(Method::POST, "jobs/parse", Some(&serde_json::json!({ "JobHCL": hcl }))).await?;
        (job["Namespace"], job["Region"]) = (setting("NAMESPACE").into(), setting("REGION").into());
        self.call(Method::POST, "jobs", Some(&serde_json::json!({ "Job": job }))).await.map(drop)
    }
}
