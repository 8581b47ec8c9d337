//! Snippets of nginx configuration. One is served only if we understand every line of it.

mod ranges;
mod rules;
mod syntax;

use http::StatusCode;

use self::ranges::Ranges;
pub(super) use self::rules::rewrite_to;
use self::syntax::Directive;
use super::values::{MOST_EDITS, MOST_VARIABLES_IN_ALL, header_value, merged, printable, set_header};
use crate::kubernetes::cluster::Key;
use crate::route::{Access, Condition, Filter, HeaderEdits, Outcome, Rule};

/// They tune what we do in another way, or not at all, and change nobody's access.
const NOT_NEEDED: [&str; 20] = [
    "access_log",
    "chunked_transfer_encoding",
    "client_body_buffer_size",
    "client_header_buffer_size",
    "http2_max_field_size",
    "http2_max_header_size",
    "keepalive_timeout",
    "large_client_header_buffers",
    "log_not_found",
    "proxy_buffer_size",
    "proxy_buffering",
    "proxy_buffers",
    "proxy_busy_buffers_size",
    "proxy_cache_bypass",
    "proxy_http_version",
    "proxy_max_temp_file_size",
    "proxy_no_cache",
    "proxy_request_buffering",
    "server_tokens",
    "tcp_nodelay",
];
/// ingress-nginx's `default-type`.
const MEDIA_TYPE: &str = "text/html";

/// Where in nginx's configuration the text would stand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Server,
    Location,
    AuthRequest,
}

#[derive(Default)]
pub(super) struct Snippet {
    pub(super) rules: Vec<Rule>,
    /// From `location` blocks. Each gives way to an Ingress's path of that length or more.
    pub(super) locations: Vec<(usize, Rule)>,
    pub(super) access: Option<Access>,
    /// Edits to headers, in their order.
    pub(super) filters: Vec<Filter>,
}

impl Snippet {
    pub(super) fn parse(text: &str, place: Place, ingress: &Key) -> Result<Self, String> {
        let directives = syntax::parse(text)?;
        if directives.iter().map(|directive| directive.words.len()).sum::<usize>() > 10 * MOST_EDITS {
            return Err(format!("it has over {} words", 10 * MOST_EDITS));
        }
        if text.matches('$').count() > MOST_VARIABLES_IN_ALL {
            return Err(format!("it has over {MOST_VARIABLES_IN_ALL} variables"));
        }
        let (mut snippet, mut ranges, mut locations) = (Self::default(), Ranges::default(), Vec::new());
        let media_type = media_type(&directives, MEDIA_TYPE);
        for directive in &directives {
            let at = |cause| directive.fault(cause);
            match (&directive.split()[..], &directive.block) {
                ([name, ..], None) if NOT_NEEDED.contains(name) => {}
                (["proxy_redirect" | "proxy_cache", "off"], None) => {}
                (["default_type", name], None) => drop(printable(name).map_err(at)?),
                ([verb @ ("allow" | "deny"), range], None) if place != Place::AuthRequest => {
                    ranges.add(*verb == "allow", range).map_err(at)?;
                }
                (["return" | "rewrite" | "if", ..], _) if place != Place::AuthRequest => {
                    snippet.rules.extend(rules_of(directive, place, media_type, ingress)?);
                }
                (["location", arguments @ ..], Some(block)) if place == Place::Server => {
                    let (condition, rank, length) = rules::location(arguments).map_err(at)?;
                    let rules = location(directive, block, media_type, ingress)?;
                    locations.extend(rules.into_iter().map(|rule| (rank, length, under(&condition, rule))));
                }
                (words, None) => snippet.edit(words, place, ingress).map_err(at)?,
                (_, Some(_)) => return Err(at(UNKNOWN.into())),
            }
        }
        locations.sort_by_key(|(rank, length, _)| (*rank, std::cmp::Reverse(*length)));
        let locations = locations.into_iter().map(|(_, length, rule)| (length, rule)).collect();
        Ok(Self { locations, access: ranges.finish(), ..snippet })
    }

    /// As in nginx, its lists of addresses take the place of the outer block's.
    pub(super) fn inside(self, mut outer: Self) -> Self {
        outer.rules.extend(self.rules);
        outer.locations.extend(self.locations);
        outer.filters.extend(self.filters);
        Self { access: self.access.or(outer.access), ..outer }
    }

    /// Whether it may keep some client from the backend.
    pub(super) fn restricts(&self) -> bool {
        let mut rules = self.rules.iter().chain(self.locations.iter().map(|(_, rule)| rule));
        self.access.as_ref().is_some_and(|access| *access != Access::default())
            || rules.any(|rule| matches!(rule.then, Outcome::Answer(status, _) if status.as_u16() >= 400))
    }

    pub(super) fn request_edits(self) -> HeaderEdits {
        let edits = |filter| {
            if let Filter::RequestHeaders(edits) | Filter::InputHeaders(edits) = filter {
                Some(edits)
            } else {
                None
            }
        };
        merged(self.filters.into_iter().filter_map(edits))
    }

    fn edit(&mut self, words: &[&str], place: Place, ingress: &Key) -> Result<(), String> {
        let set = |line: &&str| {
            let (name, value) = line.split_once(':').unwrap_or((line, ""));
            set_header(name, value, ingress)
        };
        let each = |lines: &[&str]| match lines
            .iter()
            .any(|line| line.starts_with('-') || line.ends_with('*') && !line.contains(':'))
        {
            true => Err("its options and wildcards are not implemented".to_owned()),
            false => lines.iter().map(set).collect::<Result<Vec<_>, _>>().map(merged),
        };
        let added = |name, value| {
            let add = vec![(HeaderEdits::name(name)?, header_value(value, ingress)?)];
            Ok::<_, String>(HeaderEdits { add, ..HeaderEdits::default() })
        };
        let is_hop = |name: &str| ["upgrade", "connection"].iter().any(|hop| hop.eq_ignore_ascii_case(name));
        let filter = match *words {
            // WebSockets need no such lines here. A server's are not inherited by ingress-nginx's locations.
            ["proxy_set_header" | "grpc_set_header", name, _] if is_hop(name) || place == Place::Server => {
                return Ok(());
            }
            ["proxy_set_header" | "grpc_set_header", name, value] => {
                Filter::RequestHeaders(set_header(name, value, ingress)?)
            }
            ["more_set_input_headers" | "more_clear_input_headers", ref lines @ ..] => {
                Filter::InputHeaders(each(lines)?)
            }
            _ if place == Place::AuthRequest => return Err(UNKNOWN.into()),
            ["more_set_headers" | "more_clear_headers", ref lines @ ..] => {
                Filter::ResponseHeaders(each(lines)?)
            }
            ["add_header", name, value] => Filter::SuccessHeaders(added(name, value)?),
            ["add_header", name, value, "always"] => Filter::ResponseHeaders(added(name, value)?),
            ["proxy_hide_header" | "grpc_hide_header", name] => {
                // It hides the upstream's, and not one that another line adds.
                self.filters.insert(0, Filter::ResponseHeaders(set_header(name, "", ingress)?));
                return Ok(());
            }
            _ => return Err(UNKNOWN.into()),
        };
        self.filters.push(filter);
        Ok(())
    }
}

const UNKNOWN: &str = "this directive is not implemented here";

impl Directive {
    fn split(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    /// Only its name is quoted, since its arguments may hold a token.
    fn fault(&self, cause: String) -> String {
        format!("line {}, {:.40}: {cause}", self.line, self.words[0])
    }
}

fn rules_of(
    directive: &Directive,
    place: Place,
    media_type: &str,
    ingress: &Key,
) -> Result<Vec<Rule>, String> {
    let at = |cause| directive.fault(cause);
    let rule = match (&directive.split()[..], &directive.block) {
        (["return", arguments @ ..], None) => {
            Rule { when: Vec::new(), then: rules::answer(arguments, media_type, ingress).map_err(at)? }
        }
        (["rewrite", arguments @ ..], None) => rules::rewrite(arguments, ingress).map_err(at)?,
        (["if", arguments @ ..], Some(block)) => {
            let condition = rules::condition(arguments, ingress).map_err(at)?;
            let mut all = Vec::new();
            for inner in block {
                all.extend(
                    rules_of(inner, place, media_type, ingress)?.into_iter().map(|it| under(&condition, it)),
                );
            }
            return Ok(all);
        }
        _ => return Err(at(UNKNOWN.into())),
    };
    if place == Place::Server && rule.rewrites() {
        return Err(at("a rewrite that could lead to another path's backend is not implemented".into()));
    }
    Ok(vec![rule])
}

/// It must answer every request itself, since it has no backend.
fn location(
    whole: &Directive,
    block: &[Directive],
    outer_type: &str,
    ingress: &Key,
) -> Result<Vec<Rule>, String> {
    let (mut rules, mut last) = (Vec::new(), None);
    for directive in block {
        match directive.split()[..] {
            ["deny", "all"] => last = last.or(Some(StatusCode::FORBIDDEN)),
            ["internal"] => last = Some(StatusCode::NOT_FOUND),
            ["default_type", _] => {}
            ["add_header", name, _] if name.eq_ignore_ascii_case("content-type") => {}
            [name, ..] if NOT_NEEDED.contains(&name) => {}
            _ => rules.extend(rules_of(directive, Place::Server, media_type(block, outer_type), ingress)?),
        }
    }
    if last == Some(StatusCode::NOT_FOUND) {
        rules.clear();
    }
    rules.extend(last.map(|status| Rule { when: Vec::new(), then: Outcome::Answer(status, None) }));
    if !rules.iter().any(|rule| rule.when.is_empty()) {
        return Err(whole.fault("only one that ends in return or deny all is implemented".into()));
    }
    Ok(rules)
}

fn media_type<'a>(block: &'a [Directive], outer: &'a str) -> &'a str {
    let given = block.iter().find_map(|directive| match directive.split()[..] {
        ["default_type", name] => Some(name),
        ["add_header", header, name] if header.eq_ignore_ascii_case("content-type") => Some(name),
        _ => None,
    });
    given.unwrap_or(outer)
}

fn under(condition: &Condition, mut rule: Rule) -> Rule {
    rule.when.insert(0, condition.clone());
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(text: &str, place: Place) -> Option<String> {
        Snippet::parse(text, place, &Key::new("own", "app")).err()
    }

    #[test]
    fn what_is_not_understood_is_named_by_its_line() {
        for (text, expected) in [
            ("# a comment; {\nadd_header A b;\nproxy_pass http://x;", "line 3, proxy_pass"),
            ("add_header A 'b\n';\n\nif ($host = a) {\n set $b c;\n}", "line 5, set"),
            ("deny all;\nreturn 403\n", "line 2: a ; is missing"),
            ("add_header A \"b;", "a quote is not closed"),
            ("}\nlocation / {", "closes nothing"),
            ("add_header A $upstream_addr;", "$upstream_addr"),
            ("if ($uri ~ ^/(.*)) { return 301 /a/$1; }", "no pattern"),
            ("if (-f $uri) { return 403; }", "line 1, if"),
            ("rewrite ^/a /b;", "flag break"),
            ("rewrite a)|(b /b break;", "regular expression"),
            ("more_set_headers -s 404 'A: b';", "options"),
            ("proxy_set_header Content-Length 0;", "cannot be edited"),
            ("allow office;", "not a network"),
            ("location /a { deny all; }", "line 1, location"),
        ] {
            let fault = fault(text, Place::Location).unwrap_or_default();
            assert!(fault.contains(expected), "{text}: {fault}");
        }
        for text in ["rewrite ^/a /b break;", "location /a { allow ::1; deny all; }", "location /a { }"] {
            assert!(fault(text, Place::Server).is_some(), "{text}");
        }
    }

    #[test]
    fn a_snippet_past_a_limit_is_refused_and_one_at_it_is_not() {
        let holes: String = (1..16).map(|number| format!("allow {number:x}000::1;")).collect();
        for (at, past, cause) in [
            ("deny ::1;".repeat(200), "deny ::1;".repeat(201), "over 200 directives"),
            ("add_header A $uri$uri;".repeat(128), "add_header A $uri$uri;".repeat(129), "256 variables"),
            ("#".repeat(65_536), "#".repeat(65_537), "over 64 KiB"),
            ("if ($https) { if ($args) { return 403; } }".into(), "a {".repeat(10_000), "nested too deeply"),
            ("allow ::1; deny ::/0;".into(), holes + "deny ::/0;", "over 1000 ranges"),
            (
                format!("add_header A {};", "$host".repeat(32)),
                format!("add_header A {};", "$host".repeat(33)),
                "32 variables",
            ),
            (
                format!("more_clear_headers {};", "a ".repeat(1999)),
                format!("more_clear_headers {};", "a ".repeat(2000)),
                "2000 words",
            ),
        ] {
            assert_eq!(fault(&at, Place::Location), None);
            assert!(fault(&past, Place::Location).unwrap().contains(cause), "{cause}");
        }
    }
}
