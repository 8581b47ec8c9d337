//! The controller: a source of snapshots that follows a Kubernetes cluster.
//!
//! `watch` keeps a [`Cluster`] current, `ingress` turns it into a snapshot without any I/O, `gateway` adds the
//! Gateways to that, and `leader` does all the writing.

mod api;
mod args;
mod backends;
mod check;
mod cluster;
mod credentials;
mod gateway;
mod ingress;
mod leader;
mod memo;
mod report;
mod stream;
mod ticket_keys;
mod watch;
mod watched;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use self::api::Api;
pub(crate) use self::args::Args;
pub(crate) use self::check::{CheckArgs, check};
use self::cluster::Cluster;
use self::ingress::Translator;
use self::report::{Problem, Report};
#[cfg(any(test, fuzzing))]
pub use self::{gateway::fuzz as fuzz_gateway, ingress::fuzz as fuzz_ingress};
use crate::metrics::METRICS;
use crate::publisher::Publisher;

/// Changes come in bursts; this gathers one burst into one snapshot.
const SETTLE: Duration = Duration::from_millis(1);

/// What the controller's tasks share. They run on one thread, and hold no borrow across an await.
struct Controller {
    args: Args,
    ticket_rotation: Duration,
    api: Api,
    cluster: RefCell<Cluster>,
    /// About the snapshot that is serving.
    report: RefCell<Report>,
    gateways: gateway::State,
    /// How many of the cluster's watches have yet to finish their first list.
    unlisted: Cell<usize>,
    snapshot_stale: Notify,
    statuses_stale: Notify,
    events_stale: Notify,
}

/// `tls-terminator ingress`, with or without a subcommand.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Invocation {
    #[command(subcommand)]
    pub(crate) task: Option<Task>,
    #[command(flatten)]
    pub(crate) args: Args,
}

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    /// Say how each Ingress of a cluster or of manifests would be served, and change nothing
    Check(CheckArgs),
}

/// Returns only if the controller cannot start.
pub(crate) async fn run(args: Args, publisher: Publisher) -> Result<(), String> {
    let (ticket_rotation, limits) = args.process_settings()?;
    let api = Api::connect(args.kubeconfig.as_deref(), args.own_namespace.as_deref()).await?;
    let translator =
        Translator::new(limits, api.own(&args.ticket_secret)).map_err(|error| error.to_string())?;
    ticket_keys::seed(&api, &args.ticket_secret).await;
    let (cluster, report, gateways, snapshot_stale, statuses_stale, events_stale) = Default::default();
    let controller = Controller {
        args,
        ticket_rotation,
        api,
        cluster,
        report,
        gateways,
        // Not zero, or `serve` could take an empty cluster for a listed one before the watches have counted themselves.
        unlisted: Cell::new(1),
        snapshot_stale,
        statuses_stale,
        events_stale,
    };
    tokio::select! {
        never = watch::follow(&controller) => match never {},
        never = gateway::follow(&controller) => match never {},
        failure = controller.serve(translator, publisher) => failure,
    }
}

impl Controller {
    async fn serve(&self, mut translator: Translator, mut publisher: Publisher) -> Result<(), String> {
        let mut gateways = gateway::Translator::new().map_err(|error| error.to_string())?;
        self.snapshot_stale.notified().await;
        while self.unlisted.get() > 0 || !self.gateways.is_known() {
            self.snapshot_stale.notified().await;
        }
        self.publish(&mut translator, &mut gateways, &mut publisher)?;
        let republish = async {
            loop {
                self.snapshot_stale.notified().await;
                sleep(SETTLE).await;
                let started = Instant::now();
                self.publish(&mut translator, &mut gateways, &mut publisher)?;
                // Under constant change, this leaves half of the thread to the watches and the lease.
                sleep(started.elapsed()).await;
            }
        };
        tokio::select! {
            never = leader::campaign(self) => match never {},
            failure = republish => failure,
        }
    }

    fn publish(
        &self,
        translator: &mut Translator,
        gateways: &mut gateway::Translator,
        publisher: &mut Publisher,
    ) -> Result<(), String> {
        let (mut snapshot, report) = translator.translate(&self.cluster.borrow(), &self.args);
        snapshot.iter_mut().for_each(|snapshot| gateway::add_to(snapshot, gateways, self));
        log_news(&report, &self.report.borrow());
        METRICS.set_ingresses(report.ingresses.len(), report.troubled_ingresses());
        self.report.replace(report);
        self.statuses_stale.notify_one();
        self.events_stale.notify_one();
        publisher.publish(snapshot)
    }
}

fn log_news(report: &Report, before: &Report) {
    for Problem { ingress, reason, message } in report.problems.difference(&before.problems) {
        tracing::warn!(%ingress, ?reason, "{message}");
    }
    report.notices.difference(&before.notices).for_each(|notice| tracing::warn!("{notice}"));
    if let Some(fault) = &report.default_certificate
        && report.default_certificate != before.default_certificate
    {
        tracing::warn!("--default-certificate: {fault}");
    }
}
