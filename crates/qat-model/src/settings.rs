//! The `QAT_MODEL` environment variable.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

/// A physical function has 16 VFs, and libqat takes no more than 32.
const MAX_VFS_OF_DEVICE: usize = 16;
const MAX_VFS: usize = 32;

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    std::env::var("QAT_MODEL").unwrap_or_default().parse().unwrap_or_else(|error| {
        eprintln!("qat-model: QAT_MODEL: {error}");
        std::process::exit(2)
    })
});

#[derive(Default)]
pub(crate) struct Settings {
    /// One entry per VF.
    pub(crate) vfs: Vec<Services>,
    /// Physical functions. With none, the host is a virtual machine.
    pub(crate) devices: usize,
    pub(crate) nodes: usize,
    pub(crate) domains: bool,
    /// The directory that stands in for `/run/qat`.
    pub(crate) qatmgr: Option<String>,
    pub(crate) gen6: bool,
    /// A Gen4 device without CBC and key derivation: Gen6's set, for a libqat that predates Gen6.
    pub(crate) reduced: bool,
    pub(crate) latency: Duration,
    pub(crate) rate: u64,
    pub(crate) reorder: bool,
    pub(crate) healthy_first: u64,
    pub(crate) faulty_vf: Option<usize>,
    pub(crate) corrupt_rsa_every: u64,
    pub(crate) drop_every: u64,
    pub(crate) late_every: u64,
    pub(crate) late: Duration,
    pub(crate) overflow_every: u64,
    pub(crate) reset_after: u64,
    pub(crate) reset_every: u64,
    pub(crate) silent_reset: bool,
    /// Whether a fatal error is left as it is, as when `auto_reset` is off.
    pub(crate) no_reset: bool,
    pub(crate) down: Duration,
    pub(crate) after_reset: Presence,
    /// How long a VF is like that before somebody mends it.
    pub(crate) mended: Option<Duration>,
    pub(crate) hang_vf: Option<usize>,
    pub(crate) hang_after: u64,
    pub(crate) hang: Option<Duration>,
    pub(crate) absent: Duration,
    pub(crate) broken: Duration,
    pub(crate) pin_limit: Option<u64>,
    pub(crate) cpu: Option<usize>,
    pub(crate) stats: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Compression,
    Symmetric,
    PublicKey,
}

/// What the host shows of a VF.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub(crate) enum Presence {
    #[default]
    Usable,
    Gone,
    Unbound,
    Unreadable,
}

/// What a VF's even and odd ring banks serve.
#[derive(Clone, Copy)]
pub(crate) struct Services([Service; 2]);

impl FromStr for Settings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut settings = Self { late: Duration::from_secs(1), nodes: 1, ..Self::default() };
        let mut count = None;
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, value) = entry.split_once('=').ok_or(format!("`{entry}` is not NAME=VALUE"))?;
            let number =
                || value.parse::<u32>().map(u64::from).map_err(|error| format!("`{entry}`: {error}"));
            match name {
                "vfs" => count = Some(number()? as usize),
                "services" => settings.vfs = value.split('/').map(str::parse).collect::<Result<_, _>>()?,
                "devices" => settings.devices = number()? as usize,
                "nodes" => settings.nodes = number()?.max(1) as usize,
                "domains" => settings.domains = number()? != 0,
                "qatmgr" => settings.qatmgr = Some(value.into()),
                "gen6" => settings.gen6 = number()? != 0,
                "reduced" => settings.reduced = number()? != 0,
                "latency_us" => settings.latency = Duration::from_micros(number()?),
                "rate" => settings.rate = number()?,
                "reorder" => settings.reorder = number()? != 0,
                "healthy_first" => settings.healthy_first = number()?,
                "faulty_vf" => settings.faulty_vf = Some(number()? as usize),
                "corrupt_rsa_every" => settings.corrupt_rsa_every = number()?,
                "drop_every" => settings.drop_every = number()?,
                "late_every" => settings.late_every = number()?,
                "late_ms" => settings.late = Duration::from_millis(number()?),
                "overflow_every" => settings.overflow_every = number()?,
                "reset_after" => settings.reset_after = number()?,
                "reset_every" => settings.reset_every = number()?,
                "no_reset" => settings.no_reset = number()? != 0,
                "silent_reset" => settings.silent_reset = number()? != 0,
                "down_ms" => settings.down = Duration::from_millis(number()?),
                "after_reset" if value == "unbound" => settings.after_reset = Presence::Unbound,
                "after_reset" if value == "unreadable" => settings.after_reset = Presence::Unreadable,
                "after_reset" => return Err(format!("after_reset `{value}` is not unbound or unreadable")),
                "mended_ms" => settings.mended = Some(Duration::from_millis(number()?)),
                "hang_vf" => settings.hang_vf = Some(number()? as usize),
                "hang_after" => settings.hang_after = number()?,
                "hang_ms" => settings.hang = Some(Duration::from_millis(number()?)),
                "absent_ms" => settings.absent = Duration::from_millis(number()?),
                "broken_ms" => settings.broken = Duration::from_millis(number()?),
                "pin_limit_mib" => settings.pin_limit = Some(number()? << 20),
                "cpu" => settings.cpu = Some(number()? as usize),
                "stats" => settings.stats = number()? != 0,
                _ => return Err(format!("unknown setting `{name}`")),
            }
        }
        if settings.vfs.is_empty() {
            settings.vfs.push(Services([Service::PublicKey, Service::Symmetric]));
            if count.is_none() && settings.devices == 0 {
                settings.vfs.push(Services([Service::Compression; 2]));
            }
        }
        let count = count.unwrap_or(settings.vfs.len().max(settings.devices));
        let most = (MAX_VFS_OF_DEVICE * settings.devices.max(1)).min(MAX_VFS);
        if count > most {
            return Err(format!("at most {most} VFs are modelled"));
        }
        settings.vfs = settings.vfs.iter().copied().cycle().take(count).collect();
        Ok(settings)
    }
}

impl Settings {
    pub(crate) fn pci_id(&self) -> u16 {
        if self.gen6 { 0x4949 } else { 0x4941 }
    }
}

impl Services {
    pub(crate) fn of_bank(self, bank: usize) -> Service {
        self.0[bank % 2]
    }

    pub(crate) fn has(self, service: Service) -> bool {
        self.0.contains(&service)
    }
}

impl FromStr for Services {
    type Err = String;

    /// libqat 24.02 does not ask which bank serves what, so these are the layouts that it assumes.
    fn from_str(text: &str) -> Result<Self, String> {
        use Service::{Compression, PublicKey, Symmetric};
        Ok(Self(match text {
            "sym+asym" => [PublicKey, Symmetric],
            "asym" => [PublicKey; 2],
            "sym" => [Symmetric; 2],
            "dc" => [Compression; 2],
            _ => return Err(format!("services `{text}` is not sym+asym, asym, sym or dc")),
        }))
    }
}
