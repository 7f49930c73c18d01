//! Real registries in the outside world, open or guarded, and images to put in them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::outside::{self, Reply};
use super::{Background, Run, eventually, scratch, tool};

pub const USER: &str = "puller";
pub const PASSWORD: &str = "lab secret";
const BCRYPT: &str = "$2b$04$FJrIeMrrAo97fkJKqPuIoO9ZuVcgqgTHRklWAPT84G1zIc.V9lsAy";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The same images are served on `open`, for the scenario's own use, and through any [`Self::guarded`].
pub struct Registry {
    directory: tempfile::TempDir,
    /// `127.0.0.1:PORT`.
    pub open: String,
    servers: Vec<Background>,
}

pub enum Login {
    /// TLS under a private CA, and a password.
    Password,
    /// The same, but by way of a token for this repository, and with blobs on another server, which is often busy.
    Token(&'static str),
}

pub fn sha256(path: &Path) -> Result<String> {
    Ok(tool("sha256sum").arg(path).ok()?[..64].to_owned())
}

impl Registry {
    pub fn start() -> Result<Self> {
        Self::on_port(0)
    }

    pub fn on_port(port: u16) -> Result<Self> {
        let mut registry =
            Self { directory: tempfile::tempdir_in(scratch())?, open: String::new(), servers: Vec::new() };
        registry.open = format!("127.0.0.1:{}", registry.serve(port, json!({}))?);
        Ok(registry)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn serve(&mut self, port: u16, mut config: Value) -> Result<u16> {
        let port = std::net::TcpListener::bind(("0.0.0.0", port))?.local_addr()?.port();
        (config["version"], config["http"]["addr"]) = (json!("0.1"), json!(format!(":{port}")));
        config["storage"] = json!({ "filesystem": { "rootdirectory": self.path("storage") } });
        std::fs::write(self.path("config.yaml"), config.to_string())?;
        self.servers.push(tool("docker-registry serve").arg(self.path("config.yaml")).background()?);
        eventually("the registry listens", || Ok(std::net::TcpStream::connect(("127.0.0.1", port))?)).map(|_| port)
    }

    /// Returns its name. Its CA is the file `ca.crt`.
    pub fn guarded(&mut self, login: Login) -> Result<String> {
        let openssl = |words: &str| tool(&format!("openssl {words}")).current_dir(self.directory.path()).ok();
        let new = "req -x509 -newkey rsa:2048 -nodes -days 2";
        openssl(&format!("{new} -subj /CN=lab -keyout ca.key -out ca.crt"))?;
        let uses = "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:registry.outside.test,IP:198.51.100.1";
        openssl(&format!("{new} -subj /CN=registry -CA ca.crt -CAkey ca.key {uses} -keyout tls.key -out tls.crt"))?;
        let mut config =
            json!({ "http": { "tls": { "certificate": self.path("tls.crt"), "key": self.path("tls.key") } } });
        match login {
            Login::Password => {
                std::fs::write(self.path("users"), format!("{USER}:{BCRYPT}\n"))?;
                config["auth"] = json!({ "htpasswd": { "realm": "lab", "path": self.path("users") } });
            }
            Login::Token(repository) => {
                let (token, login) = (self.token(repository)?, STANDARD.encode(format!("{USER}:{PASSWORD}")));
                let scope = format!("scope=repository%3A{}%3Apull", repository.replace('/', "%2F"));
                let port =
                    outside::serve_tls(&self.path("tls.crt"), &self.path("tls.key"), move |request| {
                        match request.contains(&login) && request.contains(&scope) && request.contains("service=lab") {
                            true => Reply::Body(json!({ "access_token": token }).to_string().into()),
                            false => Reply::Status("401 Unauthorized"),
                        }
                    })?;
                let realm = format!("https://{}:{port}/token", outside::ADDRESS);
                config["auth"] = json!({ "token": { "realm": realm, "service": "lab", "issuer": "lab", "rootcertbundle": self.path("ca.crt") } });
                let blobs = outside::serve_directory(self.path("storage"))?;
                config["middleware"] = json!({ "storage": [{ "name": "redirect", "options": { "baseurl": blobs } }] });
            }
        }
        Ok(format!("registry.outside.test:{}", self.serve(0, config)?))
    }

    fn token(&self, repository: &str) -> Result<String> {
        let certificate: String =
            std::fs::read_to_string(self.path("ca.crt"))?.lines().filter(|line| !line.starts_with('-')).collect();
        let access = json!([{ "type": "repository", "name": repository, "actions": ["pull"] }]);
        let parts = [
            json!({ "alg": "RS256", "x5c": [certificate] }),
            json!({ "iss": "lab", "aud": "lab", "exp": u32::MAX, "access": access }),
        ];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let (signature, _) = tool("openssl dgst -sha256 -sign").arg(self.path("ca.key")).ends(0, signed.as_bytes())?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    pub fn curl(&self, path: &str) -> Command {
        tool(&format!(
            "curl -sSf -H Accept:{MANIFEST},application/vnd.docker.distribution.manifest.v2+json http://{}/v2/{path}",
            self.open
        ))
    }

    fn put_blob(&self, repository: &str, kind: &str, file: &Path) -> Result<Value> {
        let digest = format!("sha256:{}", sha256(file)?);
        let place =
            self.curl(&format!("{repository}/blobs/uploads/")).args(["-X", "POST", "-w", "%header{location}"]).ok()?;
        tool("curl -sSf -T").arg(file).arg(format!("{place}&digest={digest}")).ok()?;
        Ok(
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": file.metadata()?.len() }),
        )
    }

    /// Returns the entry that an index would have for it.
    fn put_manifest(&self, repository: &str, tag: &str, manifest: &str) -> Result<Value> {
        let kind = serde_json::from_str::<Value>(manifest)?["mediaType"].as_str().context("no media type")?.to_owned();
        let mut put = self.curl(&format!("{repository}/manifests/{tag}"));
        put.args(["-X", "PUT", "--data-binary", "@-", "-w", "%header{docker-content-digest}", "-H"]);
        let digest = put.arg(format!("Content-Type: {kind}")).given(manifest)?;
        Ok(json!({ "mediaType": kind, "digest": digest, "size": manifest.len() }))
    }

    /// An image of these tar archives.
    pub fn put(&self, repository: &str, tag: &str, architecture: &str, layers: &[PathBuf]) -> Result<Value> {
        self.put_with(repository, tag, layers, json!({ "architecture": architecture }))
    }

    /// The same, with these fields in its configuration.
    pub fn put_with(&self, repository: &str, tag: &str, layers: &[PathBuf], mut config: Value) -> Result<Value> {
        let layers =
            layers.iter().map(|layer| self.put_blob(repository, "layer.v1.tar", layer)).collect::<Result<Vec<_>>>()?;
        let rootfs =
            json!({ "type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer["digest"])) });
        (config["os"], config["rootfs"]) = (json!("linux"), rootfs);
        std::fs::write(self.path("config"), config.to_string())?;
        let config = self.put_blob(repository, "config.v1+json", &self.path("config"))?;
        let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
        self.put_manifest(repository, tag, &manifest.to_string())
    }

    /// A layer with a static busybox, and `mark` in the file `/mark`.
    pub fn layer(&self, mark: &str) -> Result<PathBuf> {
        let script = r#"mkdir -p root/bin root/tmp; install "$2" root/bin/busybox; ln -sf busybox root/bin/sh; ln -sf busybox root/bin/httpd
            echo "$1" >root/mark; tar -c -C root -f "layer-$1.tar" ."#;
        tool("sh -ec")
            .args([script, "layer", mark])
            .arg(super::user::static_busybox()?)
            .current_dir(self.directory.path())
            .ok()?;
        Ok(self.path(&format!("layer-{mark}.tar")))
    }

    /// Turns a tag's amd64 image into an index, where an image for arm64 comes first. Returns its digest.
    pub fn make_multi_platform(&self, repository: &str, tag: &str) -> Result<String> {
        let own = self.put_manifest(repository, tag, &self.curl(&format!("{repository}/manifests/{tag}")).ok()?)?;
        let other = self.put(repository, "arm64", "arm64", &[self.layer("arm64")?])?;
        let entries = [(other, "arm64"), (own, "amd64")].map(|(mut entry, architecture)| {
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entry
        });
        let index =
            json!({ "schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": entries });
        Ok(self.put_manifest(repository, tag, &index.to_string())?["digest"].as_str().context("no digest")?.to_owned())
    }
}
