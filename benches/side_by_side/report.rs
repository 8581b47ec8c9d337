//! The figures, and their Markdown table.

use std::fs;
use std::process::Command;

use test_support::{run, tool};

use crate::Options;
use crate::server::Contender;

pub(crate) const CPU: &str = "µs of CPU";

/// One line of the table.
pub(crate) struct Figure {
    pub(crate) title: String,
    /// Of the terminator, where several are measured.
    pub(crate) build: Option<String>,
    pub(crate) is_charted: bool,
    unit: &'static str,
    values: Vec<(Contender, f64)>,
    is_rate: bool,
}

impl Figure {
    pub(crate) fn new(
        title: impl Into<String>,
        unit: &'static str,
        values: impl IntoIterator<Item = (Contender, f64)>,
    ) -> Self {
        Self {
            title: title.into(),
            build: None,
            unit,
            values: values.into_iter().collect(),
            is_rate: false,
            is_charted: false,
        }
    }

    /// A figure that only the terminator has.
    pub(crate) fn ours(title: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self::new(title, unit, [(Contender::Terminator, value)])
    }

    pub(crate) fn of_build(self, build: Option<String>) -> Self {
        Self { build, ..self }
    }

    pub(crate) fn charted(self) -> Self {
        Self { is_charted: true, ..self }
    }

    pub(crate) fn higher_is_better(self) -> Self {
        Self { is_rate: true, ..self }
    }

    /// How many times better `contender` is than the best of `others`.
    pub(crate) fn advantage(&self, contender: Contender, others: &[Contender]) -> Option<f64> {
        let merit =
            |contender| self.value(contender).map(|value| if self.is_rate { value } else { 1.0 / value });
        let best = others.iter().filter_map(|other| merit(*other)).reduce(f64::max)?;
        Some(merit(contender)? / best)
    }

    fn value(&self, contender: Contender) -> Option<f64> {
        self.values.iter().find(|(candidate, _)| *candidate == contender).map(|(_, value)| *value)
    }
}

pub(crate) fn markdown(figures: &[Figure], options: &Options, failed: &[String]) -> String {
    let names = Contender::ALL.map(Contender::name).join(" | ");
    let mut text = format!(
        "| Work | Unit | {names} | Against the better of nginx and HAProxy | Against rustls |\n\
         |---|---|--:|--:|--:|--:|--:|--:|\n{}\n\
         Above 1x, tls-terminator is ahead. CPU is the server's, user and kernel, per exchange or response.\n\
         Medians of {} rounds of {} s, on one core of: {}.\n",
        lines(figures),
        options.rounds,
        options.seconds,
        cpu_model(),
    );
    let peers = [(Contender::Nginx, "nginx"), (Contender::Haproxy, "haproxy")];
    for (peer, program) in peers.into_iter().filter(|(peer, _)| options.contenders.contains(peer)) {
        text += &format!("{} is version {}.\n", peer.name(), version(program));
    }
    if !options.flags.is_empty() {
        text += &format!("tls-terminator ran with `{}`.\n", options.flags.join(" "));
    }
    if cfg!(debug_assertions) {
        text += "This is an unoptimised build of the benchmark, so the client and rustls are slow.\n";
    }
    if !failed.is_empty() {
        text += &format!("These rows failed: {}.\n", failed.join(", "));
    }
    text
}

pub(crate) fn lines(figures: &[Figure]) -> String {
    let line = |figure: &Figure| {
        let values = Contender::ALL.map(|contender| figure.value(contender).map(number).unwrap_or_default());
        let ratios = [Contender::PROXIES, &[Contender::Rustls]].map(|others| {
            figure
                .advantage(Contender::Terminator, others)
                .map(|ratio| format!("{ratio:.2}x"))
                .unwrap_or_default()
        });
        let Figure { title, build, unit, .. } = figure;
        let build = build.as_ref().map(|build| format!(" ({build})")).unwrap_or_default();
        format!("| {title}{build} | {unit} | {} | {} |\n", values.join(" | "), ratios.join(" | "))
    };
    figures.iter().map(line).collect()
}

pub(crate) fn cpu_model() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    name.unwrap_or("an unknown CPU").to_owned()
}

/// Three significant digits, or more to the left of the point.
fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

fn version(program: &str) -> String {
    let finished = run(Command::new(tool(program)).arg("-v"));
    let text = finished.stdout + &finished.stderr;
    let mut words = text.split([' ', '/', '-', '\n']);
    words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).unwrap_or("unknown").to_owned()
}
