//! No file is taken up while it is being written.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use test_support::{Authority, Process, Signal, Terminator, Upstream, eventually, run, tool};

use crate::fixture::{Setup, gets_in, wait_for_reloads};

const LAST_LINE: &str = "client_ca = 'ca.pem'\n";
const PAUSE: Duration = Duration::from_millis(30);

/// The kernel tells a file's owner whether it has a writer. Anybody else has only events to go by.
#[derive(Clone, Copy, Debug)]
enum Reader {
    Owner,
    Stranger,
}

/// A server whose configuration is valid, and open to all, without its last line.
struct Guarded {
    setup: Setup,
    terminator: Terminator,
    path: String,
}

impl Guarded {
    fn start(reader: Reader) -> Self {
        let setup = Setup::new();
        let path = setup.write_config(&(setup.listener("") + LAST_LINE));
        let terminator = Terminator::spawn(&mut command(reader, &setup, &path));
        // It is watching once it has the descriptor for that.
        terminator.descriptors();
        Self { setup, terminator, path }
    }

    fn all_but_the_last_line(&self) -> File {
        let mut file = File::create(&self.path).unwrap();
        file.write_all(self.setup.listener("").as_bytes()).unwrap();
        file
    }

    #[track_caller]
    fn assert_guarded_during(&self, writing: impl FnOnce() + Send) {
        thread::scope(|scope| {
            let writer = scope.spawn(writing);
            while !writer.is_finished() {
                assert!(!gets_in(&self.setup.client(), &self.terminator));
                sleep(Duration::from_millis(5));
            }
        });
        assert_eq!(self.setup.upstream.accepted(), 0);
        assert_eq!(self.terminator.metric("reloads_total", &[("result", "failure")]), 0.0);
    }

    #[track_caller]
    fn assert_follows_a_whole_file(&self) {
        let next = Upstream::named("next");
        let listener = self.setup.listener("").replace(&self.setup.upstream.to_string(), &next.to_string());
        fs::write(&self.path, listener + LAST_LINE).unwrap();
        let client = self.setup.client().identity(&self.setup.ca.named("visitor"));
        eventually("the new upstream", || {
            let mut connection = client.connect(self.terminator.address()).unwrap();
            connection.send("old\n").unwrap();
            connection.read_line().unwrap() == "next"
        });
    }
}

fn command(reader: Reader, setup: &Setup, config: &str) -> Command {
    let mut command = Terminator::command();
    if let Reader::Stranger = reader {
        for entry in fs::read_dir(setup.files.root()).unwrap() {
            let path = entry.unwrap().path();
            chown(&path, Some(65_534), None).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        }
        command = Command::new(tool("setpriv"));
        command.args(["--bounding-set", "-lease"]).arg(Terminator::binary());
    }
    command.args(["--config", config, "--admin", "127.0.0.1:0", "--workers", "1"]);
    command
}

#[test]
fn a_configuration_that_is_rewritten_again_and_again_is_never_served_in_part() {
    for reader in [Reader::Owner, Reader::Stranger] {
        let site = Guarded::start(reader);
        let mut random = fastrand::Rng::with_seed(1);
        site.assert_guarded_during(|| {
            for round in 0..60 {
                let mut file = site.all_but_the_last_line();
                if round % 7 == 0 {
                    site.terminator.signal(Signal::HUP);
                }
                sleep(PAUSE);
                writeln!(file, "{LAST_LINE}# {}", round / 20).unwrap();
                drop(file);
                sleep(Duration::from_millis(random.choice([0, 0, 1, 19, 21, 30]).unwrap()));
            }
        });
        site.assert_follows_a_whole_file();
    }
}

#[test]
fn a_writer_that_stalls_is_waited_for_whatever_else_happens() {
    for reader in [Reader::Owner, Reader::Stranger] {
        let site = Guarded::start(reader);
        site.assert_guarded_during(|| {
            let mut file = site.all_but_the_last_line();
            site.terminator.signal(Signal::HUP);
            site.setup.files.write("ca.pem", site.setup.ca.cert_pem() + &Authority::root().cert_pem());
            file.set_permissions(fs::Permissions::from_mode(0o664)).unwrap();
            assert!(site.terminator.wait_for_log("waits for the file's writer").contains("terminator.toml"));
            assert_eq!(site.terminator.metric("reloads_total", &[]), 0.0);
            file.write_all(LAST_LINE.as_bytes()).unwrap();
            drop(file);
            wait_for_reloads(&site.terminator, "success", 1);
        });
    }
}

#[test]
fn a_write_through_another_name_is_waited_for() {
    for reader in [Reader::Owner, Reader::Stranger] {
        let (site, elsewhere) = (Guarded::start(reader), Setup::new());
        let other_name = elsewhere.files.path("link");
        fs::hard_link(&site.path, &other_name).unwrap();
        site.assert_guarded_during(|| {
            let mut file = File::create(&other_name).unwrap();
            file.write_all(site.setup.listener("").as_bytes()).unwrap();
            site.terminator.wait_for_log("waits for the file's writer");
            file.write_all(LAST_LINE.as_bytes()).unwrap();
        });
    }
}

#[test]
fn a_file_that_is_renamed_into_place_while_it_is_open_is_waited_for() {
    for reader in [Reader::Owner, Reader::Stranger] {
        let site = Guarded::start(reader);
        site.assert_guarded_during(|| {
            let temporary = site.setup.files.path("temporary");
            let mut file = File::create(&temporary).unwrap();
            file.write_all(site.setup.listener("").as_bytes()).unwrap();
            chown(&temporary, Some(65_534).filter(|_| matches!(reader, Reader::Stranger)), None).unwrap();
            fs::rename(&temporary, &site.path).unwrap();
            site.terminator.wait_for_log("waits for the file's writer");
            file.write_all(LAST_LINE.as_bytes()).unwrap();
        });
    }
}

#[test]
fn a_script_that_closes_the_file_between_its_lines_is_waited_for() {
    let site = Guarded::start(Reader::Owner);
    site.assert_guarded_during(|| {
        // Only the length of a pause tells a script's last line from the others.
        for (open_for, rest) in [[(0, 0); 15], [(0, 30); 15]].concat().into_iter().chain([(500, 0)]) {
            let file = site.all_but_the_last_line();
            sleep(Duration::from_millis(open_for));
            drop(file);
            sleep(PAUSE);
            File::options().append(true).open(&site.path).unwrap().write_all(LAST_LINE.as_bytes()).unwrap();
            sleep(Duration::from_millis(rest));
        }
    });
    site.assert_follows_a_whole_file();
}

#[test]
fn a_start_waits_for_the_writer_too() {
    let setup = Setup::new();
    let path = setup.write_config(&setup.listener(""));
    let mut file = File::options().append(true).open(&path).unwrap();
    let starting = Process::spawn(&mut command(Reader::Owner, &setup, &path));
    sleep(Duration::from_secs(1));
    file.write_all(LAST_LINE.as_bytes()).unwrap();
    drop(file);
    assert!(!gets_in(&setup.client(), &Terminator::adopt(starting)));
}

#[test]
fn copying_a_pair_into_place_logs_no_failure() {
    let setup = Setup::new();
    let terminator = setup.serve("--cert tls.crt --key tls.key");
    for copy in ["cp", "cp --remove-destination", "install", "cp"] {
        let renewed = setup.ca.named("localhost");
        let script = format!("{copy} {} tls.crt && {copy} {} tls.key", renewed.cert_path, renewed.key_path);
        run(Command::new("sh").args(["-c", &script]).current_dir(setup.files.root())).success();
        setup.wait_until_served(&terminator, &renewed);
    }
    assert_eq!(terminator.metric("reloads_total", &[("result", "failure")]), 0.0);
}
