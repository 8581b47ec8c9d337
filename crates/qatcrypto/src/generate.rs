//! Making keys. Ours are the plain X25519, P-256 and P-384 ones that a key exchange asks for.

use std::ffi::c_int;

use qat_crypto::Group;
use qat_crypto::hosted::Request;

use crate::job;
use crate::key::{Key, PRIVATE_KEY, nist_curve};
use crate::params::{self, Params};
use crate::stock::{Context, EC_KEY, Function, Raw, X25519_KEY, functions, pass_on, pass_on_lists, quietly};

mod stock {
    use super::*;

    crate::stock::declare! {
        2 init(context: Raw, selection: c_int, params: Params) -> Raw;
        3 set_template(generator: Raw, key: Raw) -> c_int;
        4 set_params(generator: Raw, params: Params) -> c_int;
        5 settable_params(generator: Raw, context: Raw) -> Params;
        6 generate(generator: Raw, callback: Raw, argument: Raw) -> Raw;
        7 free(generator: Raw);
        15 get_params(generator: Raw, params: Params) -> c_int;
        16 gettable_params(generator: Raw, context: Raw) -> Params;
    }
}

pub(crate) fn entry_points<const A: usize>() -> Vec<Function> {
    Vec::from(functions![
        2 => init::<A>,
        3 => set_template::<A>,
        4 => set_params::<A>,
        5 => settable_params::<A>,
        6 => generate::<A>,
        7 => free::<A>,
        15 => get_params::<A>,
        16 => gettable_params::<A>,
    ])
}

/// OpenSSL keeps the provider, and so its context, for as long as this lives.
struct Generator<'a> {
    stock: Raw,
    context: &'a Context,
    curve: Option<Group>,
    /// Whether a key pair is wanted, and nothing has been asked of it but its curve.
    is_plain: bool,
}

impl Generator<'_> {
    /// # Safety
    /// The list is OpenSSL's.
    unsafe fn note<const A: usize>(&mut self, params: Params) {
        // SAFETY: the caller's promise.
        for param in unsafe { params::each(params) } {
            match param.name() {
                b"group" if A == EC_KEY => self.choose(param.text().and_then(nist_curve)),
                b"group" => {}
                _ => self.is_plain = false,
            }
        }
    }

    /// Which of two different choices wins is for the stock code to say.
    fn choose(&mut self, curve: Option<Group>) {
        self.is_plain &= curve.is_some() && self.curve.is_none_or(|earlier| Some(earlier) == curve);
        self.curve = curve;
    }
}

pass_on! { Generator<'_>: get_params(params: Params) -> c_int; }
pass_on_lists!(Generator<'_>: settable_params, gettable_params);

unsafe extern "C" fn init<const A: usize>(
    context: &Context,
    selection: c_int,
    params: Params,
) -> Option<Box<Generator<'_>>> {
    // SAFETY: the context is the default provider's, and the list is OpenSSL's.
    unsafe {
        let stock = Some(stock::init::<A>(context.stock(), selection, params)).filter(|it| !it.is_null())?;
        let (curve, is_plain) = ((A == X25519_KEY).then_some(Group::X25519), selection & PRIVATE_KEY != 0);
        let mut generator = Box::new(Generator { stock, context, curve, is_plain });
        generator.note::<A>(params);
        Some(generator)
    }
}

extern "C" fn free<const A: usize>(generator: Option<Box<Generator<'_>>>) {
    // SAFETY: this was the stock generator's only owner.
    generator.into_iter().for_each(|it| unsafe { stock::free::<A>(it.stock) });
}

unsafe extern "C" fn set_params<const A: usize>(generator: &mut Generator<'_>, params: Params) -> c_int {
    // SAFETY: the generator is live, and the list is OpenSSL's.
    let status = unsafe {
        generator.note::<A>(params);
        stock::set_params::<A>(generator.stock, params)
    };
    generator.is_plain &= status == 1;
    status
}

extern "C" fn set_template<const A: usize>(generator: &mut Generator<'_>, key: Option<&Key>) -> c_int {
    let usual = key.filter(|_| job::is_running());
    generator.choose(quietly(|| usual.filter(|key| key.has_text(c"point-format", b"uncompressed"))?.curve()));
    // SAFETY: the generator is live, and the key is null or live.
    unsafe { stock::set_template::<A>(generator.stock, key.map_or_else(Raw::default, |key| key.stock)) }
}

unsafe extern "C" fn generate<const A: usize>(
    generator: &Generator<'_>,
    callback: Raw,
    argument: Raw,
) -> *const Key {
    let ours = || {
        let curve = generator.curve.filter(|_| generator.is_plain)?;
        let mut pair = job::perform(&generator.context.settings, Request::Keygen(curve))?;
        quietly(|| Key::from_pair::<A>(generator.context.stock(), curve, &mut pair))
    };
    // SAFETY: the generator is live, and the callback is OpenSSL's.
    let stock = || unsafe { stock::generate::<A>(generator.stock, callback, argument) };
    ours().unwrap_or_else(|| Key::wrap::<A>(stock()))
}
