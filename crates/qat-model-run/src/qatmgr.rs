//! Intel's own `qatmgr`, on the model.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::{Libqat, on_model, tool};

/// The service that hands out VFs on a host. It is killed when dropped.
pub struct Qatmgr {
    child: Child,
    /// The `QAT_MODEL` settings for its clients.
    pub settings: String,
}

impl Qatmgr {
    /// Starts it with this `POLICY`, and its socket in `directory`.
    pub fn start(settings: &str, policy: u32, directory: &Path) -> Self {
        let (version, settings) = (Libqat::chosen(), format!("{settings},qatmgr={}", directory.display()));
        let program = tool(&format!("qatlib/{}-service/usr/sbin/qatmgr", version.name()));
        let mut command = on_model(version.through_debian_13_loader(program), &settings);
        command
            .args(["--foreground", &format!("--policy={policy}")])
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut qatmgr = Self { child: command.spawn().expect("qatmgr starts"), settings };
        let start = Instant::now();
        while UnixStream::connect(directory.join("qatmgr.sock")).is_err() {
            if let Ok(Some(status)) = qatmgr.child.try_wait() {
                let lines = BufReader::new(qatmgr.child.stderr.take().expect("a pipe")).lines();
                panic!("qatmgr: {status}: {:?}", lines.map_while(Result::ok).collect::<Vec<_>>());
            }
            assert!(start.elapsed() < Duration::from_secs(60), "qatmgr does not listen");
            std::thread::sleep(Duration::from_millis(10));
        }
        qatmgr
    }
}

impl Drop for Qatmgr {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
