//! One load: from sections to a snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use super::files::Disk;
use super::memo::Memo;
use super::section::Section;
use super::{Error, process, schema};
use crate::acme;
use crate::address::Address;
use crate::route::{Backend, BackendTls, Users};
use crate::snapshot::Snapshot;
use crate::spiffe::Workload;
use crate::tls::{ClientAuth, Dated, Identity, Policy};
use crate::upstream::Upstream;

/// What one load leaves for the next, which then parses only the files that have changed.
#[derive(Default)]
pub(super) struct Cache {
    pub(super) disk: Disk,
    pub(super) certificates: Memo<Loaded>,
    pub(super) client_policies: Memo<Arc<ClientAuth>>,
    pub(super) backend_tls: Memo<(Arc<BackendTls>, Vec<Dated>)>,
    /// With the faults of their lines.
    pub(super) users: Memo<(Arc<Users>, Vec<String>)>,
    pub(super) acme: acme::Registry,
    pub(super) workloads: Vec<Weak<Workload>>,
    /// The last load passed over a file that was being written.
    pub(super) met_a_writer: bool,
    /// The certificates of the last good load; `None` before the first.
    pub(super) served: Option<Vec<Arc<Identity>>>,
    /// What supplies identities without a file calls `notify_one` when it has a new one, and a load follows.
    pub(super) supplied: Arc<Notify>,
}

/// What came of one certificate's files.
#[derive(Clone)]
pub(super) enum Loaded {
    /// With why its OCSP response is not stapled, if it is not.
    Served(Arc<Identity>, Option<Error>),
    /// An error where the file was named, and passed over in a directory.
    NotForServing(Error),
}

pub(super) struct Loader<'a> {
    pub(super) cache: &'a mut Cache,
    /// The `[upstream.NAME]` tables.
    pub(super) named_upstreams: HashMap<String, Backend>,
    /// The hosts of URLs that filters ask, by scheme and authority.
    pub(super) remotes: HashMap<String, Backend>,
    /// Those that something refers to, by name.
    pub(super) upstreams: BTreeMap<String, Arc<Upstream>>,
    pub(super) warnings: BTreeSet<String>,
    pub(super) sound_policies: HashSet<Policy>,
    pub(super) listener_names: HashSet<String>,
    /// The settings of the SPIFFE agent, until something needs it.
    pub(super) spiffe: Section,
    /// A backend of the present listener shows our SPIFFE identity.
    pub(super) lends_identity: bool,
    /// Who listens where.
    pub(super) addresses: Vec<(Address, String)>,
    pub(super) snapshot: Snapshot,
}

impl<'a> Loader<'a> {
    pub(super) fn new(cache: &'a mut Cache, admin: Option<Address>) -> Self {
        Self {
            cache,
            named_upstreams: HashMap::new(),
            remotes: HashMap::new(),
            upstreams: BTreeMap::new(),
            warnings: BTreeSet::new(),
            sound_policies: HashSet::new(),
            listener_names: HashSet::new(),
            spiffe: Section::default(),
            lends_identity: false,
            addresses: admin.into_iter().map(|address| (address, "admin".to_owned())).collect(),
            snapshot: Snapshot::default(),
        }
    }

    /// Returns the snapshot, and what to warn about.
    pub(super) fn load(
        mut self,
        mut top: Section,
        listeners: Vec<Section>,
    ) -> Result<(Snapshot, BTreeSet<String>), Error> {
        if listeners.is_empty() {
            return Err(top.error("the file has no [[listener]] table"));
        }
        self.snapshot.limits = process::limits(&mut top)?;
        self.snapshot.ticket_keys = process::ticket_keys(&mut top, &mut self.cache.disk)?;
        self.spiffe.fields = schema::AGENT.iter().filter_map(|key| top.take(key.name)).collect();
        for table in top.tables("upstream") {
            self.name_upstream(table)?;
        }
        top.finish()?;
        let mut loaded = Vec::new();
        for (section, number) in listeners.into_iter().zip(1..) {
            loaded.push(self.listener(section, number)?);
        }
        std::mem::take(&mut self.spiffe).finish()?;
        self.assign_challenges(&mut loaded);
        self.snapshot.listeners = loaded.into_iter().map(Arc::new).collect();
        self.snapshot.upstreams = self.upstreams.into_values().collect();
        let mut distinct = HashSet::with_capacity(self.snapshot.certificates.len());
        self.snapshot.certificates.retain(|identity| distinct.insert(Arc::as_ptr(identity)));
        self.cache.forget_unused();
        Ok((self.snapshot, self.warnings))
    }
}

impl Cache {
    fn forget_unused(&mut self) {
        self.disk.forget_unused();
        self.certificates.forget_unused();
        self.client_policies.forget_unused();
        self.backend_tls.forget_unused();
        self.users.forget_unused();
        self.acme.forget_unused();
    }
}
