//! Declarations for Intel's qatlib, loaded at run time.
//!
//! Types and constants have their C names, and come from the headers of 24.02, the oldest supported
//! version. Functions are methods of the tables in [`Library`], and are exactly as unsafe as in C.

#![allow(unsafe_code)]

use std::sync::OnceLock;

pub use generated::*;

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!("generated/qat.rs");
    include!("generated/usdm.rs");
    include!("generated/events.rs");
}

const LIBQAT: &str = "libqat.so.4";
const LIBUSDM: &str = "libusdm.so.0";

/// The functions of qatlib.
#[non_exhaustive]
pub struct Library {
    /// Instances, operations and polling.
    pub qat: Qat,
    /// DMA memory.
    pub usdm: Usdm,
    /// Completion by eventfd, which qatlib has from 26.02 on.
    pub events: Option<Events>,
}

/// A library is not on the loader's path, or lacks a function of qatlib 24.02.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot load {library}: {reason}")]
pub struct LoadError {
    library: &'static str,
    reason: String,
}

impl Library {
    /// Opens the libraries through the ordinary loader path, once. They are never unloaded.
    pub fn load() -> Result<&'static Self, LoadError> {
        static LOADED: OnceLock<Result<Library, LoadError>> = OnceLock::new();
        LOADED.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    /// Opens the libraries until the value is dropped, after which none of their functions may be called. Once nobody
    /// holds libqat it is unloaded, and the next opening finds its static variables new.
    pub fn open() -> Result<Self, LoadError> {
        // SAFETY: the sonames fix the signatures that the tables declare, and the libraries'
        // initialisers have no preconditions.
        unsafe {
            Ok(Self {
                qat: Qat::new(LIBQAT).map_err(|error| LoadError::new(LIBQAT, &error))?,
                usdm: Usdm::new(LIBUSDM).map_err(|error| LoadError::new(LIBUSDM, &error))?,
                events: Events::new(LIBQAT).ok(),
            })
        }
    }
}

impl LoadError {
    fn new(library: &'static str, error: &dyn std::error::Error) -> Self {
        // The loader's own words are in the source; the outer error only names the call.
        Self { library, reason: error.source().unwrap_or(error).to_string() }
    }
}
