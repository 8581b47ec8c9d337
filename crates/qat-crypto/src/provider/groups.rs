//! The TLS groups that the provider serves.

use std::ffi::{CStr, c_int};

use super::params::{Param, Params};
use crate::Group;
use crate::software::curves::UNCOMPRESSED;

/// The one algorithm that every group goes by.
pub(super) const NAME: &CStr = c"QAT-KEY-SHARE";

const ML_KEM_KEY: usize = 1184;
const ML_KEM_CIPHERTEXT: usize = 1088;
const ML_KEM_SECRET: usize = 32;

pub(super) struct TlsGroup {
    /// The two names are the ones OpenSSL gives the group.
    name: &'static CStr,
    pub(super) internal_name: &'static CStr,
    id: c_int,
    pub(super) security_bits: c_int,
    pub(super) curve: Group,
    /// ML-KEM-768 comes first in both shares and in the secret.
    pub(super) hybrid: bool,
}

impl TlsGroup {
    const fn new(names: [&'static CStr; 2], id: c_int, security_bits: c_int, curve: Group) -> Self {
        Self { name: names[0], internal_name: names[1], id, security_bits, curve, hybrid: false }
    }

    /// A client's share as its ML-KEM key, if any, and its point. `None` if it has the wrong form.
    pub(super) fn split<'a>(&self, share: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let (kem_key, point) = share.split_at_checked(if self.hybrid { ML_KEM_KEY } else { 0 })?;
        let is_well_formed = point.len() == self.curve.public_key_len()
            && (self.curve == Group::X25519 || point[0] == UNCOMPRESSED);
        is_well_formed.then_some((kem_key, point))
    }

    /// The lengths of the client's share, of ours, and of the secret.
    pub(super) fn lengths(&self) -> (usize, usize, usize) {
        let (point, secret) = (self.curve.public_key_len(), self.curve.secret_len());
        if self.hybrid {
            (ML_KEM_KEY + point, ML_KEM_CIPHERTEXT + point, ML_KEM_SECRET + secret)
        } else {
            (point, point, secret)
        }
    }
}

pub(super) static GROUPS: &[TlsGroup] = &[
    TlsGroup::new([c"x25519", c"X25519"], 0x001d, 128, Group::X25519),
    // ML-KEM needs more stack than is left of OpenSSL's own.
    #[cfg(own_fibre_stacks)]
    TlsGroup { hybrid: true, ..TlsGroup::new([c"X25519MLKEM768"; 2], 0x11ec, 192, Group::X25519) },
    TlsGroup::new([c"secp256r1", c"prime256v1"], 0x0017, 128, Group::P256),
    TlsGroup::new([c"secp384r1"; 2], 0x0018, 192, Group::P384),
];

/// The curve of one of our groups, and the point in a client's share of it.
pub(super) fn curve_part(group_id: u16, share: &[u8]) -> Option<(Group, &[u8])> {
    let group = GROUPS.iter().find(|group| group.id == c_int::from(group_id))?;
    Some((group.curve, group.split(share)?.1))
}

/// Gives `add` the `TLS-GROUP` capability of each group, for as long as it returns true.
pub(super) fn describe_groups(mut add: impl FnMut(Params<'_>) -> bool) -> bool {
    GROUPS.iter().all(|group| {
        let oldest = if group.hybrid { openssl_sys::TLS1_3_VERSION } else { openssl_sys::TLS1_VERSION };
        add(Params::new(&[
            Param::of_text(c"tls-group-name", group.name),
            Param::of_text(c"tls-group-name-internal", group.internal_name),
            Param::of_text(c"tls-group-alg", NAME),
            Param::of_int(c"tls-group-id", &group.id),
            Param::of_int(c"tls-group-sec-bits", &group.security_bits),
            Param::of_int(c"tls-group-is-kem", &1),
            Param::of_int(c"tls-min-tls", &oldest),
            Param::of_int(c"tls-max-tls", &0),
            Param::of_int(c"tls-min-dtls", &-1),
            Param::of_int(c"tls-max-dtls", &-1),
            Param::END,
        ]))
    })
}
