//! What a check says of each Ingress.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use serde_json::json;

use crate::kubernetes::cluster::{Change, Key};
use crate::kubernetes::report::{Problem, Reason, Report};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Served,
    Differently,
    Refused,
}

pub(super) struct Findings<'a> {
    ingresses: BTreeMap<&'a Key, Vec<&'a Problem>>,
    notices: Vec<String>,
    assumed: Vec<String>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(report: &'a Report, assumed: Vec<Change>) -> Self {
        let mut assumed: Vec<_> =
            assumed.iter().map(|(kind, key)| format!("{} {key}", kind.name())).collect();
        assumed.sort();
        let names: HashSet<_> = assumed.iter().map(String::as_str).collect();
        // Such a message names the object by its kind and key.
        let is_assumed = |message: &str| {
            let words: Vec<_> = message.split([' ', ':']).collect();
            words.windows(2).any(|pair| names.contains(&*pair.join(" ")))
        };
        let mut ingresses: BTreeMap<_, _> = report.ingresses.iter().map(|key| (key, Vec::new())).collect();
        for problem in &report.problems {
            let is_moot = match problem.reason {
                Reason::MissingClass => true,
                Reason::BadBackend | Reason::BadCertificate => is_assumed(&problem.message),
                _ => false,
            };
            ingresses.entry(&problem.ingress).or_default().extend((!is_moot).then_some(problem));
        }
        let default =
            report.default_certificate.iter().map(|fault| format!("--default-certificate: {fault}"));
        let notices =
            report.notices.iter().cloned().chain(default).filter(|notice| !is_assumed(notice)).collect();
        Self { ingresses, notices, assumed }
    }

    pub(super) fn pass(&self, is_strict: bool) -> bool {
        let [_, differently, refused] = self.counts();
        refused == 0 && !(is_strict && (differently > 0 || !self.notices.is_empty()))
    }

    pub(super) fn text(&self) -> String {
        let mut out = String::new();
        for (key, problems) in &self.ingresses {
            let _ = writeln!(out, "{}: {}", key.to_string().escape_debug(), verdict(problems).name());
            for Problem { reason, message, .. } in problems {
                let _ = writeln!(out, "  {reason:?}: {message}");
            }
        }
        for notice in &self.notices {
            let _ = writeln!(out, "note: {notice}");
        }
        if !self.assumed.is_empty() {
            let names = self.assumed.join(", ");
            let _ = writeln!(
                out,
                "note: not in the manifests, and taken to be in order: {}",
                names.escape_debug()
            );
        }
        let [served, differently, refused] = self.counts();
        let _ = writeln!(out, "{served} served, {differently} served differently, {refused} refused");
        out
    }

    pub(super) fn json(&self) -> String {
        let cause = |problem: &&Problem| json!({ "reason": format!("{:?}", problem.reason), "message": problem.message });
        let ingresses = self.ingresses.iter().map(|(key, problems)| {
            let causes: Vec<_> = problems.iter().map(cause).collect();
            json!({ "namespace": *key.namespace, "name": *key.name, "verdict": verdict(problems).name(), "causes": causes })
        });
        let [served, differently, refused] = self.counts();
        let summary = json!({ "served": served, "servedDifferently": differently, "refused": refused });
        let ingresses: Vec<_> = ingresses.collect();
        format!(
            "{:#}\n",
            json!({ "ingresses": ingresses, "notes": self.notices, "assumed": self.assumed, "summary": summary })
        )
    }

    fn counts(&self) -> [usize; 3] {
        let count = |wanted| self.ingresses.values().filter(|problems| verdict(problems) == wanted).count();
        [Verdict::Served, Verdict::Differently, Verdict::Refused].map(count)
    }
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Differently => "served differently",
            Self::Refused => "refused",
        }
    }
}

fn verdict(problems: &[&Problem]) -> Verdict {
    let of = |problem: &&Problem| match problem.reason {
        // A backend that cannot be used gets 503, which is no better than a refusal.
        Reason::NotServed | Reason::BadBackend => Verdict::Refused,
        _ => Verdict::Differently,
    };
    problems.iter().map(of).max().unwrap_or(Verdict::Served)
}
