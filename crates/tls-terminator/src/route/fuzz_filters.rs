//! The fuzz target for filters: the fuzzer writes a template, the values that a client gives it, and a password file.

use http::{HeaderValue, Uri};

use super::{Login, PathRegex, Setting, Template, Users};
use crate::fuzz_input::Input;

const PIECES: [&str; 14] = [
    "$http_x",
    "$uri",
    "$args",
    "$arg_x",
    "$request_uri",
    "$1",
    "$host",
    "$http_cookie",
    "/",
    "?",
    "&",
    "=",
    "/a",
    "#",
];

/// Whatever the values, they stay inside their place. A password file of any kind lets in no wrong password.
pub fn check(input: &[u8]) {
    let mut input = Input(input);
    let text: String =
        input.piece().iter().take(8).map(|&at| PIECES[usize::from(at) % PIECES.len()]).collect();
    let (value, pattern) = (input.piece(), PathRegex::new("/(.*)").ok());
    let fill = |setting, before: &str, after: &str| {
        let whole = format!("{before}{text}{after}");
        Template::parse(&whole, pattern.as_ref()).0.fill(setting, |_| value.into())
    };
    let count = |text: &[u8], of: &[u8]| text.iter().filter(|byte| of.contains(byte)).count();

    assert!(HeaderValue::from_bytes(&fill(Setting::Header, "", "")).is_ok());
    assert_eq!(count(&fill(Setting::Html, "<a href='", "'>"), b"<>'\""), 4);
    if let Ok(json) = String::from_utf8(fill(Setting::Json, "\"", "\"")) {
        serde_json::from_str::<String>(&json).expect("one JSON string");
    }
    if !text.contains("$http_cookie") {
        assert_eq!(count(&fill(Setting::Cookie, "a=", "; Secure"), b";"), 1);
    }
    if text.starts_with('$') && !value.is_empty() {
        let url = Uri::try_from(fill(Setting::Url, "https://a.test", "")).expect("a URL");
        assert_eq!(url.authority().expect("a host"), "a.test", "{text}");
    }
    let local = fill(Setting::Url, "/", "");
    assert!(text.starts_with('/') || !matches!(local[..], [_, b'/' | b'\\', ..]), "{}", local.escape_ascii());

    let file = String::from_utf8_lossy(input.0);
    let (users, _) = Users::parse(&file);
    // A high cost is slow by design, and the fuzzer can spell any password that it is told.
    if ["$2", "rounds="].iter().all(|costly| !file.contains(costly))
        || file.contains("$2y$04$") && file.len() < 70
    {
        let password = fastrand::u128(..).to_string().into_bytes().into();
        let login = Login { name: b"a".into(), password, client: None };
        assert!(!users.check(&login) && !users.has_passed(&login));
    }
}

/// Inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    let (zeros, values) = ("A".repeat(86), ["//b.test", "@b.test", "a\r\n\";b", "'><\\"]);
    let hashes = [
        "{PLAIN}b".to_owned(),
        format!("{{SSHA}}{}", &zeros[..32]),
        format!("$apr1$salt${}", &zeros[..22]),
        format!("$2y$04${}", &zeros[..53]),
        format!("$6$salt${zeros}"),
        zeros[..13].to_owned(),
    ];
    let seed = |(hash, turn): (String, u8)| {
        let value = values[usize::from(turn) % values.len()];
        [&[3, turn, 9, 2, value.len() as u8], value.as_bytes(), b"a:", hash.as_bytes()].concat()
    };
    hashes.into_iter().zip(0..).map(seed).collect()
}
