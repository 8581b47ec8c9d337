//! Whose crypto the process uses: ours, that of other OpenSSL providers, or the FIPS module's alone.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use openssl::error::ErrorStack;
use openssl::provider::Provider;
use openssl_sys as sys;

use super::error::{SetupError, first_reason};
use super::ffi::{check, clear_errors};

/// OpenSSL's providers belong to the whole process, and so does this.
static LOADED: OnceLock<Providers> = OnceLock::new();

unsafe extern "C" {
    fn UI_null() -> *const c_void;
    fn UI_set_default_method(method: *const c_void);
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Providers {
    /// The provider of `qat-crypto`, beside whatever OpenSSL's configuration activates.
    #[default]
    Ours,
    /// These names or paths in its place, beside OpenSSL's default provider.
    Others(Vec<String>),
    Fips,
}

impl Providers {
    /// A module that links the system's libcrypto would get a second copy beside a built-in one. It could
    /// not pause a job there, and no error would say so.
    pub(crate) fn require_system_openssl() -> Result<(), SetupError> {
        if cfg!(feature = "vendored") {
            let cause = "this build has its own OpenSSL, which takes no outside provider; \
                build with --no-default-features to use the system's";
            return Err(SetupError(cause.into()));
        }
        Ok(())
    }

    /// Call it once, before OpenSSL runs any algorithm and before another thread uses it.
    pub(crate) fn load(&self) -> Result<(), SetupError> {
        openssl::init();
        // A provider that lacks a PIN would ask on the terminal, and block its thread.
        // SAFETY: the method is static, and no other thread uses OpenSSL yet.
        unsafe { UI_set_default_method(UI_null()) };
        match self {
            Self::Fips => load_fips()?,
            _ if qat_crypto::provider::host_is_fips() => {
                return Err(SetupError("OpenSSL is configured for FIPS mode: serve with --fips".into()));
            }
            Self::Ours => qat_crypto::provider::use_kernel_random()?,
            Self::Others(names) => {
                for name in ["default"].into_iter().chain(names.iter().map(String::as_str)) {
                    load_module(name)
                        .map_err(|errors| refusal(&format!("the provider {name:?}"), &errors))?;
                }
            }
        }
        LOADED.get_or_init(|| self.clone());
        Ok(())
    }
}

pub(super) fn are_ours() -> bool {
    matches!(LOADED.get(), None | Some(Providers::Ours))
}

pub(crate) fn are_fips() -> bool {
    LOADED.get() == Some(&Providers::Fips)
}

/// The base provider has no algorithms, only the formats of keys. The property rules out any other
/// provider that OpenSSL's configuration has activated.
fn load_fips() -> Result<(), SetupError> {
    load_module("fips").map_err(|errors| {
        let SetupError(cause) = refusal("the FIPS provider", &errors);
        SetupError(format!("{cause}; install it, and include its fipsmodule.cnf in OpenSSL's configuration"))
    })?;
    load_module("base")?;
    // SAFETY: null names the default library context, which no other thread uses yet.
    Ok(check(unsafe { sys::EVP_default_properties_enable_fips(ptr::null_mut(), 1) })?)
}

fn load_module(name: &str) -> Result<(), ErrorStack> {
    clear_errors();
    // A NUL would make the binding panic. The provider stays for the life of the process.
    Provider::load(None, &name.replace('\0', "?")).map(std::mem::forget)
}

fn refusal(what: &str, errors: &ErrorStack) -> SetupError {
    let reason = first_reason(errors);
    // For a module that cannot be opened, this has its path and the loader's own words.
    let detail = errors.errors().first().and_then(|error| error.data()).map(|data| format!(" ({data})"));
    SetupError(format!("cannot load {what}: {reason}{}", detail.unwrap_or_default()))
}
