//! What routes do beside passing requests on.

mod answers;
mod auth;
mod balancing;
mod limits;
mod nginx;
mod site;

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use test_support::{run, tool};

/// A line for a password file, from the real `htpasswd`.
fn htpasswd(flag: &str, name: &str, password: &str) -> String {
    format!("{}\n", run(Command::new(tool("htpasswd")).args(["-nb", flag, name, password])).success().trim())
}

fn login(name: &str, password: &str) -> String {
    format!("Authorization: Basic {}\n", BASE64_STANDARD.encode(format!("{name}:{password}")))
}

fn table(keys: &str) -> String {
    format!("[[listener.route]]\n{keys}\n")
}
