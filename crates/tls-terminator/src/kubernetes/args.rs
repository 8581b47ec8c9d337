//! The flags of `tls-terminator ingress`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::cluster::Key;
use crate::address::{Address, network};
use crate::config::{self, ProcessArgs};
use crate::snapshot::Limits;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How to reach the cluster [default: as kubectl does, then the pod's service account]
    #[arg(long, env = "TLS_TERMINATOR_KUBECONFIG", value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// Where to serve HTTPS
    #[arg(long, env = "TLS_TERMINATOR_LISTEN", value_name = "ADDR", default_value = ":8443")]
    pub(super) listen: Address,
    /// Where to serve plain HTTP
    #[arg(long, env = "TLS_TERMINATOR_LISTEN_HTTP", value_name = "ADDR", default_value = ":8080")]
    pub(super) listen_http: Address,
    /// The port that clients reach HTTPS on, for redirects
    #[arg(long, env = "TLS_TERMINATOR_HTTPS_PORT", value_name = "PORT", default_value_t = 443)]
    pub(super) https_port: u16,
    /// Serve the Ingresses of this namespace only [default: all]
    #[arg(long, env = "TLS_TERMINATOR_WATCH_NAMESPACE", value_name = "NAME")]
    pub(super) watch_namespace: Option<String>,
    /// Serve the IngressClasses that have this spec.controller
    #[arg(long, env = "TLS_TERMINATOR_CONTROLLER_NAME", value_name = "NAME")]
    #[arg(default_value = "tls-terminator.io/ingress")]
    pub(super) controller_name: String,
    /// Also serve Ingresses whose kubernetes.io/ingress.class annotation is this
    #[arg(long, env = "TLS_TERMINATOR_INGRESS_CLASS", value_name = "NAME", default_value = "tls-terminator")]
    pub(super) ingress_class: String,
    /// Also serve the Ingresses of this class, such as nginx, whoever its controller is and even if it is deleted
    #[arg(long, env = "TLS_TERMINATOR_ADOPT_CLASS", value_name = "NAME", value_delimiter = ',')]
    pub(super) adopt_class: Vec<String>,
    /// Also serve the Ingresses that name no class, even if no class of ours is the default
    #[arg(long, env = "TLS_TERMINATOR_SERVE_WITHOUT_CLASS")]
    pub(super) serve_without_class: bool,
    /// Take defaults and guards for every Ingress from this ConfigMap, in ingress-nginx's format
    #[arg(long, env = "TLS_TERMINATOR_CONFIG_MAP", value_name = "NAMESPACE/NAME")]
    pub(super) config_map: Option<Key>,
    /// Relay the TCP ports that this ConfigMap lists, in ingress-nginx's format
    #[arg(long, env = "TLS_TERMINATOR_TCP_SERVICES", value_name = "NAMESPACE/NAME")]
    pub(super) tcp_services: Option<Key>,
    /// Read the ConfigMaps that the annotations custom-headers and auth-proxy-set-headers name
    #[arg(long, env = "TLS_TERMINATOR_WATCH_CONFIG_MAPS")]
    pub(super) watch_config_maps: bool,
    /// The Service for requests that nothing matches, and for error pages
    #[arg(long, env = "TLS_TERMINATOR_DEFAULT_BACKEND", value_name = "NAMESPACE/NAME")]
    pub(super) default_backend: Option<Key>,
    /// Terminate TLS despite the annotation ssl-passthrough, as ingress-nginx does by default
    #[arg(long, env = "TLS_TERMINATOR_IGNORE_SSL_PASSTHROUGH")]
    pub(super) ignore_ssl_passthrough: bool,
    /// The TLS Secret for names that have no other [default: a self-signed certificate]
    #[arg(long, env = "TLS_TERMINATOR_DEFAULT_CERTIFICATE", value_name = "NAMESPACE/NAME")]
    pub(super) default_certificate: Option<Key>,
    /// Allow ExternalName Services, with which an Ingress can expose any address that this process can reach
    #[arg(long, env = "TLS_TERMINATOR_ALLOW_EXTERNAL_NAMES")]
    pub(super) allow_external_names: bool,
    /// Write this Service's addresses to the status of Ingresses
    #[arg(long, env = "TLS_TERMINATOR_PUBLISH_SERVICE", value_name = "NAMESPACE/NAME")]
    pub(super) publish_service: Option<Key>,
    /// Write this IP address or host name instead [default: the IP address of --listen, if it has one]
    #[arg(long, env = "TLS_TERMINATOR_PUBLISH_ADDRESS", value_name = "HOST", value_delimiter = ',')]
    #[arg(conflicts_with = "publish_service", value_parser = published_address)]
    pub(super) publish_address: Vec<String>,
    /// Write the addresses of the nodes that run the ready pods with these labels, in our own namespace
    #[arg(long, env = "TLS_TERMINATOR_PUBLISH_NODES", value_name = "SELECTOR")]
    #[arg(conflicts_with_all = ["publish_service", "publish_address"])]
    pub(super) publish_nodes: Option<String>,
    /// Leave the status of Ingresses alone, as while another controller serves them too
    #[arg(long, env = "TLS_TERMINATOR_NO_STATUS")]
    pub(super) no_status: bool,
    /// The namespace of the Lease and of the ticket keys [default: the pod's, or the kubeconfig context's]
    #[arg(long, env = "TLS_TERMINATOR_OWN_NAMESPACE", value_name = "NAME")]
    pub(super) own_namespace: Option<String>,
    /// The Lease that elects the replica that writes status, Events and ticket keys
    #[arg(long, env = "TLS_TERMINATOR_LEASE", value_name = "NAME", default_value = "tls-terminator")]
    pub(super) lease: String,
    /// How long a silent leader keeps the Lease
    #[arg(long, env = "TLS_TERMINATOR_LEASE_DURATION", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = lease_duration)]
    pub(super) lease_duration: Duration,
    /// The Secret in which replicas share their session ticket keys
    #[arg(long, env = "TLS_TERMINATOR_TICKET_SECRET", value_name = "NAME")]
    #[arg(default_value = "tls-terminator-ticket-keys")]
    pub(super) ticket_secret: String,
    /// Require a PROXY protocol header from peers in this network
    #[arg(long, env = "TLS_TERMINATOR_ACCEPT_PROXY", value_name = "CIDR", value_delimiter = ',')]
    #[arg(value_parser = network)]
    pub(super) accept_proxy: Vec<IpNet>,
    /// Believe the X-Forwarded-* headers of peers in this network
    #[arg(long, env = "TLS_TERMINATOR_TRUSTED_PROXIES", value_name = "CIDR", value_delimiter = ',')]
    #[arg(value_parser = network)]
    pub(super) trusted_proxies: Vec<IpNet>,
    /// Send this Strict-Transport-Security header for hosts that have TLS, such as max-age=31536000
    #[arg(long, env = "TLS_TERMINATOR_HSTS", value_name = "VALUE")]
    pub(super) hsts: Option<http::HeaderValue>,
    /// Log each request to standard output
    #[arg(long, env = "TLS_TERMINATOR_ACCESS_LOG")]
    pub(super) access_log: bool,
    #[command(flatten)]
    pub(crate) process: ProcessArgs,
    #[command(flatten)]
    pub(super) gateway: super::gateway::Args,
}

impl Args {
    pub(super) fn admin_port(&self) -> Option<u16> {
        self.process.process().ok()?.admin?.port()
    }

    /// The ticket keys' rotation period, and the limits.
    pub(super) fn process_settings(&self) -> Result<(Duration, Limits), String> {
        let flags = &self.process;
        let read = || Ok::<_, config::Error>((flags.ticket_keys()?, flags.process()?, flags.limits()?));
        match read().map_err(|error| error.to_string())? {
            (None, process, limits) => Ok((process.ticket_rotation, limits)),
            _ => Err("--ticket-keys: the controller keeps its keys in the Secret --ticket-secret".into()),
        }
    }
}

fn published_address(text: &str) -> Result<String, &'static str> {
    match (text.parse::<IpAddr>(), format!("{text}:0").parse()) {
        (Ok(ip), _) => Ok(ip.to_string()),
        (_, Ok(Address::Host { name, .. })) => Ok(name),
        _ => Err("this is neither an IP address nor a host name"),
    }
}

/// A Lease counts in whole seconds.
fn lease_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().or_else(|_| crate::duration::parse(text).map(|time| time.as_secs()));
    match seconds.map_err(|error| error.to_string())? {
        seconds @ 1..=3600 => Ok(Duration::from_secs(seconds)),
        _ => Err("it must be from 1s to 1h".into()),
    }
}
