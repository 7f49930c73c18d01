//! End-to-end scenarios. They know nothing of kubewright's insides: they run its binary.
//!
//! `scripts/test` runs them beside a sealed engine. Anywhere else, those that need one are skipped.

mod lab;
mod scenarios;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::scenarios::Needs;

fn main() -> std::process::ExitCode {
    std::sync::LazyLock::force(&scenarios::SETTINGS_AT_START);
    // Scenarios share clusters, and two cores.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let trials = scenarios::ALL.iter().map(|&(name, needs, scenario)| {
        Trial::ignorable_test(name, move || match lacking(needs) {
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => scenario().map(|()| Completion::Completed).map_err(|error| format!("{error:#}").into()),
        })
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if conclusion.num_passed + conclusion.num_failed + conclusion.num_ignored == 0
        && !arguments.list
        && arguments.filter.is_some()
        && lab::is_sealed()
    {
        eprintln!("no scenario has that name");
        return std::process::ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

fn lacking(needs: Needs) -> Option<&'static str> {
    match needs {
        Needs::Engine | Needs::Time | Needs::Crio | Needs::Manifests | Needs::Tools | Needs::KindClusters
            if !lab::is_sealed() =>
        {
            Some("needs the sealed engine of scripts/test")
        }
        Needs::Time | Needs::Manifests | Needs::Tools | Needs::KindClusters
            if std::env::var_os("KUBEWRIGHT_TEST_FULL").is_none() =>
        {
            Some("slow: run scripts/test --full")
        }
        Needs::Crio if std::env::var_os("KUBEWRIGHT_TEST_CRIO").is_none() => {
            Some("needs a CRI-O bundle in KUBEWRIGHT_TEST_CRIO")
        }
        Needs::Manifests if lab::upstream::corpus().is_none() => {
            Some("needs a folder of manifests in KUBEWRIGHT_TEST_MANIFESTS")
        }
        Needs::KindFiles | Needs::KindClusters if scenarios::kind_files::corpus().is_none() => {
            Some("needs a folder of kind's files in KUBEWRIGHT_TEST_KIND_FILES")
        }
        Needs::Tools if lab::tools().is_none() => Some("needs micromamba, to install Nomad and Helm"),
        Needs::Ssh if lab::tool("ssh -V").output().is_err() => Some("needs OpenSSH's client"),
        _ => None,
    }
}
