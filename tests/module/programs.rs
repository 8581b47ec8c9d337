//! The module, and Debian 13's programs set up to load it. The benchmark shares this file.

use std::env;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use test_support::{Scratch, repository, target_directory, tools_directory};

/// Built once, as a user would.
pub(crate) fn module() -> &'static Path {
    static MODULE: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut script = Command::new(repository().join("scripts/provider.sh"));
        // The variables that cargo sets for a test would make build scripts run again.
        for (name, _) in env::vars()
            .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            script.env_remove(name);
        }
        let output = script.env("CARGO_TARGET_DIR", target_directory()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        target_directory().join("provider/qatcrypto.so")
    });
    &MODULE
}

/// The first block of the manual that is in this language.
pub(crate) fn from_manual(language: &str) -> &'static str {
    let (_, rest) = include_str!("../../docs/module.md").split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

/// The manual's `openssl.cnf`, with more lines in the module's section.
pub(crate) fn openssl_cnf(settings: &str) -> String {
    format!("{}module = {}\n{settings}\n", from_manual("ini"), module().display())
}

/// A script that runs `program` on Debian 13's libraries. HAProxy reloads by running its own name again.
pub(crate) fn on_debian_13(files: &Scratch, program: &Path) -> String {
    let root = tools_directory().join("trixie");
    let libraries = root.join("usr/lib/x86_64-linux-gnu").display().to_string();
    let script = format!(
        "#!/bin/sh\nexport OPENSSL_MODULES=\"${{OPENSSL_MODULES:-{libraries}/ossl-modules}}\"\n\
         exec {libraries}/ld-linux-x86-64.so.2 --argv0 \"$0\" --library-path {libraries} {} \"$@\"\n",
        root.join(program).display()
    );
    // Written by another process: a file that any of our threads' children has open for writing cannot be run.
    let (text, path) =
        (files.write("script", script), files.path(program.file_name().unwrap().to_str().unwrap()));
    assert!(Command::new("cp").args([&text, &path]).status().unwrap().success());
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

/// A TCP proxy under the manual's `global` lines, and more of them.
pub(crate) fn haproxy_cfg(global: &str, bundle: &str, address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        "global
    {global}
{}
    mode tcp
    timeout connect 60s
    timeout client 60s
    timeout server 60s
listen tls
    bind {address} ssl crt {bundle}
    server origin {upstream}
",
        from_manual("haproxy")
    )
}
