//! One listener's TLS settings, and the handshake of a client under them.

use std::collections::HashMap;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::BytesMut;
use openssl::sha::Sha256;
use openssl::ssl::{Ssl, SslContext, SslMode, SslOptions, SslRef, SslVersion};
use qat_crypto::Dispatcher;
use qat_crypto::provider::Jobs;

use super::callbacks::{self, Choice};
use super::client_auth::{self, ClientAuth, Fingerprint, hash_field};
use super::early::{EarlyStream, MAX_EARLY_DATA};
use super::error::{Failure, Reason, SetupError};
use super::forecast::Preferences;
use super::handshake::Handshake;
use super::libssl::LibsslStream;
use super::selection::Selection;
use super::{
    Certificates, ClientHello, Identity, Negotiated, Policy, Profile, Stream, TicketKeys, extensions, ffi,
    handover, providers, sessions,
};
use crate::names::NameMap;
use crate::near;
use crate::socket::Socket;

/// Paused handshakes on one worker. Several device queues' worth; beyond it they run in software.
const MAX_JOBS: usize = 512;
/// Enough to hide a device's latency, at 16 KiB of pinned memory each.
const RECORDS_IN_FLIGHT: usize = 8;
/// libssl's own defence needs a session cache. RFC 8470 guards requests instead, across replicas too.
const NO_ANTI_REPLAY: SslOptions = SslOptions::from_bits_retain(1 << 24);

/// Who handles records once the handshake is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Records {
    /// libssl, one at a time.
    Openssl,
    /// Our own record layer, several at a time.
    Pipelined,
}

#[derive(Default)]
pub(crate) struct AcceptorSpec {
    /// The listener's name. A ticket is good only at a listener of the same name.
    pub(crate) listener: String,
    pub(crate) policy: Policy,
    /// For the names that have another.
    pub(crate) host_policies: NameMap<Policy>,
    /// Best first. If there are any, a client that offers only others is refused.
    pub(crate) alpn: Vec<String>,
    /// Without a default, an unknown name is refused.
    pub(crate) certificates: NameMap<Certificates>,
    /// `None` exempts a name from a wildcard's or the default policy.
    pub(crate) client_auth: NameMap<Option<Arc<ClientAuth>>>,
    /// For HTTP mode only. Names with a client-certificate policy never take early data.
    pub(crate) early_data: bool,
    /// `None` is pipelined, unless another provider or the FIPS module is to do the crypto.
    pub(crate) records: Option<Records>,
    /// How many pipelined records of one connection may be at a device, each way. `None` is the default.
    pub(crate) records_in_flight: Option<usize>,
}

pub(crate) struct Acceptor {
    spec: AcceptorSpec,
    usual: Terms,
    /// By the policies that hosts have.
    others: HashMap<Policy, Terms>,
}

/// All names of one policy share an `SSL_CTX`, so ten thousand certificates cost little more than their bytes.
struct Terms {
    context: Arc<SslContext>,
    preferences: Preferences,
}

/// What the handshakes of one worker thread share.
pub(crate) struct Worker {
    pub(crate) dispatcher: Dispatcher,
    jobs: Jobs,
    ticket_keys: Arc<ArcSwap<TicketKeys>>,
}

impl Worker {
    pub(crate) fn new(dispatcher: Dispatcher, ticket_keys: Arc<ArcSwap<TicketKeys>>) -> Self {
        Self { jobs: Jobs::new(dispatcher.clone(), MAX_JOBS), dispatcher, ticket_keys }
    }
}

impl Acceptor {
    pub(crate) fn new(mut spec: AcceptorSpec) -> Result<Self, SetupError> {
        spec.records = spec.records.or(providers::are_ours().then_some(Records::Pipelined));
        if spec.records.is_none() && spec.records_in_flight.is_some() {
            let cause =
                "records_in_flight is for pipelined records, which FIPS mode and other providers leave off";
            return Err(SetupError(cause.into()));
        }
        let terms = |policy| {
            Ok::<_, SetupError>(Terms {
                context: context(&spec, policy)?.into(),
                preferences: Preferences::of(policy)?,
            })
        };
        let mut others = HashMap::new();
        for policy in spec.host_policies.values() {
            if !others.contains_key(policy) {
                others.insert(policy.clone(), terms(policy)?);
            }
        }
        Ok(Self { usual: terms(&spec.policy)?, others, spec })
    }

    pub(crate) fn has_certificate_for(&self, name: Option<&str>) -> bool {
        self.spec.certificates.get(name).is_some()
    }

    /// One comes once for each name that it serves.
    pub(crate) fn certificates(&self) -> impl Iterator<Item = &Arc<Identity>> {
        self.spec.certificates.values().flatten()
    }

    pub(crate) fn checks_clients(&self) -> bool {
        self.spec.client_auth.values().any(Option::is_some)
    }

    /// The client-certificate policy of a normalized name, to compare with a connection's.
    pub(crate) fn client_policy(&self, name: Option<&str>) -> Option<Fingerprint> {
        self.client_auth(name).map(|policy| policy.fingerprint)
    }

    /// Whether a connection made under an earlier policy would pass its name's present one.
    pub(crate) fn still_admits(&self, connection: &Negotiated) -> bool {
        let policy = self.client_auth(connection.server_name.as_deref());
        policy.is_none_or(|policy| policy.admits(connection.client.as_deref()))
    }

    /// `received` starts with `hello`. After early data the handshake goes on, for `timeout` at most.
    /// `reached` is the address that the client connected to, which matters only if it gives no name.
    pub(crate) async fn accept(
        &self,
        worker: &Worker,
        (socket, received): (Socket, BytesMut),
        hello: &ClientHello,
        reached: Option<IpAddr>,
        timeout: Duration,
    ) -> Result<(Stream, Negotiated), Failure> {
        // It gave up in the backlog, and can never answer. Signing for such clients would prolong an overload.
        if socket.has_peer_finished() && !hello.offers_early_data {
            return Err(Failure::closed());
        }
        let name = hello.server_name.as_deref();
        let selection = Selection::of(&self.spec.certificates, name, reached);
        let (_, terms) = self.terms(name);
        let forecast = terms.preferences.forecast(&hello.offer(), &self.spec.alpn, &selection.certificates);
        let ahead = forecast.work_ahead(&worker.jobs).await;
        let (jobs, may_pause) =
            (Some(&worker.jobs), forecast.may_pause(&worker.dispatcher, &selection.certificates));
        let ssl = self
            .new_ssl(worker, name, selection)
            .map_err(|SetupError(cause)| Failure::new(Reason::Internal, cause))?;
        let mut stream = LibsslStream::new(ssl, socket, received)?;
        let mut early_data = Vec::new();
        if hello.offers_early_data && stream.ssl.ssl().max_early_data() > 0 {
            early_data = Handshake::new(&mut stream, jobs)
                .with(ahead.as_ref())
                .pausing(may_pause)
                .until_early_data()
                .await?;
        }
        if early_data.is_empty() {
            Handshake::new(&mut stream, jobs).with(ahead.as_ref()).pausing(may_pause).finish().await?;
            remember_session(stream.ssl.ssl());
            Choice::detach(stream.ssl_mut());
        }
        let mut negotiated =
            Negotiated::of(stream.ssl.ssl(), hello.server_name.clone(), self.client_policy(name))?;
        if !negotiated.is_tls13 || !early_data.is_empty() {
            // The client waits for this flight. If it has left, what it sent is still to be read.
            let _ = poll_fn(|cx| Poll::Ready(stream.poll_send(cx))).await;
        }
        if !early_data.is_empty() {
            let (stream, confirmation) = EarlyStream::start(stream, &early_data, timeout, |mut stream| {
                Choice::detach(stream.ssl_mut());
                handover::establish(stream)
            });
            negotiated.confirmation = Some(confirmation);
            return Ok((Stream::Early(stream), negotiated));
        }
        Ok((handover::establish(stream), negotiated))
    }

    fn new_ssl(&self, worker: &Worker, name: Option<&str>, selection: Selection) -> Result<Ssl, SetupError> {
        let Selection { certificates, own } = selection;
        let client_auth = self.client_auth(name).map(near::handle);
        let (policy, terms) = self.terms(name);
        let mut ssl = Ssl::new(&near::copy(&terms.context, || context(&self.spec, policy).ok()))?;
        ssl.set_accept_state();
        certificates.iter().try_for_each(|identity| identity.install(&mut ssl))?;
        if own < certificates.len() {
            let key_types: Vec<_> = certificates.iter().map(|identity| identity.key_type).collect();
            policy.prefer_keys(&mut ssl, key_types.split_at(own))?;
        }
        match &client_auth {
            Some(policy) => ClientAuth::install(policy, &mut ssl)?,
            None if self.spec.early_data => ssl.set_max_early_data(MAX_EARLY_DATA)?,
            None => {}
        }
        if self.spec.records == Some(Records::Pipelined) {
            let in_flight = self.spec.records_in_flight.unwrap_or(RECORDS_IN_FLIGHT).max(1);
            handover::watch(&mut ssl, worker.dispatcher.clone(), in_flight)?;
        }
        ffi::set_session_context(&mut ssl, &self.session_context(name))?;
        Choice { certificates, client_auth, ticket_keys: near::handle(&worker.ticket_keys.load()) }
            .attach(&mut ssl)?;
        Ok(ssl)
    }

    /// libssl resumes a session only in the context that made it. Ours covers the listener, the name, the suites
    /// and the whole client policy, CRLs included, so any change means a full handshake.
    fn session_context(&self, name: Option<&str>) -> [u8; 32] {
        let mut hash = Sha256::new();
        hash_field(&mut hash, self.spec.listener.as_bytes());
        hash_field(&mut hash, name.unwrap_or_default().as_bytes());
        hash_field(&mut hash, self.client_auth(name).map_or(&[], |policy| &policy.fingerprint));
        // In TLS 1.2 libssl would resume with a suite that we no longer allow.
        let (policy, _) = self.terms(name);
        if policy.profile == Profile::Legacy || !policy.suites.is_empty() {
            hash_field(&mut hash, &[(policy.profile == Profile::Legacy).into()]);
            policy.suites.iter().for_each(|suite| hash_field(&mut hash, suite.as_bytes()));
        }
        hash.finish()
    }

    fn terms(&self, name: Option<&str>) -> (&Policy, &Terms) {
        let own = self.spec.host_policies.get(name).and_then(|policy| self.others.get_key_value(policy));
        own.unwrap_or((&self.spec.policy, &self.usual))
    }

    fn client_auth(&self, name: Option<&str>) -> Option<&Arc<ClientAuth>> {
        self.spec.client_auth.get(name)?.as_ref()
    }
}

fn context(spec: &AcceptorSpec, policy: &Policy) -> Result<SslContext, SetupError> {
    let mut builder = policy.context_builder()?;
    builder.set_mode(SslMode::RELEASE_BUFFERS | SslMode::NO_AUTO_CHAIN);
    // A second ticket would cost a tenth of an ECDSA handshake.
    builder.set_num_tickets(1)?;
    extensions::install(&mut builder, &spec.alpn)?;
    callbacks::install(&mut builder)?;
    client_auth::prepare(&mut builder);
    if spec.early_data {
        builder.set_options(NO_ANTI_REPLAY);
    }
    if spec.records == Some(Records::Pipelined) {
        if providers::are_fips() {
            return Err(SetupError("pipelined records use our own crypto, which FIPS mode turns off".into()));
        }
        handover::prepare(&mut builder);
    }
    Ok(builder.build())
}

/// A session that cannot be kept costs its client no more than a full handshake next time.
fn remember_session(ssl: &SslRef) {
    if ssl.version2() == Some(SslVersion::TLS1_2)
        && !ssl.session_reused()
        && let Some((session, choice)) = ssl.session().zip(Choice::of(ssl))
    {
        sessions::remember(session, &choice.ticket_keys, choice.holds_until(ssl));
    }
}
