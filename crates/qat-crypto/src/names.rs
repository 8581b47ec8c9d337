//! The closed sets that appear by name in settings and metrics.

use std::fmt;
use std::str::FromStr;

use crate::Error;

macro_rules! named {
    ($(#[$meta:meta])* $set:ident { $($(#[$doc:meta])* $member:ident = $name:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $set {
            $($(#[$doc])* $member,)+
        }

        impl $set {
            /// Every member, in a fixed order.
            pub const ALL: &'static [Self] = &[$(Self::$member),+];

            /// The name used in settings and metrics.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$member => $name,)+
                }
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named! {
    /// Which backends an engine may use.
    #[derive(Default)]
    BackendChoice {
        /// Every backend that the host has, each operation going where it costs the host least.
        #[default]
        Auto = "auto",
        /// The device for all that it can do. The engine refuses to start without one.
        Qat = "qat",
        /// SIMD lanes for all that they can do, however few operations are waiting.
        Multibuffer = "multibuffer",
        /// Scalar code only. Nothing is deferred.
        Software = "software",
    }
}

named! {
    /// What computed a result.
    Backend {
        /// A QuickAssist device.
        Qat = "qat",
        /// The CPU, several operations at once in SIMD lanes.
        Multibuffer = "multibuffer",
        /// The CPU, one operation at a time.
        Software = "software",
    }
}

named! {
    /// A kind of operation.
    Operation {
        /// An RSA signature.
        RsaSign = "rsa_sign",
        /// A raw RSA decryption.
        RsaDecrypt = "rsa_decrypt",
        /// An ECDSA signature.
        EcdsaSign = "ecdsa_sign",
        /// Making an ephemeral X25519, P-256 or P-384 key.
        EcdhKeygen = "ecdh_keygen",
        /// Deriving an X25519, P-256 or P-384 shared secret.
        EcdhDerive = "ecdh_derive",
        /// AES-GCM or ChaCha20-Poly1305 encryption.
        AeadSeal = "aead_seal",
        /// AES-GCM or ChaCha20-Poly1305 decryption.
        AeadOpen = "aead_open",
        /// HMAC followed by AES-CBC encryption.
        CbcHmacSeal = "cbc_hmac_seal",
        /// The TLS 1.2 pseudorandom function.
        Prf = "prf",
        /// HKDF extraction or expansion.
        Hkdf = "hkdf",
        /// Compressing one chunk.
        Deflate = "deflate",
    }
}

named! {
    /// Why work that was meant for another backend was done in its place on the CPU.
    Fallback {
        /// Every request ring was full.
        RingFull = "ring_full",
        /// The device's queue was too long for the latency budget.
        Saturated = "saturated",
        /// The device did not answer by the deadline.
        Timeout = "timeout",
        /// The result failed its check.
        WrongResult = "wrong_result",
        /// The device or its library reported a failure.
        DeviceError = "device_error",
        /// The device was being reset, or had stopped answering.
        DeviceDown = "device_down",
        /// No memory could be pinned for the request.
        NoMemory = "no_memory",
        /// The device cannot do this algorithm or size.
        Unsupported = "unsupported",
        /// Too many operations were already waiting for the dispatcher.
        QueueFull = "queue_full",
        /// The handshake could not be paused, because the pool of ASYNC jobs was empty.
        NoJob = "no_job",
    }
}

named! {
    /// When a TLS 1.3 key exchange was computed.
    ExchangeTiming {
        /// Before libssl started, which then used it.
        Ahead = "ahead",
        /// When libssl asked for it, as after a HelloRetryRequest.
        Late = "late",
        /// Before libssl started, which then had no use for it.
        Unused = "unused",
    }
}

named! {
    /// The condition of the QuickAssist device.
    DeviceState {
        /// There is none, or the engine does not use it.
        Absent = "absent",
        /// It takes requests.
        Up = "up",
        /// It failed and is being brought back; the CPU does its work meanwhile.
        Recovering = "recovering",
    }
}

impl FromStr for BackendChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse("backend", name, Self::ALL, Self::name)
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse("operation", name, Self::ALL, Self::name)
    }
}

fn parse<T: Copy>(
    kind: &'static str,
    name: &str,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T, Error> {
    let members = || all.iter().copied();
    members().find(|&member| name_of(member) == name).ok_or_else(|| Error::UnknownName {
        kind,
        name: name.to_owned(),
        expected: members().map(name_of).collect::<Vec<_>>().join(", "),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_back_and_a_typo_lists_the_choices() {
        for &operation in Operation::ALL {
            assert_eq!(operation.name().parse::<Operation>().unwrap(), operation);
        }
        let error = "gpu".parse::<BackendChoice>().unwrap_err().to_string();
        assert_eq!(error, r#"unknown backend "gpu"; expected one of auto, qat, multibuffer, software"#);
    }
}
