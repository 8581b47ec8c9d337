//! The container image, built around the binary under test.

use std::fs;
use std::process::{Command, Stdio};

use test_support::kubernetes::{Namespace, exchange};
use test_support::{
    Authority, Client, KeyType, Scratch, Terminator, Upstream, repository, run, tool, tools_directory,
};

/// An image, and at most one container of the same name.
struct Image {
    name: String,
    scratch: Scratch,
}

impl Image {
    fn command(&self, program: &str) -> Command {
        let images = tools_directory().join("images");
        let mut command = Command::new(tool(program));
        command.arg("--root").arg(images.join("store")).arg("--runroot").arg(images.join("run"));
        command.args(["--storage-driver", "overlay"]).stdin(Stdio::null());
        command
    }

    fn podman(&self) -> Command {
        let mut podman = self.command("podman");
        podman.arg("--tmpdir").arg(tools_directory().join("images/podman"));
        podman.args(["--cgroup-manager", "cgroupfs", "--events-backend", "none", "--runtime", "runc"]);
        podman
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.podman().args(["rm", "--force", "--time", "0", &self.name]).output().ok();
        self.command("buildah").args(["rmi", "--force", &self.name]).output().ok();
    }
}

#[test]
fn the_image_serves_a_request_as_non_root_on_a_read_only_root() {
    let network = Namespace::new();
    network.enter();
    let image =
        Image { name: format!("tls-terminator-test-{:08x}", fastrand::u32(..)), scratch: Scratch::new() };
    fs::copy(Terminator::binary(), image.scratch.path("built")).unwrap();
    let mut build = image.command("buildah");
    build.args(["bud", "--pull-never", "--isolation", "chroot", "--tag", &image.name]);
    build.args([
        "--build-arg",
        "BASE_IMAGE=localhost/tls-terminator-system",
        "--build-arg",
        "PREBUILT=built",
    ]);
    // Not `run`: copying layers can outlast its patience.
    let built = build
        .arg("--file")
        .arg(repository().join("deploy/Dockerfile"))
        .arg(image.scratch.root())
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let (authority, upstream) = (Authority::root(), Upstream::http("through the image"));
    let bundle = image.scratch.write("tls.pem", authority.localhost(KeyType::P256).bundle_pem());
    std::os::unix::fs::chown(&bundle, Some(65532), None).unwrap();
    let mut start = image.podman();
    // To podman, the host's network is the namespace that this thread has entered.
    start.args(["run", "--name", &image.name, "--pull", "never", "--network", "host"]);
    start.args([
        "--read-only",
        "--read-only-tmpfs=false",
        "--cap-drop",
        "all",
        "--security-opt",
        "no-new-privileges",
    ]);
    // podman's own limits may be above ours.
    start.args(["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]);
    start.args(["--volume", &format!("{bundle}:/tls.pem:ro"), &image.name, "--cert", "/tls.pem"]);
    let container =
        Terminator::spawn(start.args(["--listen", "127.0.0.1:0", "--upstream", &upstream.to_string()]));
    let connection = Client::new(&authority).connect(container.address()).unwrap();
    assert_eq!(
        exchange(connection, "GET / HTTP/1.1\r\nHost: localhost", "").unwrap().body,
        "through the image"
    );

    let script = "stat -c %u /proc/1; ldd /usr/lib/*/libqat.so.4 | grep 'not found' || ls /usr/lib/*/libqat.so.4; \
        dpkg --compare-versions $(dpkg-query -W -f '${Version}' libqat4) ge 26.08; . /etc/os-release; echo $VERSION_ID";
    let inside = run(image.podman().args(["exec", &image.name, "sh", "-ec", script])).success();
    assert_eq!(inside, "65532\n/usr/lib/x86_64-linux-gnu/libqat.so.4\n13\n");
}
