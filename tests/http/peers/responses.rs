//! Responses that real servers have been seen to send.

/// A name, the request's method, and the response. In the texts, `|` is a line's end and `¤` the byte 0xe9.
pub(super) fn all() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let status = |line: &str| format!("{line}|Content-Length: 2||ok");
    let with = |fields: &str| status(&format!("HTTP/1.1 200 OK|{fields}"));
    let framed = |rest: &str| format!("HTTP/1.1 200 OK|{rest}");
    let chunked = |body: &str| framed(&format!("Transfer-Encoding: chunked||{body}"));
    let to_get = [
        ("no reason", status("HTTP/1.1 200")),
        ("an empty reason", status("HTTP/1.1 200 ")),
        ("a reason in Latin-1", status("HTTP/1.1 200 Tr¤s bien")),
        ("a control character in a reason", status("HTTP/1.1 200 O\x01K")),
        ("several spaces in a status line", status("HTTP/1.1  200  OK")),
        ("a status with a fraction", status("HTTP/1.1 404.3 Not Found")),
        ("status 299", status("HTTP/1.1 299 Odd")),
        ("status 499", status("HTTP/1.1 499 Odd")),
        ("status 999", status("HTTP/1.1 999 Request denied")),
        ("HTTP/1.0", status("HTTP/1.0 200 OK")),
        ("a later minor version", status("HTTP/1.2 200 OK")),
        ("HTTP/2.0 in a status line", status("HTTP/2.0 200 OK")),
        ("an empty line before a head", status("|HTTP/1.1 200 OK")),
        ("bare line feeds in a head", "HTTP/1.1 200 OK\nX-Probe: 1\nContent-Length: 2\n\nok".into()),
        ("no headers", framed("|ok")),
        ("an unasked 100", status("HTTP/1.1 100 Continue||HTTP/1.1 200 OK")),
        ("a 102", status("HTTP/1.1 102 Processing||HTTP/1.1 200 OK")),
        (
            "two 103s",
            status(&format!("{}HTTP/1.1 200 OK", "HTTP/1.1 103 Early Hints|Link: </a>||".repeat(2))),
        ),
        ("an empty value", with("X-Probe:")),
        ("no space after a colon", with("X-Probe:1")),
        ("blanks around a value", with("X-Probe:   1  ")),
        ("a space before a colon", with("X-Probe : 1")),
        ("a folded line", with("X-Probe: 1| 2")),
        ("a line without a colon", with("junk")),
        ("a second status line", with("HTTP/1.1 200 OK")),
        ("a space in a name", with("X Probe: 1")),
        ("an empty name", with(": 1")),
        ("every token character in a name", with("!#$%&'*+-.^_`~: 1")),
        ("a file name in Latin-1", with("Content-Disposition: attachment; filename=\"caf¤.txt\"")),
        ("a file name in UTF-8", with("Content-Disposition: attachment; filename=\"\u{20ac}.txt\"")),
        ("a control character in a value", with("X-Other: a\x01b\x7f")),
        ("a Location with spaces", status("HTTP/1.1 302 Found|Location: ../a b?c=\"d\"")),
        (
            "several cookies",
            with("Set-Cookie: a=1; Expires=Wed, 21 Oct 2065 07:28:00 GMT|X: 1|Set-Cookie: b=2"),
        ),
        ("90 cookies", with(&["Set-Cookie: a=1"; 90].join("|"))),
        ("a long value", with(&format!("X-Probe: {}", "a".repeat(3900)))),
        ("two dates, one malformed", with("Date: 0|Date: Thu, 01 Jan 1970 00:00:00 GMT")),
        ("two content types", with("Content-Type: text/plain|Content-Type: text/html")),
        (
            "an offer to upgrade",
            with("Upgrade: h2,h2c|Connection: Upgrade, Keep-Alive|Keep-Alive: timeout=5"),
        ),
        ("an empty Connection", with("Connection:")),
        ("Proxy-Connection and TE", with("Proxy-Connection: keep-alive|TE: chunked")),
        ("the same length twice", with("Content-Length: 2")),
        ("a length with zeros before it", framed("Content-Length: 002||ok")),
        ("a length with blanks after it", framed("Content-Length: 2    ||ok")),
        ("a negative length", framed("Content-Length: -1||ok")),
        ("an empty length", framed("Content-Length:||ok")),
        ("more than the length", framed("Content-Length: 2||ok|junk")),
        ("a length of zero", framed("Content-Length: 0||")),
        ("no length", framed("Connection: close||ok")),
        ("no length, though kept alive", framed("Connection: keep-alive||ok")),
        ("no length and no body", "HTTP/1.1 301 Moved|Location: /a||".into()),
        ("the identity coding", framed("Transfer-Encoding: identity||ok")),
        ("Chunked in capitals", framed("TRANSFER-ENCODING: Chunked||2|ok|0||")),
        ("chunked twice", framed("Transfer-Encoding: chunked|Transfer-Encoding: chunked||2|ok|0||")),
        ("chunks in HTTP/1.0", "HTTP/1.0 200 OK|Transfer-Encoding: chunked||2|ok|0||".into()),
        ("a length beside chunks", framed("Content-Length: 9|Transfer-Encoding: chunked||2|ok|0||")),
        ("no chunks", chunked("0||")),
        ("chunk extensions", chunked("2;a=\"b;c\"|ok|0;d||")),
        ("chunk sizes with zeros before them", chunked("00000002|ok|00000000||")),
        ("blanks after a chunk's size", chunked("2   |ok|0||")),
        ("chunks with bare line feeds", chunked("2\nok\n0\n\n")),
        ("chunks of one byte", chunked(&format!("{}0||", "1|a|".repeat(3000)))),
        ("trailers that were not announced", chunked("2|ok|0|Server-Timing: a;dur=1||")),
        ("a 204 with a length of zero", "HTTP/1.1 204 No Content|Content-Length: 0||".into()),
        ("a 204 with a body", status("HTTP/1.1 204 No Content")),
        ("a 204 with chunks", "HTTP/1.1 204 No Content|Transfer-Encoding: chunked||0||".into()),
        ("a 205", "HTTP/1.1 205 Reset Content|Content-Length: 0||".into()),
        ("a 206", status("HTTP/1.1 206 Partial Content|Content-Range: bytes 0-1/*")),
        ("a 304 with a length", "HTTP/1.1 304 Not Modified|Content-Length: 9||".into()),
        ("a 304 with chunks", "HTTP/1.1 304 Not Modified|Transfer-Encoding: chunked||".into()),
    ];
    let to_head = [
        ("a length for HEAD", framed("Content-Length: 5000000000||")),
        ("no length for HEAD", framed("|")),
        ("chunks for HEAD", chunked("")),
        ("a body for HEAD", with("X-Probe: 1")),
    ];
    let bytes = |text: String| {
        text.replace('|', "\r\n").split('¤').map(str::as_bytes).collect::<Vec<_>>().join(&0xe9)
    };
    let to_get = to_get.into_iter().map(|(name, text)| (name, "GET", bytes(text)));
    to_get.chain(to_head.map(|(name, text)| (name, "HEAD", bytes(text)))).collect()
}
