//! Choices that a route makes for each request, as nginx's `if`, `return` and `rewrite` do.

use std::sync::Arc;

use http::StatusCode;

use super::conditions::Test;
use super::pages::Page;
use super::pattern::PathMatch;
use super::template::{Template, Variable};

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    /// All must hold.
    pub(crate) when: Vec<Condition>,
    pub(crate) then: Outcome,
}

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    /// Of the path as nginx reads it.
    Path(PathMatch),
    Is(Variable, Test),
    IsNot(Variable, Test),
}

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    /// Without a page, a line that names the status.
    Answer(StatusCode, Option<Arc<Page>>),
    /// To the upstream under another target, or with a status, sending the client there.
    Rewrite { target: Template, keeps_query: bool, redirect: Option<StatusCode> },
}

impl Rule {
    pub(crate) fn rewrites(&self) -> bool {
        matches!(self.then, Outcome::Rewrite { redirect: None, .. })
    }
}

/// Picks among a route's backends, after affinity and before their weights.
#[derive(Debug, Default)]
pub(crate) struct Steering {
    /// The first that holds gives the index.
    pub(crate) choices: Vec<(Condition, usize)>,
    /// Added to the index for a request that came over HTTPS.
    pub(crate) https_offset: usize,
}
