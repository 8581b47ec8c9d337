//! A rule's matches, as paths and conditions.

use std::rc::Rc;

use http::HeaderName;

use crate::kubernetes::gateway::objects::route::{Comparison, GrpcMethod, Match, Method, Rule};
use crate::route::{Conditions, PathMatch, PathRegex, Test};

/// Of one route. Each may take a millisecond to compile, and 256 KiB.
const MOST_PATTERNS: usize = 256;
/// A gRPC service outranks any method, whose pattern has at most 1,024 characters, each perhaps escaped.
const SERVICE_RANK: usize = 4096;

/// For each rule.
pub(super) type Matchers = Rc<[Box<[Matcher]>]>;

pub(super) struct Matcher {
    pub(super) path: PathMatch,
    pub(super) conditions: Conditions,
    /// The part that is wrong takes in all that it might have meant, so that no broader rule gets those requests.
    pub(super) fault: Option<String>,
    /// How many the route has had so far.
    patterns: usize,
}

pub(super) fn of(rules: &[Rule]) -> Matchers {
    let (mut patterns, anything) = (0, [Match::default()]);
    let of_rule = |rule: &Rule| {
        let matcher = |spec| {
            let matcher = Matcher::new(spec, patterns);
            patterns = matcher.patterns;
            matcher
        };
        if rule.matches.is_empty() { &anything[..] } else { &rule.matches }.iter().map(matcher).collect()
    };
    rules.iter().map(of_rule).collect()
}

impl Matcher {
    fn new(spec: &Match, patterns: usize) -> Self {
        let mut matcher =
            Self { path: PathMatch::prefix("/"), conditions: Conditions::default(), fault: None, patterns };
        spec.path.iter().for_each(|path| matcher.set_path(&path.r#type, &path.value));
        match &spec.method {
            Some(Method::Grpc(method)) => matcher.set_grpc(method),
            Some(Method::Http(method)) => match method.parse() {
                Ok(method) => matcher.conditions.methods.push(method),
                Err(_) => matcher.fault = Some(format!("{method:?} is not a method")),
            },
            None => {}
        }
        for header in &spec.headers {
            match HeaderName::try_from(&*header.name) {
                // Of names that differ only in case, the first counts.
                Ok(name) if matcher.conditions.headers.iter().any(|(other, _)| *other == name) => {}
                Ok(name) => {
                    let test = matcher.test(header);
                    matcher.conditions.headers.push((name, test));
                }
                Err(_) => matcher.fault = Some(format!("{:?} is not a header name", header.name)),
            }
        }
        for parameter in &spec.query_params {
            let test = matcher.test(parameter);
            matcher.conditions.query.push((parameter.name.to_string(), test));
        }
        matcher
    }

    fn set_path(&mut self, kind: &str, text: &str) {
        let whole = format!("(?-i:{text})$");
        let path = match kind {
            "Exact" => Ok(PathMatch::exact(text)),
            "PathPrefix" => Ok(PathMatch::prefix(text)),
            "RegularExpression" => {
                self.admit(text).and_then(|()| PathRegex::new(&whole)).map(PathMatch::Regex)
            }
            _ => Err(format!("a path cannot be matched by {kind}")),
        };
        self.path = path.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            PathMatch::stem(certain_start(text), whole.len())
        });
    }

    fn set_grpc(&mut self, GrpcMethod { r#type, service, method }: &GrpcMethod) {
        let any = |part: &str, text: String| if part.is_empty() { "[^/]+".to_owned() } else { text };
        match (&**r#type, &**service, &**method) {
            (_, "", "") => {}
            ("Exact", service, "") => self.path = PathMatch::stem(&format!("/{service}/"), SERVICE_RANK),
            ("Exact", "", method) => {
                self.set_path("RegularExpression", &format!("/[^/]+/{}", regex::escape(method)))
            }
            ("Exact", service, method) => self.set_path("Exact", &format!("/{service}/{method}")),
            (kind, service, method) => {
                let [service, method] = [service, method].map(|part| any(part, format!("(?:{part})")));
                self.set_path(kind, &format!("/{service}/{method}"));
            }
        }
    }

    /// It must stand alone, or the group that we put around it would pair up the parentheses of `a)|(b`.
    fn admit(&mut self, pattern: &str) -> Result<(), String> {
        self.patterns += 1;
        if self.patterns > MOST_PATTERNS {
            return Err(format!("a route may have {MOST_PATTERNS} regular expressions"));
        }
        let parsed = regex_syntax::ast::parse::Parser::new().parse(pattern);
        parsed.map(drop).map_err(|error| format!("{pattern:?} is not a regular expression: {}", error.kind()))
    }

    fn test(&mut self, Comparison { r#type, name, value }: &Comparison) -> Test {
        let test = match &**r#type {
            "Exact" => Ok(Test::Equals(value.to_string())),
            "RegularExpression" => self.admit(value).and_then(|()| Test::regex(&format!("^(?:{value})$"))),
            other => Err(format!("{name} cannot be matched by {other}")),
        };
        test.unwrap_or_else(|fault| {
            self.fault = Some(fault);
            Test::Present
        })
    }
}

/// What every path that a broken pattern might have meant starts with.
fn certain_start(pattern: &str) -> &str {
    let pattern = pattern.trim_start_matches('^');
    let mut depth = 0_usize;
    let has_branches = pattern.chars().any(|letter| {
        depth = (depth + usize::from(letter == '(')).saturating_sub(usize::from(letter == ')'));
        letter == '|' && depth == 0
    });
    let end = pattern.find(|letter: char| !letter.is_ascii_alphanumeric() && !"/-_".contains(letter));
    match end {
        _ if has_branches => "",
        Some(end) if pattern[end..].starts_with(['?', '*', '{']) => &pattern[..end.saturating_sub(1)],
        Some(end) => &pattern[..end],
        None => pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_pattern_keeps_all_that_it_could_have_matched() {
        for (pattern, start) in [
            ("^/admin/(?!x)", "/admin/"),
            ("/admins?/(", "/admin"),
            ("/a/(b|c", "/a/"),
            ("/a(?=x)|/b", ""),
            ("*", ""),
        ] {
            assert_eq!(certain_start(pattern), start, "{pattern}");
        }
    }
}
