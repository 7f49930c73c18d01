//! A support bundle: the findings, the objects and the logs, without secrets.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kw_lifecycle::{Context, Result};
use serde_json::{Value, json};

use crate::Case;
use crate::fields::Fields;
use crate::gather::api;
use crate::objects::Kind;
use crate::pods::Pod;
use crate::scrub::Scrubber;

const PATIENCE: Duration = Duration::from_secs(120);

/// Returns what it lacks, and why.
pub async fn write_bundle(case: &Case, context: &Context, folder: &Path) -> Result<Vec<String>> {
    let failed = || kw_state::Error::io("write to", folder);
    std::fs::create_dir_all(folder).map_err(failed())?;
    // Nothing reaches the folder before it is clean.
    let raw = tempfile::Builder::new()
        .prefix("kubewright-raw-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .map_err(failed())?;
    let mut lacks = context.export_logs(&raw.path().join("nodes")).await?;

    let listed = match &case.client {
        Some(client) => {
            api::within(PATIENCE, api::list(client, "/api/v1/secrets?")).await.map_err(|refusal| refusal.to_string())
        }
        None => Err("the API does not answer".to_owned()),
    };
    let values = listed.iter().flatten().flat_map(|secret| secret.pairs("data"));
    let values = values.filter_map(|(_, value)| STANDARD.decode(value.as_str()?).ok());
    let values = values.chain(passwords_in_variables(case));
    let scrubber = Scrubber::new(values.chain(context.secret_texts()?.iter().map(|secret| secret.expose().into())));
    if let Err(reason) = &listed {
        lacks.push(format!("only kube-system's pods' logs are there, since the Secrets to hide are unknown: {reason}"));
    }
    let is_wanted = |path: &Path| {
        let is_pod = path.parent().is_some_and(|parent| parent.ends_with("pods"));
        let is_system = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"kube-system_"));
        // What is packed cannot be searched.
        path.extension().is_none_or(|ending| ending != "gz") && (listed.is_ok() || !is_pod || is_system)
    };
    copy_clean(&raw.path().join("nodes"), folder, &scrubber, &is_wanted).map_err(failed())?;

    let write = |name: &str, mut value: Value| {
        scrubber.value(&mut value);
        std::fs::write(folder.join(name), format!("{value:#}\n")).map_err(failed())
    };
    let mut report = case.report();
    // A line that was cut short may end in the start of a secret.
    let is_safe = |line: &String| !line.ends_with('…') && (listed.is_ok() || !line.starts_with("its log"));
    report.findings.iter_mut().for_each(|finding| finding.evidence.retain(is_safe));
    write("findings.json", json!(report))?;
    let text = File::create(folder.join("findings.txt")).map_err(failed())?;
    scrubber.copy(report.to_string().as_bytes(), text).map_err(failed())?;
    for kind in Kind::ALL.into_iter().filter(|_| listed.is_ok()) {
        let objects = case.objects.all(kind).iter().chain(case.objects.all_warnings().filter(|_| kind == Kind::Event));
        let mut all: Value = objects.map(|object| Value::clone(&object.body)).collect();
        drop_settings(&mut all);
        write(&format!("{}.json", kind.names().plural), all)?;
    }
    Ok(lacks)
}

fn passwords_in_variables(case: &Case) -> impl Iterator<Item = Vec<u8>> {
    let containers = case.objects.all(Kind::Pod).iter().flat_map(|pod| Pod(pod).containers());
    let is_secret = |variable: &&Value| {
        ["PASS", "TOKEN", "KEY", "SECRET"].iter().any(|word| variable.text("name").to_uppercase().contains(word))
    };
    containers
        .flat_map(|container| container.spec.list("env"))
        .filter(is_secret)
        .map(|variable| variable.text("value").into())
}

fn copy_clean(from: &Path, to: &Path, scrubber: &Scrubber, is_wanted: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let entry = entry?;
        let (kind, source, target) = (entry.file_type()?, entry.path(), to.join(entry.file_name()));
        if kind.is_dir() && is_wanted(&source) {
            copy_clean(&source, &target, scrubber, is_wanted)?;
        } else if kind.is_file() && is_wanted(&source) {
            scrubber.copy(BufReader::new(File::open(source)?), BufWriter::new(File::create(target)?))?;
        }
    }
    Ok(())
}

/// People put passwords in variables, headers and drivers' settings, and kubectl copies those into an annotation.
fn drop_settings(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_settings),
        Value::Object(fields) => {
            fields.remove("kubectl.kubernetes.io/last-applied-configuration");
            for (key, field) in fields {
                let named = field.as_array_mut().filter(|_| key == "env" || key == "httpHeaders").into_iter().flatten();
                named.filter_map(|own| own.get_mut("value")).for_each(|value| *value = "[hidden]".into());
                if field.is_string() && key.to_lowercase().contains("password") {
                    *field = "[hidden]".into();
                }
                drop_settings(field);
            }
        }
        _ => {}
    }
}
