//! Elliptic-curve operations: a class for each curve and each thing done on it.

use std::time::Duration;

use super::{Class, vetted};
use crate::multibuffer::CurveKernel;
use crate::pending::Outcome;
use crate::software::curves;
use crate::work::Work;
use crate::{Error, Group, Operation, Secret};

/// Two trips through the run queue.
const WAIT: Duration = Duration::from_micros(1);
/// Those, with starting a job and switching to and from its stack.
const PAUSE: Duration = Duration::from_micros(3);

struct Curve {
    kernel: CurveKernel,
    task: Task,
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Exchange,
    Sign,
    Keygen,
    Derive,
}

pub(super) fn find() -> Vec<Box<dyn Class>> {
    let mut classes: Vec<Box<dyn Class>> = Vec::new();
    for (group, name) in [(Group::X25519, "X25519"), (Group::P256, "P-256"), (Group::P384, "P-384")] {
        let passes = |kernel: &CurveKernel| vetted(kernel.name(), name, kernel.passes_known_answers());
        let Some(kernel) = CurveKernel::available(group).into_iter().find(passes) else { continue };
        let signing = (group != Group::X25519).then_some(Task::Sign);
        let tasks = [Task::Exchange, Task::Keygen, Task::Derive].into_iter().chain(signing);
        classes.extend(tasks.map(|task| Box::new(Curve { kernel, task }) as _));
    }
    classes
}

impl Class for Curve {
    fn kernel(&self) -> &'static str {
        self.kernel.name()
    }

    fn serves(&self, operation: Operation, group: Option<Group>) -> bool {
        let task = match operation {
            Operation::EcdsaSign => Task::Sign,
            Operation::EcdhKeygen => Task::Keygen,
            Operation::EcdhDerive => Task::Derive,
            _ => return false,
        };
        task == self.task && group.is_none_or(|group| group == self.kernel.group())
    }

    fn takes(&self, work: &Work) -> bool {
        let kind = match work {
            Work::Exchange { group, .. } => (Task::Exchange, *group),
            Work::Ecdsa { key, .. } => (Task::Sign, key.group()),
            Work::Keygen { group, .. } => (Task::Keygen, *group),
            Work::Derive { ours, .. } => (Task::Derive, ours.group()),
            _ => return false,
        };
        kind == (self.task, self.kernel.group())
    }

    fn capacity(&self) -> usize {
        self.kernel.capacity()
    }

    fn step(&self) -> usize {
        self.kernel.lanes()
    }

    fn wait(&self) -> Option<Duration> {
        Some(if self.task == Task::Exchange { WAIT } else { PAUSE })
    }

    fn run(&self, works: &mut [&mut Work]) -> Vec<Option<Outcome>> {
        let works = works.iter().map(|work| &**work);
        match self.task {
            Task::Exchange => {
                let results = self.kernel.exchange(&Vec::from_iter(works.filter_map(scalar_and_peer)));
                judged(results, |(pair, shared)| curves::exchanged(pair, &shared))
            }
            Task::Derive => {
                judged(self.kernel.derive(&Vec::from_iter(works.filter_map(scalar_and_peer))), |it| it)
            }
            Task::Keygen => {
                let scalars = works.filter_map(|work| match work {
                    Work::Keygen { scalar, .. } => Some(&scalar[..]),
                    _ => None,
                });
                judged(self.kernel.key_pairs(&Vec::from_iter(scalars)), |it| it)
            }
            Task::Sign => {
                let jobs = works.filter_map(|work| match work {
                    Work::Ecdsa { key, digest } => Some((key, &digest[..])),
                    _ => None,
                });
                judged(self.kernel.sign(&Vec::from_iter(jobs)), Secret::new)
            }
        }
    }
}

fn scalar_and_peer(work: &Work) -> Option<(&[u8], &[u8])> {
    match work {
        Work::Exchange { scalar, peer, .. } => Some((scalar, peer)),
        Work::Derive { ours, peer } => Some((ours.scalar(), peer)),
        _ => None,
    }
}

/// A peer's bad key is an answer. Any other failure is the kernel's, and scalar code gets the work.
fn judged<T>(results: Vec<Result<T, Error>>, encode: impl Fn(T) -> Secret) -> Vec<Option<Outcome>> {
    let judge = |result: Result<T, Error>| match result {
        Ok(_) | Err(Error::InvalidPeerKey) => Some(result.map(&encode)),
        Err(_) => None,
    };
    results.into_iter().map(judge).collect()
}
