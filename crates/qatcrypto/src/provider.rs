//! The module's one entry point, and what OpenSSL asks of a provider as a whole.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Once, OnceLock};

use openssl_sys::{OSSL_LIB_CTX, OSSL_PROVIDER};
use tracing::Level;

use crate::params::{Param, Params, TEXT_POINTER};
use crate::settings::Settings;
use crate::stock::{self, ALGORITHMS, Algorithm, Context, Function, Raw, functions, guarded, quietly};
use crate::{exchange, generate, key, log, process, signature, wait_fd};

const CORE_GET_PARAMS: c_int = 2;
const CORE_GET_LIBRARY: c_int = 4;
const CORE_HOLD_PROVIDER: c_int = 110;
const CORE_RELEASE_PROVIDER: c_int = 111;

/// How many library contexts have the module loaded. They share the backends, which stop with the last.
static LOADS: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn OPENSSL_version_major() -> u32;
    safe fn OPENSSL_version_minor() -> u32;
    fn OSSL_PARAM_locate(params: Params, name: *const c_char) -> Params;
    fn OSSL_PARAM_set_int(param: Params, value: c_int) -> c_int;
    fn OSSL_PARAM_set_utf8_ptr(param: Params, value: *const c_char) -> c_int;
    fn OSSL_PROVIDER_do_all(library: *mut OSSL_LIB_CTX, visit: Raw, argument: Raw) -> c_int;
    fn OSSL_PROVIDER_get0_name(provider: *const OSSL_PROVIDER) -> *const c_char;
    fn OSSL_PROVIDER_get0_provider_ctx(provider: *const OSSL_PROVIDER) -> Raw;
    fn OSSL_PROVIDER_get_capabilities(
        provider: *const OSSL_PROVIDER,
        name: *const c_char,
        add: Raw,
        argument: Raw,
    ) -> c_int;
}

// The openssl crate initialises libssl before its first call, which would load it into the host and read the host's
// configuration. Inside the module alone, that call comes here instead.
std::arch::global_asm!(
    ".weak OPENSSL_init_ssl",
    ".hidden OPENSSL_init_ssl",
    ".set OPENSSL_init_ssl, {}",
    sym leave_libssl_alone,
);

extern "C" fn leave_libssl_alone(_options: u64, _settings: Raw) -> c_int {
    1
}

/// A count on a provider that keeps it in memory, and not active: its first argument, and zero.
type Count = unsafe extern "C" fn(*mut OSSL_PROVIDER, c_int) -> c_int;

/// The module in one library context.
#[repr(C)]
struct Loaded {
    /// First, since the wrappers are given a pointer to the whole.
    context: Context,
    library: *mut OSSL_LIB_CTX,
    /// The default provider that we wrap, once it has been found.
    default: AtomicPtr<OSSL_PROVIDER>,
    hold: Count,
    release: Count,
}

/// # Safety
/// Only OpenSSL may call it, as `provider-base(7)` says.
#[unsafe(no_mangle)]
unsafe extern "C" fn OSSL_provider_init(
    handle: Raw,
    core: *const Function,
    out: &mut *const Function,
    context: &mut Raw,
) -> c_int {
    static FUNCTIONS: [Function; 6] = {
        let [a, b, c, d, e] = functions![
            1024 => teardown,
            1025 => gettable_params,
            1026 => get_params,
            1027 => query_operation,
            1030 => get_capabilities,
        ];
        [a, b, c, d, e, Function::END]
    };
    // A host shows nothing of why its configuration failed, so the reason goes to standard error.
    // SAFETY: the caller's promise.
    let loaded =
        guarded(|| unsafe { load(handle, core) }.inspect_err(|reason| log::line(Level::ERROR, reason)).ok());
    let Some(loaded) = loaded else { return 0 };
    (*out, *context) = (FUNCTIONS.as_ptr(), Box::into_raw(Box::new(loaded)).cast());
    1
}

/// # Safety
/// The arguments are those of [`OSSL_provider_init`].
unsafe fn load(handle: Raw, core: *const Function) -> Result<Loaded, String> {
    // SAFETY: the caller's promise. Each function has the type that `core_dispatch.h` gives to its number.
    let (get_params, get_library, hold, release) = unsafe {
        let find = |number| {
            Function::each(core)
                .find(|it| it.0 == number)
                .map(|it| it.1)
                .ok_or("OpenSSL lacks a core function")
        };
        if file_of(find(CORE_GET_PARAMS)?) != file_of(OPENSSL_version_major as *const ()) {
            return Err("the program's libcrypto is not the shared one that this module was linked to".into());
        }
        (
            transmute::<*const (), unsafe extern "C" fn(Raw, Params) -> c_int>(find(CORE_GET_PARAMS)?),
            transmute::<*const (), unsafe extern "C" fn(Raw) -> *mut OSSL_LIB_CTX>(find(CORE_GET_LIBRARY)?),
            transmute::<*const (), Count>(find(CORE_HOLD_PROVIDER)?),
            transmute::<*const (), Count>(find(CORE_RELEASE_PROVIDER)?),
        )
    };
    let settings = Settings::read(|name| {
        let mut value: *const c_char = ptr::null();
        let mut list = [
            Param::new(name, TEXT_POINTER, ptr::slice_from_raw_parts((&raw mut value).cast(), 0)),
            Param::END,
        ];
        // SAFETY: the list is terminated, and OpenSSL leaves null or a C string in `value`.
        unsafe {
            get_params(handle, list.as_mut_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into_owned())
        }
    })?;
    log::set_level(settings.log_level);
    static HANDLERS: Once = Once::new();
    // SAFETY: the module is never unmapped, and the fork handler only stores to atomics.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(process::note_fork));
        // It runs before OpenSSL's own handler, which would clean up under our threads.
        libc::atexit(stop);
    });
    LOADS.fetch_add(1, Ordering::AcqRel);
    let context = Context { stock: AtomicPtr::default(), settings };
    // SAFETY: the handle is ours. With one libcrypto for both, the core's context is a library context.
    let library = unsafe { get_library(handle) };
    Ok(Loaded { context, library, default: AtomicPtr::default(), hold, release })
}

/// Where the file that holds a function is mapped.
fn file_of(function: *const ()) -> Option<*mut c_void> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the call takes any address, and fills in `found` when it succeeds.
    unsafe { (libc::dladdr(function.cast(), found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase) }
}

extern "C" fn teardown(loaded: Box<Loaded>) {
    if LOADS.fetch_sub(1, Ordering::AcqRel) == 1 {
        stop();
    }
    let default = loaded.default.load(Ordering::Acquire);
    if !default.is_null() {
        // SAFETY: this is the count that `find_default` took.
        unsafe { (loaded.release)(default, 0) };
    }
}

extern "C" fn stop() {
    guarded(|| process::stop().map(|stats| log::totals(&stats, wait_fd::lost_jobs())));
}

impl Loaded {
    /// The host's own default provider, so that the stock code runs as configured. It may be loaded after us,
    /// and so is looked for when the first algorithm is wanted.
    fn find_default(&self) -> Option<*mut OSSL_PROVIDER> {
        extern "C" fn visit(provider: *mut OSSL_PROVIDER, (loaded, is_fips): &mut (&Loaded, bool)) -> c_int {
            // SAFETY: OpenSSL holds the provider during the call.
            unsafe {
                match CStr::from_ptr(OSSL_PROVIDER_get0_name(provider)).to_bytes() {
                    b"default" => loaded.adopt(provider),
                    name => *is_fips |= name == b"fips",
                }
            }
            1
        }
        let found = || Some(self.default.load(Ordering::Acquire)).filter(|it| !it.is_null());
        if found().is_none() {
            let mut search = (self, false);
            // SAFETY: the library context outlives its providers, the argument is of the callback's type, and our own
            // default provider is never freed.
            unsafe {
                OSSL_PROVIDER_do_all(self.library, visit as Raw, (&raw mut search).cast());
                if found().is_none() && !search.1 {
                    self.adopt(own_default()?);
                }
            }
        }
        found()
    }

    /// # Safety
    /// `provider` is a live default provider.
    unsafe fn adopt(&self, provider: *mut OSSL_PROVIDER) {
        // SAFETY: the caller's promise; from here on our count keeps it.
        unsafe {
            let (context, null) = (OSSL_PROVIDER_get0_provider_ctx(provider), ptr::null_mut());
            // When two threads race, the first one's choice stands.
            let chosen =
                self.context.stock.compare_exchange(null, context, Ordering::AcqRel, Ordering::Acquire);
            if chosen.err().is_none_or(|earlier| earlier == context)
                && (self.hold)(provider, 0) != 0
                && !self.default.swap(provider, Ordering::AcqRel).is_null()
            {
                (self.release)(provider, 0);
            }
        }
    }
}

/// For a host that has loaded no default provider: one in a library context of our own.
fn own_default() -> Option<*mut OSSL_PROVIDER> {
    static OWN: OnceLock<AtomicPtr<OSSL_PROVIDER>> = OnceLock::new();
    // SAFETY: the context is checked for null, and the name is a C string.
    let load = || unsafe {
        let library = Some(openssl_sys::OSSL_LIB_CTX_new()).filter(|it| !it.is_null());
        library
            .map_or_else(ptr::null_mut, |it| openssl_sys::OSSL_PROVIDER_load(it, c"default".as_ptr()))
            .into()
    };
    Some(OWN.get_or_init(load).load(Ordering::Acquire)).filter(|it| !it.is_null())
}

/// A host with the FIPS provider in the default one's place is offered nothing, since this is not a FIPS module.
extern "C" fn query_operation(loaded: &Loaded, operation: c_int, no_cache: &mut c_int) -> *const Algorithm {
    static OFFERS: OnceLock<[(c_int, Vec<Algorithm>); 3]> = OnceLock::new();
    *no_cache = 0;
    if !ALGORITHMS.iter().any(|it| it.0 == operation) {
        return ptr::null();
    }
    let offer = quietly(|| {
        let default = loaded.find_default()?;
        let operations = [stock::OP_KEYMGMT, stock::OP_SIGNATURE, stock::OP_KEYEXCH];
        // SAFETY: we hold the provider.
        let offers =
            OFFERS.get_or_init(|| operations.map(|it| (it, wrappers(it, unsafe { stock::learn(default) }))));
        Some(offers.iter().find(|it| it.0 == operation)?.1.as_ptr())
    });
    *no_cache = offer.is_none().into();
    offer.unwrap_or_default()
}

/// A terminated list, made once for the process.
fn wrappers(operation: c_int, stock: &[Option<stock::Stock>]) -> Vec<Algorithm> {
    fn keys<const A: usize>() -> Vec<Function> {
        [key::entry_points::<A>(), generate::entry_points::<A>()].concat()
    }
    let ours = [
        keys::<{ stock::RSA_KEY }>,
        keys::<{ stock::EC_KEY }>,
        keys::<{ stock::X25519_KEY }>,
        signature::entry_points::<{ stock::RSA }>,
        signature::entry_points::<{ stock::ECDSA }>,
        exchange::entry_points::<{ stock::ECDH }>,
        exchange::entry_points::<{ stock::X25519 }>,
    ];
    let wrapper = |index: usize| {
        let stock = stock[index].as_ref().filter(|_| ALGORITHMS[index].0 == operation)?;
        let functions = stock.matching(ours[index]()).leak().as_ptr();
        Some(Algorithm { properties: c"provider=qatcrypto".as_ptr(), functions, ..stock.algorithm })
    };
    (0..ours.len()).filter_map(wrapper).chain([Algorithm::default()]).collect()
}

/// An older libssl takes a TLS group only from the provider whose keys it would get. So we offer all the stock groups,
/// and it keeps ours. A failure here would fail `SSL_CTX_new`.
unsafe extern "C" fn get_capabilities(
    loaded: &Loaded,
    name: *const c_char,
    add: Raw,
    argument: Raw,
) -> c_int {
    let is_older = (OPENSSL_version_major(), OPENSSL_version_minor()) < (3, 5);
    // SAFETY: the arguments are OpenSSL's, and we hold the provider.
    unsafe {
        let is_wanted = is_older && CStr::from_ptr(name).to_bytes().eq_ignore_ascii_case(b"TLS-GROUP");
        match loaded.find_default().filter(|_| is_wanted) {
            Some(default) => OSSL_PROVIDER_get_capabilities(default, name, add, argument),
            None => 1,
        }
    }
}

extern "C" fn gettable_params() -> *const Param {
    static LIST: [Param; 5] = [
        Param::described(c"name", TEXT_POINTER),
        Param::described(c"version", TEXT_POINTER),
        Param::described(c"buildinfo", TEXT_POINTER),
        Param::described_int(c"status"),
        Param::END,
    ];
    LIST.as_ptr()
}

unsafe extern "C" fn get_params(_loaded: &Loaded, params: Params) -> c_int {
    let version = concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast();
    let texts = [
        (c"name", c"qatcrypto: SIMD lanes and Intel QuickAssist".as_ptr()),
        (c"version", version),
        (c"buildinfo", version),
    ];
    // SAFETY: the list is OpenSSL's, which checks each entry's type, and the strings are static and terminated.
    unsafe {
        let find = |name: &CStr| Some(OSSL_PARAM_locate(params, name.as_ptr())).filter(|it| !it.is_null());
        let has_texts = texts
            .iter()
            .all(|&(name, text)| find(name).is_none_or(|it| OSSL_PARAM_set_utf8_ptr(it, text) == 1));
        (has_texts && find(c"status").is_none_or(|it| OSSL_PARAM_set_int(it, 1) == 1)).into()
    }
}
