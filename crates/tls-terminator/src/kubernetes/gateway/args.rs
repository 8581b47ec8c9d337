//! The controller's flags for the Gateway API.

#[derive(clap::Args)]
#[group(id = "gateway")]
#[command(next_help_heading = "Gateway API")]
pub(crate) struct Args {
    /// Ignore the Gateway API, even if the cluster has it
    #[arg(long, env = "TLS_TERMINATOR_NO_GATEWAY_API")]
    pub(super) no_gateway_api: bool,
    /// Serve the GatewayClasses that have this spec.controllerName
    #[arg(long, env = "TLS_TERMINATOR_GATEWAY_CONTROLLER_NAME", value_name = "NAME")]
    #[arg(default_value = "tls-terminator.io/gateway")]
    pub(super) gateway_controller_name: String,
    /// The labels of the controller's pods, by which each Gateway's Service selects them
    #[arg(long, env = "TLS_TERMINATOR_GATEWAY_PODS", value_name = "KEY=VALUE", value_delimiter = ',')]
    #[arg(default_value = "app.kubernetes.io/name=tls-terminator", value_parser = label)]
    pub(super) gateway_pods: Vec<(String, String)>,
    /// The type of each Gateway's Service
    #[arg(long, env = "TLS_TERMINATOR_GATEWAY_SERVICE_TYPE", value_name = "TYPE")]
    #[arg(default_value = "LoadBalancer", value_parser = ["LoadBalancer", "NodePort", "ClusterIP"])]
    pub(super) gateway_service_type: String,
    /// Also put an ExternalName Service beside each Gateway, as a name for it in its own namespace
    #[arg(long, env = "TLS_TERMINATOR_GATEWAY_ALIASES")]
    pub(super) gateway_aliases: bool,
    /// The DNS domain that those aliases point into
    #[arg(long, env = "TLS_TERMINATOR_CLUSTER_DOMAIN", value_name = "NAME", default_value = "cluster.local")]
    pub(super) cluster_domain: String,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}
