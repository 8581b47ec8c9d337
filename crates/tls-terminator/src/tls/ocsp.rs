//! An OCSP response to staple. Clients check its signature; we check its subject and its age.

use openssl::ocsp::{OcspResponse, OcspResponseStatus};
use openssl::x509::X509Ref;

use super::error::SetupError;
use super::ffi::{self, unix_now, unix_time};

/// For a response that does not say when the next is due: the usual interval of public CAs.
const DEFAULT_LIFETIME: i64 = 7 * 86_400;
/// How far the responder's clock may be ahead of ours.
const CLOCK_SKEW: i64 = 300;

#[derive(Clone)]
pub(super) struct Staple {
    der: Vec<u8>,
    fresh: std::ops::Range<i64>,
}

impl Staple {
    pub(super) fn new(der: Vec<u8>, leaf: &X509Ref) -> Result<Self, SetupError> {
        let response =
            OcspResponse::from_der(&der).map_err(|_| SetupError("not a whole OCSP response".into()))?;
        if response.status() != OcspResponseStatus::SUCCESSFUL {
            let status = response.status().as_raw();
            return Err(SetupError(format!("the OCSP responder reported error {status}, not a status")));
        }
        let basic = response.basic()?;
        let (this_update, next_update) = ffi::ocsp_validity(&basic, leaf.serial_number())
            .ok_or_else(|| SetupError("the OCSP response is for another certificate".into()))?;
        let from = unix_time(this_update)?;
        let until = next_update.map_or(Ok(from + DEFAULT_LIFETIME), unix_time)?;
        Ok(Self { der, fresh: from - CLOCK_SKEW..until })
    }

    pub(super) fn fresh(&self) -> Option<&[u8]> {
        self.fresh.contains(&unix_now()).then_some(&self.der)
    }
}
