//! Every setting, once. The flags, the variables, `--help` and the file's valid keys all come from here.

pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    /// What `--help` calls its value.
    pub(super) value: &'static str,
    /// Empty for a key that has no flag.
    pub(super) help: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Switch,
    One,
    /// Commas separate values, wherever they are written.
    List,
    /// Commas separate values in a variable only.
    Files,
    /// Values that may hold commas.
    Texts,
    /// `[[key]]`
    Tables(Groups),
    /// `[key.NAME]`
    NamedTables(Groups),
}

pub(super) type Group = &'static [Key];
pub(super) type Groups = &'static [Group];

use Shape::{Files, List, NamedTables, One, Switch, Tables, Texts};

const fn flag(name: &'static str, shape: Shape, value: &'static str, help: &'static str) -> Key {
    Key { name, shape, value, help }
}

const fn switch(name: &'static str, help: &'static str) -> Key {
    flag(name, Switch, "BOOL", help)
}

const fn key(name: &'static str, shape: Shape) -> Key {
    flag(name, shape, "", "")
}

pub(super) const LISTENERS: Key = key("listener", Tables(LISTENER_TABLE));
pub(super) const FILE: Groups = &[PROCESS, AGENT, &[LISTENERS, key("upstream", NamedTables(UPSTREAM_TABLE))]];
#[rustfmt::skip]
pub(super) const LISTENER_TABLE: Groups = &[
    LISTENER, ACCESS, PER_ADDRESS, CERTIFICATE, ACME, POLICY, TLS, CLIENT,
    UPSTREAM, GROUP, UPSTREAM_TLS, HTTP, ROUTING, FILTERS, BACKEND,
];
const UPSTREAM_TABLE: Groups = &[&[key("addresses", List)], GROUP, UPSTREAM_TLS, BACKEND];
const HOST_TABLE: Groups = &[
    &[key("names", List), key("passthrough", Switch)],
    UPSTREAM,
    GROUP,
    UPSTREAM_TLS,
    BACKEND,
    POLICY,
    CLIENT,
];
const ROUTE_TABLE: Groups = &[ROUTE, PAGE, ACCESS, UPSTREAM, GROUP, UPSTREAM_TLS, BACKEND, ROUTING, FILTERS];
const BACKEND_TABLE: Groups = &[&[key("weight", One)], UPSTREAM, GROUP, UPSTREAM_TLS, BACKEND];

pub(super) const CONFIG: Group =
    &[flag("config", One, "FILE", "A TOML file, in place of a listener's flags")];

#[rustfmt::skip]
pub(super) const PROCESS: Group = &[
    flag("workers", One, "N", "Worker threads [default: the CPUs allowed]"),
    switch("pin_workers", "Keep each worker on one CPU"),
    flag("admin", One, "ADDR", "Serve /healthz, /readyz, /metrics and /status here"),
    switch("reuse_port", "Let a second process bind the same ports, for upgrades"),
    flag("backend", One, "NAME", "auto, qat, multibuffer or software [default: auto]"),
    flag("offload", List, "OPERATION", "What may go to a device, or all [default: all but prf, hkdf, rsa_decrypt]"),
    flag("offload_threshold", One, "SIZE", "Shorter payloads stay on the CPU [default: 2KiB]"),
    flag("offload_deadline", One, "TIME", "Then redo a device's work on the CPU [default: 250ms]"),
    flag("offload_latency_budget", One, "TIME", "Spill to the CPU when the device is slower [default: 5ms]"),
    flag("provider", Files, "NAME", "Load this OpenSSL provider, by name or path, in place of ours"),
    switch("fips", "Use only OpenSSL's FIPS provider, and refuse to start without it"),
    flag("log_format", One, "NAME", "text or json [default: text]"),
    flag("log_level", One, "NAME", "error, warn, info, debug or trace [default: info]"),
    flag("drain_delay", One, "TIME", "After SIGTERM, keep accepting for this long [default: 0]"),
    flag("drain_timeout", One, "TIME", "Then give open connections this long [default: 30s]"),
    flag("ticket_rotation", One, "TIME", "How often the in-memory ticket key is replaced [default: 6h]"),
    flag("ticket_keys", Files, "FILE", "Session ticket keys, in nginx's or HAProxy's format"),
    flag("max_connections", One, "N", "Open client connections [default: 100000]"),
    flag("max_handshakes", One, "N", "Handshakes in progress [default: 4096]"),
    flag("max_buffered", One, "SIZE", "HTTP bodies that wait for slow peers [default: 256MiB, or 32MiB a worker]"),
];

/// Also for the whole process, but not for one that serves Kubernetes.
#[rustfmt::skip]
pub(super) const AGENT: Group = &[
    flag("spiffe_socket", One, "URL", "The Workload API, as unix:///PATH [default: $SPIFFE_ENDPOINT_SOCKET]"),
    flag("spiffe_id", One, "URI", "Which identity to take, if the agent gives several [default: its first]"),
];

#[rustfmt::skip]
pub(super) const LISTENER: Group = &[
    flag("listen", One, "ADDR", "Where to accept connections: HOST:PORT, :PORT or unix:PATH"),
    flag("mode", One, "NAME", "tcp or http [default: tcp]"),
    switch("plain", "Take connections without TLS"),
    flag("accept_proxy", List, "CIDR", "Peers in these networks must send a PROXY protocol header"),
    flag("handshake_timeout", One, "TIME", "From accepting to the end of the handshake [default: 10s]"),
    flag("idle_timeout", One, "TIME", "How long a relayed connection may be silent [default: 1h]"),
    switch("access_log", "Log each connection or request to standard output"),
    key("name", One),
    key("passthrough", Switch),
    key("host", Tables(HOST_TABLE)),
];

#[rustfmt::skip]
pub(super) const ACCESS: Group = &[
    flag("allow_from", List, "CIDR", "Other clients are closed at once, or in HTTP mode get 403"),
    flag("deny_from", List, "CIDR", "So are these clients"),
];

#[rustfmt::skip]
pub(super) const PER_ADDRESS: Group = &[
    flag("max_connections_per_address", One, "N", "Open connections of one client address [default: unlimited]"),
    flag("handshake_rate_per_address", One, "RATE", "Its new connections, such as 20/s [default: unlimited]"),
    flag("handshake_burst_per_address", One, "N", "How many may come at once [default: a second's, or 10]"),
    flag("per_address_exempt", List, "CIDR", "These clients have no such limits"),
];

pub(super) const UPSTREAM: Group =
    &[flag("upstream", List, "ADDR", "Where plaintext goes; repeat for several")];

#[rustfmt::skip]
pub(super) const CERTIFICATE: Group = &[
    flag("cert", Files, "FILE", "A certificate with its chain, or a directory of them; repeat for several"),
    flag("key", Files, "FILE", "Each certificate's private key, or its URI [default: in the certificate's file]"),
    flag("passphrase_file", One, "FILE", "Holds the passphrase of encrypted keys, or a token's PIN"),
    flag("passphrase_env", One, "VARIABLE", "Holds it instead [default: TLS_TERMINATOR_PASSPHRASE]"),
    flag("ocsp", Files, "FILE", "Each certificate's OCSP response, to staple"),
];

#[rustfmt::skip]
pub(super) const ACME: Group = &[
    flag("acme", List, "NAME", "Order and renew a certificate for this name or IP address; repeat for several"),
    switch("acme_agree_terms", "Agree to the authority's terms of service"),
    flag("acme_email", One, "ADDRESS", "Where the authority may write to"),
    flag("acme_directory", One, "URL", "The authority [default: Let's Encrypt]"),
    flag("acme_ca", Files, "FILE", "The CAs to verify its HTTPS with [default: the system's]"),
    flag("acme_storage", One, "DIR", "Holds the account and the certificates [default: in the state directory]"),
    flag("acme_challenge", List, "NAME", "tls-alpn-01, http-01 or both [default: those that a listener can answer]"),
    flag("acme_profile", One, "NAME", "One of the authority's profiles, such as shortlived"),
    flag("acme_key_type", One, "NAME", "p256, p384, rsa2048, rsa3072 or rsa4096 [default: p256]"),
    flag("acme_eab_id", One, "ID", "The key ID of an external account binding"),
    flag("acme_eab_key_file", One, "FILE", "Holds its key, in base64"),
    flag("acme_retry", One, "TIME", "The wait after a refused order, which then doubles [default: 2m]"),
];

#[rustfmt::skip]
pub(super) const POLICY: Group = &[
    flag("profile", One, "NAME", "modern, intermediate or legacy [default: intermediate]"),
    flag("tls_versions", List, "VERSION", "1.2, 1.3 or both [default: the profile's]"),
    flag("suites", List, "NAME", "Cipher suites, best first [default: the profile's]"),
    flag("groups", List, "NAME", "Key exchange groups, best first [default: the profile's]"),
];

#[rustfmt::skip]
pub(super) const TLS: Group = &[
    switch("spiffe", "Serve the SPIFFE agent's certificate, and check clients by its bundles"),
    flag("starttls", One, "PROTOCOL", "postgres: take its request for TLS, and direct TLS too"),
    switch("strict_sni", "Refuse names that have no certificate"),
    flag("alpn", List, "PROTOCOL", "Application protocols, best first"),
    flag("records", One, "NAME", "pipelined or openssl [default: pipelined, where it can serve]"),
    flag("records_in_flight", One, "N", "One connection's pipelined records at the device [default: 8]"),
    key("certificate", Tables(&[CERTIFICATE])),
];

#[rustfmt::skip]
pub(super) const CLIENT: Group = &[
    flag("client_ca", Files, "FILE", "Ask for a client certificate from one of these CAs"),
    switch("client_spiffe", "Or for one from a trust domain that the SPIFFE agent has a bundle of"),
    flag("client_auth", One, "NAME", "required or optional [default: required]"),
    flag("crl", Files, "FILE", "Revocation lists of those CAs"),
    flag("allow_dns", List, "NAME", "Let in clients with this DNS name"),
    flag("allow_uri", List, "URI", "Let in clients with this URI, such as a SPIFFE ID"),
    flag("allow_cn", Texts, "NAME", "Let in clients with this common name"),
    flag("client_max_depth", One, "N", "The most intermediates between a client and a CA [default: 100]"),
];

/// Of a group of upstream addresses.
#[rustfmt::skip]
pub(super) const GROUP: Group = &[
    flag("balance", One, "NAME", "round-robin or least-connections [default: round-robin]"),
    flag("backup", List, "ADDR", "Used only while no other address can be"),
    flag("max_conns", One, "N", "Connections, or HTTP requests, that each address gets at once [default: unlimited]"),
    flag("queue_timeout", One, "TIME", "How long a client then waits for room [default: 5s]"),
    flag("connect_timeout", One, "TIME", "For each address [default: 5s]"),
    flag("send_proxy", One, "VERSION", "Send a PROXY protocol header: v1 or v2"),
    flag("max_fails", One, "N", "Failed connects that take an address out; 0 never does [default: 1]"),
    flag("fail_timeout", One, "TIME", "How long it then stays out [default: 10s]"),
    flag("health_check", One, "CHECK", "tcp, an HTTP path such as /healthz, grpc or grpc:SERVICE"),
    flag("health_host", One, "HOST", "The Host of a check [default: the TLS name, or the address]"),
    flag("health_interval", One, "TIME", "Between checks [default: 2s]"),
    flag("health_timeout", One, "TIME", "For each check [default: 2s]"),
    flag("health_rise", One, "N", "Passes that bring an address back [default: 2]"),
    flag("health_fall", One, "N", "Failures that take it out [default: 3]"),
];

#[rustfmt::skip]
pub(super) const UPSTREAM_TLS: Group = &[
    switch("upstream_tls", "Use TLS to the upstream, and verify it"),
    flag("upstream_ca", Files, "FILE", "The CAs to verify it with [default: the system's]"),
    flag("upstream_server_name", One, "NAME", "The name to verify [default: the address's host]"),
    flag("upstream_allow_dns", List, "NAME", "Verify that it has one of these DNS names instead"),
    flag("upstream_allow_uri", List, "URI", "Or one of these URIs, such as a SPIFFE ID"),
    flag("upstream_cert", One, "FILE", "A client certificate to show the upstream"),
    flag("upstream_key", One, "FILE", "Its private key [default: in the certificate's file]"),
    switch("upstream_spiffe", "Show it the SPIFFE agent's certificate, and verify it by the agent's bundles"),
    flag("upstream_alpn", List, "PROTOCOL", "In TCP mode, the application protocols to offer it"),
];

/// Of how HTTP mode speaks to such a group.
#[rustfmt::skip]
pub(super) const BACKEND: Group = &[
    flag("upstream_protocol", One, "NAME", "http1 or http2 [default: http1]"),
    key("hash_by", One),
    key("affinity_cookie", One),
    key("affinity_path", One),
    key("affinity_max_age", One),
    key("affinity_same_site", One),
];

#[rustfmt::skip]
pub(super) const HTTP: Group = &[
    flag("https_port", One, "PORT", "The port that redirects lead to [default: 443]"),
    flag("trusted_proxies", List, "CIDR", "Peers whose forwarding headers are believed"),
    switch("early_data", "Take safe requests as TLS 1.3 early data"),
    switch("preserve_header_case", "Pass HTTP/1 header names as they were spelt"),
    flag("max_header_size", One, "SIZE", "A request's line and headers together [default: 32KiB]"),
    flag("max_header_count", One, "N", "Headers in a request [default: 100]"),
    flag("header_timeout", One, "TIME", "To read a request's headers [default: 10s]"),
    flag("body_timeout", One, "TIME", "How long a client may stall a body [default: 60s]"),
    flag("keep_alive_timeout", One, "TIME", "How long a connection may have no request [default: 75s]"),
    flag("max_streams", One, "N", "HTTP/2 streams open at once on a connection [default: 128]"),
    flag("max_stream_resets", One, "N", "Reset streams beyond the answered ones [default: 256]"),
    key("route", Tables(ROUTE_TABLE)),
];

const ROUTE: Group = &[
    key("name", One),
    key("hosts", List),
    key("path", One),
    key("exact_path", One),
    key("path_regex", One),
    key("methods", List),
    key("match_headers", Texts),
    key("match_cookies", Texts),
    key("match_query", Texts),
    key("rewrite", One),
    key("strip_prefix", Switch),
    key("replace_prefix", One),
    key("backend", Tables(BACKEND_TABLE)),
];

/// Of an answer of our own.
const PAGE: Group = &[
    key("status", One),
    key("redirect", One),
    key("body", One),
    key("body_file", One),
    key("content_type", One),
];

const ERROR_PAGE: Group = &[key("on", List), key("intercept", Switch), key("url", One)];

const LIMIT: Group = &[
    key("rate", One),
    key("burst", One),
    key("delay", Switch),
    key("concurrency", One),
    key("key", One),
    key("zone", One),
    key("exempt", List),
    key("status", One),
];

/// As [`ROUTING`], but only in the file.
pub(super) const FILTERS: Group = &[
    key("request_id", Switch),
    key("request_id_header", One),
    key("request_id_keep", Switch),
    key("basic_auth", One),
    key("basic_auth_realm", One),
    key("auth_url", One),
    key("auth_method", One),
    key("auth_timeout", One),
    key("auth_response_headers", List),
    key("auth_signin", One),
    key("satisfy", One),
    key("cors_origins", List),
    key("cors_methods", List),
    key("cors_headers", List),
    key("cors_expose_headers", List),
    key("cors_credentials", Switch),
    key("cors_max_age", One),
    key("maintenance_page", One),
    key("maintenance_exempt", List),
    key("mirror", Texts),
    key("mirror_percent", One),
    key("request_timeout", One),
    key("retry_on", List),
    key("retries", One),
    key("retry_backoff", One),
    key("retry_any_method", Switch),
    key("limit", Tables(&[LIMIT])),
    key("error_page", Tables(&[ERROR_PAGE, PAGE])),
];

/// A route's settings that a listener may give for all of its routes.
#[rustfmt::skip]
pub(super) const ROUTING: Group = &[
    switch("redirect_to_https", "With --plain, answer 308"),
    flag("max_body_size", One, "SIZE", "A longer request body gets 413 [default: unlimited]"),
    flag("read_timeout", One, "TIME", "How long the upstream may be silent [default: 60s]"),
    flag("send_timeout", One, "TIME", "How long the upstream may take no body [default: 60s]"),
    flag("request_headers_remove", List, "NAME", "Remove this header from requests"),
    flag("request_headers_set", Texts, "HEADER", "Replace or add \"Name: value\" in requests"),
    flag("request_headers_add", Texts, "HEADER", "Add \"Name: value\" to requests"),
    flag("response_headers_remove", List, "NAME", "Remove this header from responses"),
    flag("response_headers_set", Texts, "HEADER", "Replace or add \"Name: value\" in responses"),
    flag("response_headers_add", Texts, "HEADER", "Add \"Name: value\" to responses"),
    flag("hsts", One, "TIME", "Send Strict-Transport-Security with this max-age"),
    switch("hsts_subdomains", "Add includeSubDomains to it"),
    switch("hsts_preload", "Add preload to it"),
    switch("gzip", "Compress responses"),
    flag("gzip_types", List, "TYPE", "The media types to compress [default: the usual text types]"),
    flag("gzip_min_size", One, "SIZE", "Leave smaller responses alone [default: 1KiB]"),
];

impl Key {
    pub(super) fn has_flag(&self) -> bool {
        !self.help.is_empty()
    }
}

pub(super) fn keys(groups: &[Group]) -> impl Iterator<Item = &'static Key> {
    groups.iter().copied().flatten()
}

pub(super) fn flag_of(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

pub(super) fn variable_of(key: &str) -> String {
    format!("TLS_TERMINATOR_{}", key.to_ascii_uppercase())
}

/// Whether a key of this name is valid in any table at or under `groups`.
pub(super) fn knows(groups: Groups, name: &str) -> bool {
    keys(groups).any(|key| match key.shape {
        _ if key.name == name => true,
        Tables(inner) | NamedTables(inner) => knows(inner, name),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANUAL: &str = concat!(
        include_str!("../../../../docs/configuration.md"),
        include_str!("../../../../docs/filters.md"),
        include_str!("../../../../docs/balancing.md")
    );

    fn all_keys(groups: &[Group]) -> Vec<&'static Key> {
        let with_inner = |key: &'static Key| match key.shape {
            Tables(inner) | NamedTables(inner) => [vec![key], all_keys(inner)].concat(),
            _ => vec![key],
        };
        keys(groups).flat_map(with_inner).collect()
    }

    #[test]
    fn the_manual_has_every_flag_and_key() {
        for key in [all_keys(FILE), all_keys(&[CONFIG])].concat() {
            let spellings = match key.shape {
                Tables(_) => vec![format!("{}]]`", key.name)],
                NamedTables(_) => vec![format!("`[{}.NAME]`", key.name)],
                _ if key.has_flag() => [" ", "`"].map(|end| format!("`{}{end}", flag_of(key.name))).into(),
                _ => vec![format!("`{}`", key.name)],
            };
            assert!(spellings.iter().any(|spelling| MANUAL.contains(spelling)), "{spellings:?} is missing");
        }
    }

    #[test]
    fn the_manual_has_no_flag_that_does_not_exist() {
        let rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| `--")?.split([' ', '`']).next());
        for flag in rows {
            let mut keys = all_keys(FILE).into_iter();
            assert!(keys.any(|key| key.has_flag() && key.name == flag.replace('-', "_")), "--{flag}");
        }
    }
}
