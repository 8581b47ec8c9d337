//! Follows a route's rules, and steers a request to a backend.

use http::header::LOCATION;
use http::uri::PathAndQuery;

use super::pages::answer;
use super::response::{Response, Stop};
use super::rewrite;
use crate::proxy::http::context::Context;
use crate::proxy::http::message::Failure;
use crate::route::{BadPath, Condition, Outcome, Rule, Setting, Steering, path};

pub(super) fn follow(rules: &[Rule], cx: &mut Context<'_>) -> Result<(), Stop> {
    let path = path::normalized(cx.head.uri.path());
    for rule in rules {
        if rule.when.iter().try_fold(true, |all, next| Ok::<_, Failure>(all && holds(next, &path, cx)?))? {
            return act(&rule.then, cx);
        }
    }
    Ok(())
}

pub(super) fn steer(rule: &Steering, cx: &mut Context<'_>) {
    let chosen = rule.choices.iter().find(|(condition, _)| holds(condition, &[], cx) == Ok(true));
    cx.notes.steered =
        (chosen.map(|(_, index)| *index), if cx.origin.is_https { rule.https_offset } else { 0 });
}

fn holds(condition: &Condition, path: &[u8], cx: &Context<'_>) -> Result<bool, Failure> {
    match condition {
        Condition::Path(pattern) => pattern.try_match(path).ok_or(Failure::BadPath),
        Condition::Is(variable, test) => Ok(test.passes(&cx.value(variable))),
        Condition::IsNot(variable, test) => Ok(!test.passes(&cx.value(variable))),
    }
}

fn act(outcome: &Outcome, cx: &mut Context<'_>) -> Result<(), Stop> {
    let response = match outcome {
        Outcome::Answer(status, None) => Response::page(*status),
        Outcome::Answer(status, Some(page)) => answer(*status, page, cx),
        Outcome::Rewrite { target, keeps_query, redirect } => {
            let mut url = cx.fill(target, Setting::Url);
            if let Some(query) = cx.head.uri.query().filter(|query| *keeps_query && !query.is_empty()) {
                url.push(if url.contains(&b'?') { b'&' } else { b'?' });
                url.extend(query.as_bytes());
            }
            let Some(status) = redirect else {
                if !url.starts_with(b"/") {
                    url.insert(0, b'/');
                }
                let target = PathAndQuery::try_from(url).ok().filter(|target| !path::climbs(target.path()));
                return Ok(rewrite::apply(cx, |_, _| target.clone().ok_or(BadPath))?);
            };
            let mut response = Response::page(*status);
            response.head.headers.insert(LOCATION, url.try_into().map_err(|_| Failure::BadPath)?);
            response
        }
    };
    Err(Stop::Respond(response.into()))
}
