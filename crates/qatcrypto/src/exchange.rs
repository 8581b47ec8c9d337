//! Key agreement. Ours is the plain one on X25519, P-256 and P-384.

use std::ffi::c_int;
use std::sync::Arc;

use qat_crypto::Secret;
use qat_crypto::hosted::Request;

use crate::job;
use crate::key::Key;
use crate::params::{self, Params};
use crate::stock::{Context, Function, Raw, functions, pass_on, pass_on_lists, quietly};

mod stock {
    use super::*;

    crate::stock::declare! {
        1 new(context: Raw) -> Raw;
        2 init(exchange: Raw, key: Raw, params: Params) -> c_int;
        3 derive(exchange: Raw, out: *mut u8, length: *mut usize, room: usize) -> c_int;
        4 set_peer(exchange: Raw, key: Raw) -> c_int;
        5 free(exchange: Raw);
        6 dup(exchange: Raw) -> Raw;
        7 set_params(exchange: Raw, params: Params) -> c_int;
        8 settable_params(exchange: Raw, context: Raw) -> Params;
        9 get_params(exchange: Raw, params: Params) -> c_int;
        10 gettable_params(exchange: Raw, context: Raw) -> Params;
    }
}

pub(crate) fn entry_points<const A: usize>() -> Vec<Function> {
    Vec::from(functions![
        1 => new::<A>,
        2 => init::<A>,
        3 => derive::<A>,
        4 => set_peer::<A>,
        5 => free::<A>,
        6 => dup::<A>,
        7 => set_params::<A>,
        8 => settable_params::<A>,
        9 => get_params::<A>,
        10 => gettable_params::<A>,
    ])
}

/// OpenSSL keeps the provider, and so its context, for as long as this lives.
#[derive(Clone)]
struct Exchange<'a> {
    stock: Raw,
    context: &'a Context,
    /// Each only once the stock code has accepted it.
    ours: Option<Arc<Key>>,
    peer: Option<Arc<Key>>,
    /// Whether no parameter has been set, such as a function to derive a key from the secret.
    is_plain: bool,
}

impl Exchange<'_> {
    fn secret(&self) -> Option<Secret> {
        let (ours, peer) =
            (self.ours.as_ref().filter(|_| self.is_plain && job::is_running())?, self.peer.as_ref()?);
        let (curve, scalar, point) = quietly(|| {
            let curve = ours.curve().filter(|&curve| peer.curve() == Some(curve))?;
            Some((curve, ours.scalar(curve)?, peer.point(curve)?))
        })?;
        job::perform(&self.context.settings, Request::Derive(curve, &scalar, &point))
    }
}

pass_on! { Exchange<'_>: get_params(params: Params) -> c_int; }
pass_on_lists!(Exchange<'_>: settable_params, gettable_params);

extern "C" fn new<const A: usize>(context: &Context) -> Option<Box<Exchange<'_>>> {
    // SAFETY: the context is the default provider's.
    let stock = Some(unsafe { stock::new::<A>(context.stock()) }).filter(|it| !it.is_null())?;
    Some(Box::new(Exchange { stock, context, ours: None, peer: None, is_plain: true }))
}

extern "C" fn dup<'a, const A: usize>(exchange: &Exchange<'a>) -> Option<Box<Exchange<'a>>> {
    // SAFETY: the exchange is live.
    let stock = Some(unsafe { stock::dup::<A>(exchange.stock) }).filter(|it| !it.is_null())?;
    Some(Box::new(Exchange { stock, ..exchange.clone() }))
}

extern "C" fn free<const A: usize>(exchange: Option<Box<Exchange<'_>>>) {
    // SAFETY: this was the stock exchange's only owner.
    exchange.into_iter().for_each(|it| unsafe { stock::free::<A>(it.stock) });
}

unsafe extern "C" fn init<const A: usize>(
    exchange: &mut Exchange<'_>,
    key: *const Key,
    params: Params,
) -> c_int {
    // SAFETY: the exchange is live, the key is null or ours, and the list is OpenSSL's.
    unsafe {
        let key = Key::share(key);
        let status =
            stock::init::<A>(exchange.stock, key.as_ref().map_or_else(Raw::default, |it| it.stock), params);
        exchange.ours = key.filter(|_| status == 1);
        exchange.is_plain &= params::each(params).next().is_none();
        status
    }
}

unsafe extern "C" fn set_peer<const A: usize>(exchange: &mut Exchange<'_>, key: *const Key) -> c_int {
    // SAFETY: the exchange is live, and the key is null or ours.
    unsafe {
        let key = Key::share(key);
        let status =
            stock::set_peer::<A>(exchange.stock, key.as_ref().map_or_else(Raw::default, |it| it.stock));
        exchange.peer = key.filter(|_| status == 1);
        status
    }
}

unsafe extern "C" fn set_params<const A: usize>(exchange: &mut Exchange<'_>, params: Params) -> c_int {
    exchange.is_plain = false;
    // SAFETY: the exchange is live, and the list is OpenSSL's.
    unsafe { stock::set_params::<A>(exchange.stock, params) }
}

unsafe extern "C" fn derive<const A: usize>(
    exchange: &Exchange<'_>,
    out: *mut u8,
    length: *mut usize,
    room: usize,
) -> c_int {
    let secret = if out.is_null() { None } else { exchange.secret() };
    // SAFETY: the exchange is live, and OpenSSL passes the buffer with its size.
    unsafe {
        match secret.and_then(|secret| params::output(&secret, out, length, room)) {
            Some(()) => 1,
            None => stock::derive::<A>(exchange.stock, out, length, room),
        }
    }
}
