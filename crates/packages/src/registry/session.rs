//! Requests to one registry, logging in whenever it asks.

use std::sync::{Mutex, OnceLock};

use kw_spec::{RegistryName, Secret};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use crate::registry_access::{Access, Credential, DOCKER_HUB, Registries};
use crate::{Error, Result, http};

#[derive(Clone)]
enum Authorization {
    Basic(String, Secret),
    Bearer(Secret),
}

pub struct Session {
    /// Ends in `/v2/`, and then in a mirror's path if it has one.
    base: Url,
    host: String,
    access: Access,
    client: Client,
    credential: OnceLock<std::result::Result<Credential, String>>,
    pass: Mutex<Option<Authorization>>,
}

impl Session {
    pub async fn for_pulling(name: &RegistryName, registries: &Registries) -> Result<Self> {
        let access =
            |host: &str| host.parse().ok().and_then(|host| registries.access.get(&host).cloned()).unwrap_or_default();
        let is_the_sites =
            registries.image_registry.as_ref().is_some_and(|image_registry| image_registry.host() == *name);
        let Some(mut mirror) = http::mirror_of(name.as_str())?.filter(|_| !is_the_sites) else {
            return Self::open(name, access(name.as_str()), http::with_read_timeout).await;
        };
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = mirror.password().map(|password| (decoded(mirror.username()), Secret::new(decoded(password))));
        let _ = (mirror.set_username(""), mirror.set_password(None));
        mirror.set_path(&format!("/v2{}/", mirror.path().trim_end_matches('/')));
        let own = access(mirror.authority());
        Self::at(mirror, Access { login: login.or(own.login.clone()), ..own }, http::with_read_timeout)
    }

    /// As for Docker, a registry on this machine's loopback need not be secure.
    pub async fn open(name: &RegistryName, mut access: Access, adjust: Adjust) -> Result<Self> {
        let host = if name.as_str() == "docker.io" { DOCKER_HUB } else { name.as_str() };
        let base = |scheme| Url::parse(&format!("{scheme}://{host}/v2/")).map_err(|error| Error::unusable(name, error));
        access.insecure |= access.ca.is_none() && is_loopback(&base("https")?);
        let secure = Self::at(base("https")?, access.clone(), adjust)?;
        let speaks_tls = async || secure.client.get(secure.base.clone()).timeout(http::PATIENCE).send().await.is_ok();
        if access.insecure && !speaks_tls().await {
            return Self::at(base("http")?, access, adjust);
        }
        Ok(secure)
    }

    fn at(base: Url, access: Access, adjust: Adjust) -> Result<Self> {
        let host = base.authority().to_owned();
        let ca_certificates = access.ca_certificates(&host)?;
        let client = http::client(base.as_str(), |builder| {
            let builder = if is_loopback(&base) { builder.no_proxy() } else { builder };
            adjust(builder).tls_certs_merge(ca_certificates).tls_danger_accept_invalid_certs(access.insecure)
        })?;
        Ok(Self { base, host, access, client, credential: OnceLock::new(), pass: Mutex::default() })
    }

    pub fn url(&self, repository: &str, rest: &str) -> String {
        format!("{}{repository}/{rest}", self.base)
    }

    /// Returns the response, whatever its status. A redirect to another host is followed without credentials.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let request = |at: &Url| {
            let (request, is_own) =
                (fill(self.client.request(method.clone(), at.clone())), at.origin() == self.base.origin());
            match self.pass.lock().expect("never held across a panic").clone().filter(|_| is_own) {
                Some(Authorization::Basic(user, password)) => request.basic_auth(user, Some(password.expose())),
                Some(Authorization::Bearer(token)) => request.bearer_auth(token.expose()),
                None => request,
            }
        };
        let mut response = http::send(url, &request).await?;
        // Some registries challenge only a request that has no token, and just refuse one for another scope.
        let is_mute = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && !response.headers().contains_key(WWW_AUTHENTICATE)
            && response.url().origin() == self.base.origin();
        let is_token = |pass: &mut Authorization| matches!(pass, Authorization::Bearer(_));
        if is_mute && self.pass.lock().expect("never held across a panic").take_if(is_token).is_some() {
            response = http::send(url, &request).await?;
        }
        // A token is for one repository and one kind of action, and it ends, so any request may need another.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != self.base.origin() {
            return Ok(response);
        }
        let Some(pass) = self.answer(&response).await? else { return Ok(response) };
        *self.pass.lock().expect("never held across a panic") = Some(pass);
        http::send(url, &request).await
    }

    async fn answer(&self, refusal: &Response) -> Result<Option<Authorization>> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges: Vec<_> = headers.flat_map(http_auth::parse_challenges).flatten().collect();
        let credential = self.credential.get_or_init(|| self.access.credential(&self.host)).as_ref().ok();
        let Some(bearer) = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
            let Some(Credential::Password(user, password)) = credential else { return Ok(None) };
            return Ok(Some(Authorization::Basic(user.clone(), password.clone())));
        };
        let given = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let realm = given("realm").and_then(|realm| Url::parse(&realm).ok());
        // Credentials that were meant for TLS do not travel without it.
        let realm =
            realm.filter(|realm| realm.scheme() == "https" || self.base.scheme() == "http" || self.access.insecure);
        let realm =
            realm.ok_or_else(|| Error::unusable(&self.host, "it names no secure server to get a token from"))?;
        let asked: Vec<_> = ["service", "scope"].into_iter().filter_map(|name| Some((name, given(name)?))).collect();
        let mut with_query = realm.clone();
        for (name, value) in &asked {
            // Scopes are a list, and a service's name may have spaces.
            let each = value.split(|letter| letter == ' ' && *name == "scope");
            with_query.query_pairs_mut().extend_pairs(each.map(|one| (name, one)));
        }
        let request = |at: &Url| match credential.filter(|_| at.origin() == realm.origin()) {
            None => self.client.get(at.clone()),
            Some(Credential::Password(user, password)) => {
                self.client.get(at.clone()).basic_auth(user, Some(password.expose()))
            }
            Some(Credential::Refresh(token)) => {
                let own =
                    [("grant_type", "refresh_token"), ("client_id", "kubewright"), ("refresh_token", token.expose())];
                let form: Vec<_> = asked.iter().map(|(name, value)| (*name, value.as_str())).chain(own).collect();
                self.client.post(at.clone()).form(&form)
            }
        };
        let url = if let Some(Credential::Refresh(_)) = credential { &realm } else { &with_query };
        let granted = self.accepted("a token", http::send(url.as_str(), request).await?).await?;
        let granted: Value = serde_json::from_slice(&http::small_body(granted).await?).unwrap_or_default();
        let token =
            ["token", "access_token"].iter().find_map(|name| granted[name].as_str().filter(|text| !text.is_empty()));
        Ok(token.map(|token| Authorization::Bearer(Secret::new(token))))
    }

    /// Passes a successful response through, and turns any other into an error about `what`.
    pub async fn accepted(&self, what: impl ToString, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value =
            serde_json::from_slice(&http::small_body(response).await.unwrap_or_default()).unwrap_or_default();
        let words = body["errors"][0]["message"].as_str().map(|words| format!(": {words}")).unwrap_or_default();
        let host = self.host.clone();
        let log_in = format!(
            "run `docker login {host}`, or set `username` and `password` under `registries` in the cluster file"
        );
        let hint = match (status, self.credential.get()) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(Err(why))) => {
                format!("it wants credentials, and {why}: {log_in}")
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => format!("it refused the credentials: {log_in}"),
            (StatusCode::TOO_MANY_REQUESTS, _) => {
                "it limits requests: wait, log in, or name a mirror in KUBEWRIGHT_MIRRORS".to_owned()
            }
            (StatusCode::NOT_FOUND, _) => {
                "check the name; `kubewright import BUNDLE --push REGISTRY` fills a site's registry".to_owned()
            }
            _ => "see the registry's own log".to_owned(),
        };
        Err(Error::Registry { host, what: what.to_string(), said: format!("{status}{words}"), hint })
    }
}

pub type Adjust = fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder;

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_loopback())
}
