//! Follows a page of the manual, by running its commands as they are written.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use test_support::{Scratch, Terminator, eventually, repository};

use crate::node::{Node, finish};

pub(crate) struct Page {
    node: &'static Node,
    text: String,
    /// The reader's directory. It has a copy of the chart, and the examples.
    pub(crate) files: Scratch,
}

impl Page {
    pub(crate) fn open(node: &'static Node, name: &str) -> Self {
        let files = Scratch::new();
        finish(Command::new("cp").arg("--recursive").arg(repository().join("deploy")).arg(files.root()));
        symlink(repository().join("examples"), files.path("examples")).unwrap();
        // Where the node keeps the image, so that nothing is pulled.
        files.write("variables", "export REGISTRY=docker.io/library");
        files.write(".curlrc", "max-time = 20\nno-progress-meter\n");
        let text = fs::read_to_string(repository().join("docs").join(name)).unwrap();
        let page = Self { node, text, files };
        // It would only make each step slower.
        page.change_chart("minReadySeconds: 10", "minReadySeconds: 0");
        page
    }

    pub(crate) fn change_chart(&self, default: &str, instead: &str) {
        let name = "deploy/helm/tls-terminator/values.yaml";
        let values = fs::read_to_string(self.files.path(name)).unwrap();
        assert!(values.contains(default), "{default}");
        self.files.write(name, values.replace(default, instead));
    }

    pub(crate) fn change_text(&mut self, written: &str, instead: &str) {
        assert!(self.text.contains(written), "{written}");
        self.text = self.text.replace(written, instead);
    }

    /// Runs one block of commands under a heading, counted from 0, and returns its output.
    #[track_caller]
    pub(crate) fn run(&self, heading: &str, block: usize) -> String {
        finish(&mut self.shell(self.block(heading, block)))
    }

    /// Runs a block that changes nothing, until it succeeds with an output that `is_wanted`.
    #[track_caller]
    pub(crate) fn retry(&self, heading: &str, block: usize, is_wanted: impl Fn(&str) -> bool) {
        let mut shown = HashSet::new();
        eventually(&format!("the output that `{heading}` promises"), || {
            let output = self.shell(self.block(heading, block)).output().unwrap();
            let [stdout, stderr] =
                [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
            let is_done = output.status.success() && is_wanted(&stdout);
            if !is_done && shown.insert(format!("{stdout}{stderr}")) {
                eprintln!("{heading}: {stdout}{stderr}");
            }
            is_done
        });
    }

    /// Adds a line to curl's settings.
    pub(crate) fn tell_curl(&self, setting: &str) {
        let settings = fs::read_to_string(self.files.path(".curlrc")).unwrap();
        self.files.write(".curlrc", format!("{settings}{setting}\n"));
    }

    /// The reader's shell, whose variables last from one block to the next.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let binary = Terminator::binary();
        let mut shell = self.node.shell(&format!(
            "set -a; source variables; tls-terminator() {{ '{}' \"$@\"; }}\n{script}\nexport -p >variables",
            binary.display()
        ));
        shell.current_dir(self.files.root()).env("CURL_HOME", self.files.root());
        shell
    }

    fn block(&self, heading: &str, index: usize) -> &str {
        let has_heading = |section: &&str| section.lines().next().is_some_and(|line| line.ends_with(heading));
        let section = self.text.split("\n## ").find(has_heading).expect(heading);
        let block = section.split("```sh\n").nth(index + 1).expect("a block of commands");
        block.split_once("```").unwrap().0
    }
}
