//! Requests that real clients have been seen to send.

use crate::frames::Fields;

/// An HTTP/2 request.
pub(super) struct Streamed {
    pub(super) fields: Fields,
    pub(super) pieces: Vec<Vec<u8>>,
    pub(super) trailers: Fields,
}

impl Streamed {
    pub(super) fn new(method: &str, target: impl AsRef<[u8]>) -> Self {
        let request = Self { fields: Vec::new(), pieces: Vec::new(), trailers: Vec::new() };
        request
            .with(":method", method)
            .with(":scheme", "http")
            .with(":path", target)
            .with(":authority", "a.test")
    }

    fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.fields.push((name.into(), value.as_ref().into()));
        self
    }

    fn without(mut self, name: &str) -> Self {
        self.fields.retain(|(other, _)| other != name);
        self
    }

    fn sending(self, pieces: &[&str]) -> Self {
        Self { pieces: pieces.iter().map(|piece| piece.as_bytes().into()).collect(), ..self }
    }
}

fn targets() -> Vec<(&'static str, Vec<u8>)> {
    let targets: [(_, &[u8]); _] = [
        ("JSON in a query", br#"/?f={"a":1}"#),
        ("angle brackets in a query", b"/?to=<a>"),
        ("angle brackets in a path", b"/<a>/b?c"),
        ("quotes and braces in a path", br#"/{"a"}"#),
        ("a backtick in a path", b"/a`b"),
        ("unwise characters in a query", br"/?a=|^`\[]{}"),
        ("unwise characters in a path", br"/a|b^c[d]\e"),
        ("sub-delimiters", b"/!$&'()*+,;=:@~?!$&'()*+,;=:@/?"),
        ("a lone percent sign in a query", b"/?off=50%"),
        ("a bad escape in a query", b"/?a=%zz%u20ac"),
        ("a lone percent sign in a path", b"/50%"),
        ("an escaped NUL in a query", b"/?a=%00"),
        ("escaped slashes and dots", b"/a%2Fb/%2e%2e/c"),
        ("dot segments", b"/a/./b/../c"),
        ("repeated slashes", b"//a///b"),
        ("an empty query", b"/a?"),
        ("parameters", b"/a;jsessionid=1?b;c"),
        ("a URL in a path", b"/proxy/https://b.test/c"),
        ("a fragment", b"/a#b"),
        ("UTF-8", "/caf\u{e9}?\u{20ac}".as_bytes()),
        ("Latin-1", b"/caf\xe9?\xe9"),
    ];
    let long = ("a long query", format!("/?{}", "a".repeat(8000)).into());
    targets.map(|(name, target)| (name, target.into())).into_iter().chain([long]).collect()
}

fn headers() -> Vec<(&'static str, Fields)> {
    let single: [(_, _, &[u8]); _] = [
        ("an empty value", "x-probe", b""),
        ("a tab in a value", "x-probe", b"a\tb"),
        ("UTF-8 in a value", "x-probe", "\u{20ac}".as_bytes()),
        ("Latin-1 in a value", "x-probe", b"caf\xe9"),
        ("a control character in a value", "x-probe", b"a\x01b"),
        ("DEL in a value", "x-probe", b"a\x7fb"),
        ("JSON in a cookie", "cookie", br#"a={"b": [1, 2]}; ; c"#),
        ("an underscore in a name", "x_a", b"1"),
        ("a dot in a name", "x.a", b"1"),
        ("every token character in a name", "!#$%&'*+-^`|~", b"1"),
        ("an empty Accept-Encoding", "accept-encoding", b""),
        ("a malformed range", "range", b"bytes=z"),
        ("a malformed date", "if-modified-since", b"yesterday; length=5"),
        ("TE: trailers", "te", b"trailers"),
        ("a length of zero", "content-length", b"0"),
        ("an unknown expectation", "expect", b"something"),
        ("100-continue without a body", "expect", b"100-continue"),
        ("an unknown scheme of authorization", "authorization", b"Token a=\"b\""),
        ("a malformed X-Forwarded-For", "x-forwarded-for", b"unknown, , ::ffff:"),
        ("Max-Forwards: 0", "max-forwards", b"0"),
    ];
    let many = |count, field: fn(usize) -> (String, String)| {
        (0..count).map(field).map(|(name, value)| (name, value.into())).collect::<Fields>()
    };
    let more = [
        ("a repeated header", many(3, |n| ("x-probe".into(), n.to_string()))),
        ("95 headers", many(95, |n| (format!("x-{n}"), "1".into()))),
        ("a long name", many(1, |_| ("x".repeat(250), "1".into()))),
        ("a long token", many(1, |_| ("authorization".into(), format!("Bearer {}", "a".repeat(8000))))),
        ("14 KB of headers", many(7, |n| (format!("x-{n}"), "a".repeat(2000)))),
    ];
    single
        .map(|(name, field, value)| (name, vec![(field.into(), value.into())]))
        .into_iter()
        .chain(more)
        .collect()
}

const METHODS: [&str; 8] = ["OPTIONS", "DELETE", "PATCH", "PURGE", "PROPFIND", "M-SEARCH", "QUERY", "get"];

/// `|` is a line's end.
pub(super) fn in_http1() -> Vec<(&'static str, Vec<u8>)> {
    let chunked = |body: &str| format!("POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||{body}");
    let post = |rest: &str| format!("POST / HTTP/1.1|Host: a|{rest}");
    let host = |host: &str| format!("GET / HTTP/1.1|Host: {host}||");
    let texts = [
        ("bare line feeds in a head", "GET / HTTP/1.1\nHost: a\nX-Probe: 1\n\n".into()),
        ("empty lines before a head", "||GET / HTTP/1.1|Host: a||".into()),
        ("several spaces in a request line", "GET  /a  HTTP/1.1|Host: a||".into()),
        ("a space after the version", "GET / HTTP/1.1 |Host: a||".into()),
        ("a space in a target", "GET /a b HTTP/1.1|Host: a||".into()),
        ("a later minor version", "GET / HTTP/1.2|Host: a||".into()),
        ("HTTP/1.0 without a host", "GET / HTTP/1.0||".into()),
        ("HTTP/1.0 kept alive", "GET / HTTP/1.0|Host: a|Connection: Keep-Alive||".into()),
        ("HTTP/1.0 with an expectation", "POST / HTTP/1.0|Expect: 100-continue|Content-Length: 1||a".into()),
        ("a whole URL", "GET http://a/b?c HTTP/1.1|Host: a||".into()),
        ("a whole URL without a path", "GET http://a HTTP/1.1|Host: a||".into()),
        ("a whole URL in capitals, with a port", "GET HTTP://A:80/b HTTP/1.1|Host: A:80||".into()),
        ("a whole URL with JSON", "GET http://a/?f={\"a\":1} HTTP/1.1|Host: a||".into()),
        ("OPTIONS *", "OPTIONS * HTTP/1.1|Host: a||".into()),
        ("a host with a final dot", host("A.test.:80")),
        ("a host with an empty port", host("a:")),
        ("a host with an underscore", host("my_service")),
        ("an IPv6 host", host("[::1]:8080")),
        ("an IPv6 host with a zone", host("[fe80::1%25eth0]")),
        ("an IPv6 host without brackets", host("::1")),
        ("a host in UTF-8", host("caf\u{e9}.test")),
        ("a host with an escape", host("%2Fvar%2Frun%2Fapp.sock")),
        ("a host with a star", host("*.test")),
        ("a host with a tilde", host("a~b")),
        ("a host with a port that is no number", host("a:undefined")),
        ("an empty host", host("")),
        ("the same host twice", host("a|Host: a")),
        ("no space after a colon", host("a|X-Probe:1")),
        ("blanks around a value", host("a|X-Probe:   1  ")),
        ("a space before a colon", host("a|X-Probe : 1")),
        ("a folded line", host("a|X-Probe: 1| 2")),
        ("a line without a colon", host("a|junk")),
        ("two cookie lines", host("a|Cookie: a=1|Cookie: b=2")),
        ("several connection options", host("a|Connection: TE, close|TE: deflate,gzip;q=0.3")),
        ("an empty Connection", host("a|Connection:")),
        (
            "an offer of h2c",
            host("a|Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: AAMAAABk"),
        ),
        ("an offer of TLS", host("a|Connection: Upgrade|Upgrade: TLS/1.2")),
        ("Upgrade without Connection", host("a|Upgrade: websocket")),
        ("Proxy-Connection", host("a|Proxy-Connection: keep-alive")),
        ("a POST without a length", post("|")),
        ("a GET with a body", host("a|Content-Length: 2") + "ab"),
        ("a length with zeros before it", post("Content-Length: 002||ab")),
        ("the same length twice", post("Content-Length: 2|Content-Length: 2||ab")),
        ("a line's end after a body", post("Content-Length: 2||ab|")),
        ("a body that does not wait for its 100", post("Expect: 100-Continue|Content-Length: 2||ab")),
        ("an offer of h2c with a body", post("Connection: Upgrade|Upgrade: h2c|Content-Length: 2||ab")),
        ("the identity coding", post("Transfer-Encoding: identity|Content-Length: 2||ab")),
        ("Chunked in capitals", post("TRANSFER-ENCODING: Chunked||2|ab|0||")),
        ("a length beside chunks", post("Content-Length: 5|Transfer-Encoding: chunked||2|ab|0||")),
        ("no chunks", chunked("0||")),
        ("chunk extensions", chunked("2;chunk-signature=0f|ab|0;a=\"b;c\"||")),
        ("chunk sizes with zeros before them", chunked("0000000A|0123456789|000||")),
        ("a blank after a chunk's size", chunked("2 |ab|0||")),
        ("chunks of one byte", chunked(&format!("{}0||", "1|a|".repeat(3000)))),
        ("trailers", chunked("2|ab|0|X-Checksum: 1||")),
        ("chunks with bare line feeds", chunked("2\nab\n0\n\n")),
        ("a last chunk with bare line feeds", chunked("2|ab|0|\n")),
    ];
    let texts = texts.map(|(name, text): (_, String)| (name, text.replace('|', "\r\n").into()));
    let request = |method: &str, target: &[u8], fields: &Fields| {
        let lines = fields.iter().flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\r\n"].concat());
        [method.as_bytes(), b" ", target, b" HTTP/1.1\r\nHost: a\r\n", &lines.collect::<Vec<_>>(), b"\r\n"]
            .concat()
    };
    (texts.into_iter())
        .chain(METHODS.map(|method| (method, request(method, b"/", &Vec::new()))))
        .chain(targets().into_iter().map(|(name, target)| (name, request("GET", &target, &Vec::new()))))
        .chain(headers().into_iter().map(|(name, fields)| (name, request("GET", b"/", &fields))))
        .collect()
}

pub(super) fn in_http2() -> Vec<(&'static str, Streamed)> {
    let (get, post) = (|| Streamed::new("GET", "/"), || Streamed::new("POST", "/"));
    let cookies = |count| (0..count).fold(get(), |request, n| request.with("cookie", format!("c{n}=1")));
    let with_all =
        |fields: Fields| fields.iter().fold(get(), |request, (name, value)| request.with(name, value));
    let own = [
        ("120 cookies", cookies(120)),
        ("180 cookies", cookies(180)),
        ("an empty cookie among others", cookies(1).with("cookie", "").with("cookie", "b")),
        ("Host in place of :authority", get().without(":authority").with("host", "a.test")),
        ("Host beside :authority", get().with("host", "a.test")),
        ("Host with a port beside :authority", get().with("host", "a.test:80")),
        ("another Host beside :authority", get().with("host", "b.test")),
        ("an authority with an underscore", get().without(":authority").with(":authority", "a_b:80")),
        ("the other scheme", get().without(":scheme").with(":scheme", "https")),
        ("OPTIONS *", Streamed::new("OPTIONS", "*")),
        ("blanks around a value", get().with("x-probe", " 1 ")),
        ("a Connection header", get().with("connection", "keep-alive")),
        ("TE with a coding", get().with("te", "gzip")),
        ("a GET that ends with an empty frame", get().sending(&[""])),
        ("a POST without a body", post()),
        ("a body without a length", post().sending(&["a", "b"])),
        ("a body with a length", post().with("content-length", "2").sending(&["a", "b", ""])),
        ("a length with zeros before it", post().with("content-length", "002").sending(&["ab"])),
        ("an empty frame before a body", post().sending(&["", "ab"])),
        ("a body in frames of one byte", post().sending(&["a"; 2000])),
        ("a body that does not wait for its 100", post().with("expect", "100-continue").sending(&["ab"])),
        ("trailers", Streamed { trailers: vec![("x-sum".into(), "1".into())], ..post().sending(&["ab"]) }),
    ];
    (own.into_iter())
        .chain(METHODS.map(|method| (method, Streamed::new(method, "/"))))
        .chain(targets().into_iter().map(|(name, target)| (name, Streamed::new("GET", target))))
        .chain(headers().into_iter().map(|(name, fields)| (name, with_all(fields))))
        .collect()
}
