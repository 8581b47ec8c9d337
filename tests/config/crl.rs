//! Revocation lists and certificates as `openssl ca` makes them.

use std::fmt::Write;
use std::process::Command;
use std::time::{Duration, SystemTime};

use openssl::x509::X509;
use test_support::{Authority, Identity, Scratch, run, tool};

pub(crate) struct Crl<'a> {
    ca: &'a Authority,
    number: u32,
    index: String,
    extensions: String,
    /// Seconds from now.
    valid: (i64, i64),
}

impl<'a> Crl<'a> {
    pub(crate) fn new(ca: &'a Authority, number: u32) -> Self {
        Self { ca, number, index: String::new(), extensions: String::new(), valid: (-60, 7 * 86_400) }
    }

    pub(crate) fn delta_of(self, base: u8) -> Self {
        self.extension(&format!("2.5.29.27 = critical, DER:0201{base:02x}"))
    }

    /// Lines of OpenSSL's configuration, which may end with sections of their own.
    pub(crate) fn extension(mut self, lines: &str) -> Self {
        writeln!(self.extensions, "{lines}").unwrap();
        self
    }

    pub(crate) fn scope(self, lines: &str) -> Self {
        self.extension(&format!("issuingDistributionPoint = critical, @scope\n[scope]\n{lines}"))
    }

    pub(crate) fn valid(self, from: i64, until: i64) -> Self {
        Self { valid: (from, until), ..self }
    }

    pub(crate) fn revoke(self, client: &Identity) -> Self {
        self.list(&client.cert, "keyCompromise")
    }

    pub(crate) fn list(mut self, certificate: &X509, reason: &str) -> Self {
        self.add(&certificate.serial_number().to_bn().unwrap().to_hex_str().unwrap(), reason);
        self
    }

    /// Adds serial numbers that were never issued.
    pub(crate) fn padded(mut self, entries: u32) -> Self {
        (0..entries).for_each(|entry| self.add(&format!("7F{entry:030X}"), "superseded"));
        self
    }

    pub(crate) fn pem(self) -> String {
        let files = Scratch::new();
        files.write("index", &self.index);
        files.write("number", format!("{:08X}\n", self.number));
        let settings = "[ca]\ndefault_ca = it\n[it]\ndatabase = index\ncrlnumber = number\ndefault_md = sha256\n\
            unique_subject = no\ncrl_extensions = list\n[list]\nauthorityKeyIdentifier = keyid\n";
        files.write("ca.cnf", settings.to_owned() + &self.extensions);
        let (from, until) = (time(self.valid.0), time(self.valid.1));
        let mut command = openssl(&files, self.ca, "ca -gencrl -config ca.cnf -cert ca.pem -keyfile ca.key");
        run(command.args(["-crl_lastupdate", &from, "-crl_nextupdate", &until])).success()
    }

    fn add(&mut self, serial: &str, reason: &str) {
        writeln!(self.index, "R\t491231000000Z\t240101000000Z,{reason}\t{serial}\tunknown\t/CN=x").unwrap();
    }
}

/// A certificate from `ca` with these lines of OpenSSL's configuration as its extensions.
pub(crate) fn issue(ca: &Authority, subject: &str, days: u32, extensions: &str) -> Identity {
    let (files, mut identity) = (Scratch::new(), ca.named("unused"));
    files.write("extensions", extensions);
    let request = format!("req -new -key {} -subj /CN={subject} -out request", identity.key_path);
    run(&mut openssl(&files, ca, &request)).success();
    let signing = format!("x509 -req -in request -CA ca.pem -CAkey ca.key -days {days} -extfile extensions");
    identity.cert = X509::from_pem(run(&mut openssl(&files, ca, &signing)).success().as_bytes()).unwrap();
    identity
}

/// Runs in `files`, where it finds `ca.pem` and `ca.key`.
pub(crate) fn openssl(files: &Scratch, ca: &Authority, arguments: &str) -> Command {
    files.write("ca.pem", ca.cert.to_pem().unwrap());
    files.write("ca.key", ca.key.private_key_to_pem_pkcs8().unwrap());
    let mut command = Command::new(tool("openssl"));
    command.args(arguments.split(' ')).current_dir(files.root());
    command
}

fn time(seconds: i64) -> String {
    let (now, offset) = (SystemTime::now(), Duration::from_secs(seconds.unsigned_abs()));
    let time = humantime::format_rfc3339_seconds(if seconds < 0 { now - offset } else { now + offset });
    time.to_string().replace(['-', ':', 'T'], "")
}
