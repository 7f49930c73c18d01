//! `change config`, with LIMA's own flags.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use kw_cluster::Environment;
use kw_spec::lima::{Config, LogLevel};
use kw_spec::{Firewall, HostName, Quantity, RegistryPath, Secret, UserName};
use kw_workflows::{ConfigChange, change_config};
use miette::Result;

use super::chosen;
use super::cluster_file::ClusterFile;
use crate::cli::Which;
use crate::ui::Ui;

#[derive(Debug, clap::Args)]
#[command(rename_all = "camelCase")]
pub struct ConfigFlags {
    #[command(flatten)]
    which: Which,
    /// A clusterStorage.yaml to take the settings from. Flags override it.
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The sudo password, if it differs from the SSH password.
    #[arg(long = "ansible_become_pass", allow_hyphen_values = true)]
    become_password: Option<String>,
    /// The API endpoint's address, as clusterStorage.yaml shows it.
    #[arg(long)]
    api_endpoint_ip: Option<Ipv4Addr>,
    /// The API endpoint's port, as clusterStorage.yaml shows it.
    #[arg(long)]
    api_endpoint_port: Option<NonZeroU16>,
    /// Whether commands on this cluster log as with -v.
    #[arg(short, long)]
    debug: Option<bool>,
    /// The firewall for future nodes.
    #[arg(long, value_parser = ["firewalld", "iptables", "ufw"])]
    firewall: Option<String>,
    /// Whether future nodes join even if their firewall cannot be set up.
    #[arg(short, long)]
    ignore_firewall_error: Option<bool>,
    /// The verbosity of commands on this cluster, from v to vvvvv.
    #[arg(short, long)]
    log_level: Option<LogLevel>,
    /// The control plane that --masterUser and --masterPassword apply to.
    #[arg(long)]
    master_host: Option<HostName>,
    /// The SSH password of that control plane.
    #[arg(long, allow_hyphen_values = true)]
    master_password: Option<String>,
    /// The SSH user of that control plane.
    #[arg(long)]
    master_user: Option<UserName>,
    /// Your own registry with Kubernetes' images (`imageRegistry` in the cluster file).
    #[arg(long)]
    registry: Option<RegistryPath>,
    /// Stored, but has no effect: sudo is used whenever the SSH user is not root.
    #[arg(long)]
    sudo: Option<bool>,
    /// The CPU that future nodes reserve for the system, such as 200m.
    #[arg(long)]
    system_cpu: Option<Quantity>,
    /// The memory that future nodes reserve for the system, such as 200Mi.
    #[arg(long)]
    system_memory: Option<Quantity>,
    /// Whether future nodes allow plain HTTP, or an unverified certificate, for --registry.
    #[arg(short, long)]
    use_insecure_registry: Option<bool>,
    /// The password that encrypts Weave Net's traffic.
    #[arg(long, allow_hyphen_values = true)]
    weave_password: Option<String>,
    /// Print the clusterStorage.yaml that would result, and change nothing.
    #[arg(long = "dry-run")]
    dry_run: bool,
}

pub fn run(ui: &Ui, env: &Environment, flags: ConfigFlags) -> Result<()> {
    let name = chosen(env, flags.which.given())?;
    let file = flags.file.map(|path| ClusterFile::open(&path, None)?.lima_config()).transpose()?.unwrap_or_default();
    let firewall = flags.firewall.map(|name| match &*name {
        "iptables" => Firewall::Iptables,
        "ufw" => Firewall::Ufw,
        _ => Firewall::Firewalld,
    });
    let config = Config {
        registry: flags.registry.or(file.registry),
        use_insecure_registry: flags.use_insecure_registry.or(file.use_insecure_registry),
        firewall: firewall.or(file.firewall),
        ignore_firewall_error: flags.ignore_firewall_error.or(file.ignore_firewall_error),
        system_cpu: flags.system_cpu.or(file.system_cpu),
        system_memory: flags.system_memory.or(file.system_memory),
        debug: flags.debug.or(file.debug),
        log_level: flags.log_level.or(file.log_level),
        sudo: flags.sudo.or(file.sudo),
        api_endpoint: file.api_endpoint,
        master_host: flags.master_host.or(file.master_host),
        master_user: flags.master_user.or(file.master_user),
        master_password: flags.master_password.map(Secret::new).or(file.master_password),
    };
    let change = ConfigChange {
        config,
        endpoint_address: flags.api_endpoint_ip,
        endpoint_port: flags.api_endpoint_port,
        sudo_password: flags.become_password.map(Secret::new),
        plugin_password: flags.weave_password.map(Secret::new),
    };
    let view = change_config(env, &name, change, flags.dry_run)?;
    if flags.dry_run {
        return ui.print(&view);
    }
    ui.tell(&format!("the state of cluster {name} is changed; its nodes are not"));
    Ok(())
}
