//! `examples/site.toml`, with only its addresses changed.

use std::fs;

use test_support::{Authority, Client, KeyType, ReservedPort, Scratch, Terminator, eventually, repository};

use super::{htpasswd, login};
use crate::http1::Http1;
use crate::rig::Recorder;

#[test]
fn the_example_site_does_what_it_says() {
    let (ca, files, app, api) = (Authority::root(), Scratch::new(), Recorder::new(), Recorder::new());
    let dead = [(); 3].map(|()| ReservedPort::new());
    let mut config = fs::read_to_string(repository().join("examples/site.toml")).unwrap();
    for (written, real) in [
        ("10.0.0.1:8080", dead[0].to_string()),
        ("10.0.0.2:8080", dead[1].to_string()),
        ("10.0.0.9:8080", app.upstream.to_string()),
        ("10.0.1.1:8080", dead[2].to_string()),
        ("10.0.1.2:8080", api.upstream.to_string()),
        (":443", "127.0.0.1:0".into()),
        (":80", "127.0.0.2:0".into()),
    ] {
        config = config.replace(&format!("{written:?}"), &format!("{real:?}"));
    }
    files.write("certs/site.pem", ca.localhost(KeyType::P256).bundle_pem());
    files.write("staff.htpasswd", htpasswd("-m", "alice", "right"));
    let terminator = Terminator::start(&["--config", &files.write("site.toml", config)]);
    let connect = || Http1::new(Client::new(&ca).connect(terminator.listener("https")).unwrap());
    let get = |path| connect().get(path, "");

    assert!(get("/").header("set-cookie").unwrap().starts_with("shop="));
    assert_eq!(get("/robots.txt").text(), "User-agent: *\nDisallow: /staff\n");
    assert_eq!(get("/blog/a%20b?c").header("location").unwrap(), "https://blog.example.com/a%20b?c");
    assert_eq!((get("/api/items?a").status, &*api.last().target), (200, "/items?a"));
    let posts =
        [(); 6].map(|()| connect().ask("POST /login HTTP/1.1\nHost: a\nContent-Length: 0\n\n").status);
    assert_eq!((posts, get("/login").status), ([200, 200, 200, 200, 200, 429], 200));
    assert_eq!([get("/staff").status, connect().get("/staff", &login("alice", "right")).status], [401, 200]);
    assert_eq!(app.last().header("x-user"), Some("alice"));

    let page = files.write("maintenance.html", "<p>Later");
    eventually("maintenance", || get("/api").text() == "<p>Later");
    fs::remove_file(page).unwrap();
    eventually("its end", || get("/").status == 200);
}
