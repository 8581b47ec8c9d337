//! What goes wrong, and how a status says so.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::kubernetes::gateway::objects::Object;

/// Messages quote what users wrote, which may be long.
const LONGEST_MESSAGE: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    /// One of the specification's.
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Fault {
    pub(super) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { reason, message }
    }
}

/// The status that one generation of an object should have, less the times.
#[derive(PartialEq, Eq)]
pub(crate) struct Wish {
    pub(crate) uid: Rc<str>,
    pub(crate) generation: i64,
    /// As JSON text.
    pub(crate) status: Box<str>,
}

impl Wish {
    pub(super) fn new<S>(object: &Object<S>, status: &Value) -> Rc<Self> {
        Rc::new(Self {
            uid: object.uid.clone(),
            generation: object.generation,
            status: status.to_string().into(),
        })
    }
}

/// True, unless there is a fault.
pub(super) fn condition(name: &str, fault: Option<&Fault>) -> Value {
    match fault {
        Some(fault) => stating(name, false, fault.reason, &fault.message),
        None => stating(name, true, name, ""),
    }
}

pub(super) fn stating(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({ "type": name, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message })
}
