//! Flags, environment and the TOML file, as a source of snapshots.
//!
//! `flags` and `document` read what `schema` allows into one form, a `Section`. `Loader` builds a snapshot
//! from that, reading files through `files`, which then follows them.

mod acme;
mod answers;
mod auth;
mod certificates;
mod clients;
mod conditions;
mod cors;
mod directory;
mod document;
mod files;
mod flags;
mod follow;
mod guard;
mod limits;
mod listener;
mod loader;
mod memo;
mod outline;
mod policies;
mod process;
mod relays;
mod remotes;
mod route_settings;
mod routes;
mod rules;
mod schema;
mod section;
mod spiffe;
mod templates;
mod upstream_tls;
mod upstreams;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::files::{CONFIG_FILE, Disk, STEADY, Unreadable};
use self::flags::Flags;
use self::loader::{Cache, Loader};
use self::outline::Outline;
use self::section::{Field, Place, Section};
use crate::process::Process;
use crate::snapshot::{Limits, Snapshot, Supplies};
use crate::tls::TicketKeys;

/// At start, how long a file that is being written is waited for.
const PATIENCE_AT_START: Duration = Duration::from_secs(10);

pub(crate) type Args = Flags<true>;
/// The process-wide flags alone, for a subcommand that has listeners of its own.
pub(crate) type ProcessArgs = Flags<false>;

/// One line that names the place, the setting and the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    message: String,
    /// A file is still being written, so this says nothing about it.
    is_premature: bool,
}

impl Error {
    fn new(message: impl Display) -> Self {
        Self { message: message.to_string().replace(char::is_control, " "), is_premature: false }
    }
}

impl ProcessArgs {
    pub(crate) fn process(&self) -> Result<Process, Error> {
        process::process(&mut self.clone().into_section()?)
    }

    pub(crate) fn limits(&self) -> Result<Limits, Error> {
        process::limits(&mut self.clone().into_section()?)
    }

    /// Reads the files anew on each call.
    pub(crate) fn ticket_keys(&self) -> Result<Option<Arc<TicketKeys>>, Error> {
        process::ticket_keys(&mut self.clone().into_section()?, &mut Disk::default())
    }
}

pub(crate) struct Source {
    file: Option<PathBuf>,
    /// The process-wide flags.
    overrides: Vec<Field>,
    /// The other flags.
    listener: Section,
    /// The settings that the process started with, and those of them that a reload cannot change.
    started: (Process, Vec<Field>),
    cache: Cache,
    /// Those of the last good load, which need not be repeated.
    warnings: BTreeSet<String>,
    bad_certificates: BTreeMap<String, String>,
    /// Those of the first load, until they are followed.
    first_supplies: Supplies,
    /// Of what is being served.
    outline: Outline,
}

struct Loaded {
    snapshot: Snapshot,
    warnings: BTreeSet<String>,
    outline: Outline,
}

impl Source {
    pub(crate) fn open(args: Args) -> Result<(Self, Process), Error> {
        let mut listener = args.into_section()?;
        let file = listener.take("config").and_then(|field| field.paths().pop());
        let overrides = schema::keys(&[schema::PROCESS, schema::AGENT])
            .filter_map(|key| listener.take(key.name))
            .collect();
        if let (Some(_), Some(field)) = (&file, listener.fields.first()) {
            return Err(field.error("beside --config, a listener's settings belong in the file"));
        }
        let (started, cache, warnings, bad_certificates, first_supplies, outline) = Default::default();
        let mut source = Self {
            file,
            overrides,
            listener,
            started,
            cache,
            warnings,
            bad_certificates,
            first_supplies,
            outline,
        };
        let mut top = patiently(|| source.read())?;
        let fixed = fixed_at_start(&top);
        let process = process::process(&mut top)?;
        source.started = (process.clone(), fixed);
        Ok((source, process))
    }

    pub(crate) fn load_first(&mut self) -> Result<Snapshot, Error> {
        let first;
        (first, self.outline) = patiently(|| self.load()).map(|loaded| self.announce(loaded))?;
        self.first_supplies = first.supplies.clone();
        self.cache.disk.keep(!first.supplies.is_empty());
        Ok(first)
    }

    /// The flags, the variables and the file as one file, less what may be secret.
    pub(crate) fn print(&mut self) -> Result<String, Error> {
        patiently(|| self.read()).map(|top| outline::print(&top))
    }

    fn load(&mut self) -> Result<Loaded, Error> {
        let mut top = self.read()?;
        let outline = Outline::of(&top);
        let fixed = fixed_at_start(&top);
        let process = process::process(&mut top)?;
        let listeners = top.tables("listener");
        let (mut snapshot, mut warnings) =
            Loader::new(&mut self.cache, process.admin.clone()).load(top, listeners)?;
        warnings.extend(Args::misspelt_variables());
        if process != self.started.0 {
            warnings.extend(needing_a_restart(&self.started.1, &fixed));
        }
        snapshot.log_level = Some(process.log_level);
        Ok(Loaded { snapshot, warnings, outline: outline.with_files(&self.cache.disk, self.file.as_deref()) })
    }

    /// Logs what is wrong with a load that is about to be served, unless the last one had it too.
    fn announce(&mut self, Loaded { snapshot, warnings, outline }: Loaded) -> (Snapshot, Outline) {
        warnings.difference(&self.warnings).for_each(|warning| tracing::warn!("{warning}"));
        self.newly_bad(&snapshot).for_each(|error| tracing::error!("{error}"));
        self.warnings = warnings;
        self.bad_certificates.clone_from(&snapshot.bad_certificates);
        self.cache.served = Some(snapshot.certificates.clone());
        (snapshot, outline)
    }

    fn newly_bad<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a String> {
        let bad = snapshot.bad_certificates.iter();
        bad.filter(|(file, error)| self.bad_certificates.get(*file) != Some(error)).map(|(_, error)| error)
    }

    /// The file or else the flags of a listener, with the process-wide flags in place of its keys.
    fn read(&mut self) -> Result<Section, Error> {
        self.cache.disk.begin_load();
        let mut top = Section::default();
        if let Some(path) = &self.file {
            let bytes = self.cache.disk.open(path, CONFIG_FILE).and_then(|mut file| file.take_bytes());
            let bytes = bytes.map_err(|cause| Error {
                is_premature: cause == Unreadable::BeingWritten,
                ..Error::new(format_args!("--config: {}: {cause}", path.display()))
            })?;
            top = document::parse(path, &bytes)?;
        } else {
            let (place, values, tables) = (Place::Flag, Vec::new(), vec![self.listener.clone()]);
            top.fields.push(Field { key: &schema::LISTENERS, place, values, tables });
        }
        for field in &self.overrides {
            top.take(field.key.name);
            top.fields.push(field.clone());
        }
        Ok(top)
    }
}

fn patiently<T>(mut load: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = Instant::now() + PATIENCE_AT_START;
    loop {
        match load() {
            Err(error) if error.is_premature && Instant::now() < deadline => std::thread::sleep(STEADY / 4),
            loaded => return loaded,
        }
    }
}

fn fixed_at_start(top: &Section) -> Vec<Field> {
    let is_fixed = |name| schema::knows(&[schema::PROCESS], name) && !process::RELOADED.contains(&name);
    top.fields.iter().filter(|field| is_fixed(field.key.name)).cloned().collect()
}

fn needing_a_restart(then: &[Field], now: &[Field]) -> Vec<String> {
    let value = |fields: &[Field], name| {
        fields.iter().find(|field| field.key.name == name).map(|field| field.values.clone())
    };
    let changed = schema::PROCESS.iter().filter(|key| value(then, key.name) != value(now, key.name));
    changed.map(|key| format!("{} has changed, and needs a restart to take effect", key.name)).collect()
}
