//! Certificates, policy, tickets and the async TLS stream.
//!
//! But for `heap` and one `ioctl` in `socket`, the crate's `unsafe` is all here, in the modules that allow `unsafe_code`.

mod acceptor;
mod acme_proof;
mod callbacks;
mod client_auth;
mod client_identity;
mod connector;
mod dates;
mod early;
mod error;
mod extensions;
mod ffi;
pub(crate) mod files;
mod forecast;
mod handover;
mod handshake;
mod hello;
mod identity;
mod job_count;
mod key_uri;
mod libssl;
mod names;
mod negotiated;
mod ocsp;
mod paused;
mod peer_name;
mod policy;
mod providers;
mod record;
mod selection;
mod self_signed;
mod sessions;
mod stream;
mod tail;
mod tickets;
mod vouched;
mod x509;

pub(crate) use self::acceptor::{Acceptor, AcceptorSpec, Records, Worker};
pub(crate) use self::acme_proof::AcmeProof;
pub(crate) use self::client_auth::{
    Allow, ClientAuth, ClientAuthSpec, Fingerprint, hash_field, spiffe_id, trust_domain,
};
pub(crate) use self::client_identity::ClientIdentity;
pub(crate) use self::connector::{Connector, trust_store};
pub(crate) use self::dates::{Dated, Kind as DatedKind, date};
pub(crate) use self::error::{Failure, Reason, SetupError};
pub(crate) use self::ffi::{des_crypt, unix_now};
pub(crate) use self::hello::{ClientHello, NO_APPLICATION_PROTOCOL_ALERT, UNRECOGNIZED_NAME_ALERT};
pub(crate) use self::identity::{Certificates, Identity};
pub(crate) use self::key_uri::KeyUri;
pub(crate) use self::negotiated::Negotiated;
pub(crate) use self::peer_name::PeerName;
pub(crate) use self::policy::{Policy, Profile, Version};
pub(crate) use self::providers::{Providers, are_fips};
pub(crate) use self::self_signed::self_signed;
pub(crate) use self::stream::Stream;
pub(crate) use self::tickets::{TicketKey, TicketKeys};
#[cfg(any(test, fuzzing))]
pub use self::{hello::fuzz as fuzz_hello, record::fuzz as fuzz_records};
