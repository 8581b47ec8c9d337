//! The module's own Debian package, in a throwaway root.

use std::fs;
use std::process::Command;

use test_support::{Scratch, repository, run, tool};

use crate::fixture::{Openssl, Setup};
use crate::programs::{from_manual, module};

#[test]
fn it_installs_where_openssl_looks_with_a_configuration_that_loads_it() {
    let (output, root) = (Scratch::new(), Scratch::new());
    let mut script = Command::new(repository().join("scripts/package.sh"));
    script.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg("--module").arg(module()).arg(output.root());
    let package = run(&mut script).success();

    fs::create_dir_all(root.path("var/lib/dpkg")).unwrap();
    let mut dpkg = Command::new(tool("dpkg"));
    dpkg.arg("--root").arg(root.root()).args(["--log", &output.path("dpkg.log")]);
    run(dpkg.args(["--force-depends,not-root,script-chrootless", "--install", package.trim()])).success();
    let status = fs::read_to_string(root.path("var/lib/dpkg/status")).unwrap();
    assert!(status.contains("Package: openssl-provider-qatcrypto") && status.contains("libssl3"), "{status}");

    let configuration = fs::read_to_string(root.path("etc/ssl/qatcrypto.cnf")).unwrap();
    assert!(configuration.contains(from_manual("ini")), "the manual shows another file");
    let setup = Setup::with_configuration(&configuration);
    let usual = run(setup.openssl(Openssl::System).args(["info", "-modulesdir"])).success();
    for version in crate::fixture::BOTH {
        let mut openssl = setup.openssl(version);
        openssl.env("OPENSSL_MODULES", root.path(usual.trim().trim_start_matches('/')));
        assert!(run(openssl.args(["list", "-signature-algorithms"])).success().contains("@ qatcrypto"));
    }
}
