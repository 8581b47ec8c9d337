//! A host whose requests pass every kind of filter.

use std::io;
use std::time::Duration;

use test_support::{Connection, Scratch, Upstream};

use crate::http1::receive;
use crate::origin::{path_of, some_part};

/// `a:b`, which the password file has.
const RIGHT_LOGIN: &str = "YTpi";

/// The tables for one HTTP listener. The origin is also the auth service and the mirror.
pub(crate) fn routes(origin: &Upstream, files: &Scratch) -> String {
    let passwords = files.write("htpasswd", "a:{PLAIN}b\n");
    format!(
        "[[listener.route]]\nhosts = ['localhost']\npath = '/filtered'\nupstream = 'origin'\n\
         strip_prefix = true\nrequest_id = true\n\
         basic_auth = '{passwords}'\nauth_url = 'http://{origin}/0/0'\nauth_timeout = '1m'\n\
         mirror = 'http://{origin}/0/9'\ncors_origins = ['*']\nretry_on = ['error']\nrequest_timeout = '5m'\n\
         limit = [{{ rate = '1000/s', burst = 1000, key = '$request_id' }}, {{ concurrency = 8 }}]\n\
         error_page = [{{ on = [401], body = \"denied\\r\\n\" }}]\n"
    )
}

/// Is turned away, served, and then leaves in mid-response, which must free its place under the limit.
pub(crate) fn visit(connection: &mut Connection) -> io::Result<()> {
    let ask = |connection: &mut Connection, login: &str, path: String| {
        connection.send(format!(
            "GET /filtered{path} HTTP/1.1\r\nHost: localhost\r\nOrigin: https://a.test\r\n\
             Authorization: Basic {login}\r\n\r\n"
        ))
    };
    ask(connection, "YTpj", path_of(&(0..1)))?;
    assert!(connection.read_line()?.starts_with("HTTP/1.1 401"));
    while !connection.read_line()?.is_empty() {}
    assert_eq!(connection.read_line()?, "denied");
    let part = some_part(100_000);
    ask(connection, RIGHT_LOGIN, path_of(&part))?;
    receive(connection, part, Duration::ZERO)?;
    ask(connection, RIGHT_LOGIN, path_of(&(0..500_000)))?;
    connection.read_line().map(drop)
}
