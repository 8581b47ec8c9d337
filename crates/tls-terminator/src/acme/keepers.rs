//! Starts and stops a keeper for each name that is being served.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};

use super::authority::Authority;
use super::keeper::Keeper;
use super::settings::Wish;

/// By name.
#[derive(Default)]
pub(crate) struct Keepers(HashMap<String, Running>);

struct Running {
    wish: Wish,
    nudge: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Keepers {
    /// They run on this thread, where `spawn_local` must work. `supplied` is told of each new certificate.
    pub(crate) fn follow(&mut self, wishes: &[Wish], supplied: &Arc<Notify>) {
        let (mut before, mut authorities) = (std::mem::take(&mut self.0), HashMap::new());
        for wish in wishes {
            let name = &wish.certificate.name;
            let unchanged = before.remove(name).filter(|running| running.wish == *wish);
            let running = unchanged.inspect(|running| running.nudge.notify_one()).unwrap_or_else(|| {
                let new = || Authority::new(&wish.settings).map_err(|error| error.to_string());
                let authority = authorities.entry(Arc::as_ptr(&wish.settings)).or_insert_with(new).clone();
                let (keeper, nudge) =
                    (Keeper::new(wish.clone(), authority, Arc::clone(supplied)), Arc::default());
                Running { wish: wish.clone(), task: spawn_local(keeper.run(Arc::clone(&nudge))), nudge }
            });
            self.0.insert(name.clone(), running);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
