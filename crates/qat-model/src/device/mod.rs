//! The VFs: their registers, mailboxes and rings, and the faults that the settings ask for.

mod bank;
mod mailbox;
pub(crate) mod registers;
mod schedule;
mod thread;

use std::os::fd::{OwnedFd, RawFd};
use std::time::Instant;

use rustix::io::Errno;

use self::bank::Bank;
use self::mailbox::Message;
use self::registers::Registers;
use self::schedule::{Request, Schedule};
pub(crate) use self::thread::{answer_mailboxes, forget_after_fork, lock};
use crate::dma::Iommu;
use crate::layout::BANKS;
use crate::settings::{Presence, SETTINGS};
use crate::{LOADED_AT, Result, firmware, is_every, layout, stats};

pub(crate) struct Device {
    pub(crate) iommu: Iommu,
    /// `None` while a VF is not open.
    pub(crate) vfs: Vec<Option<Vf>>,
    schedule: Schedule,
    /// The registers of the VFs that are not open. They are all made at once, so that none looks like a leak.
    idle: Vec<Option<Registers>>,
    /// The descriptor through which each VF's group was last opened.
    pub(crate) holders: Vec<Option<RawFd>>,
    /// Whether each VF's group is in the container.
    pub(crate) contained: Vec<bool>,
    /// When each VF was last reset.
    reset_at: Vec<Option<Instant>>,
    hung_at: Option<Instant>,
}

pub(crate) struct Vf {
    pub(crate) registers: Registers,
    pub(crate) interrupt: Option<OwnedFd>,
    banks: [Bank; BANKS],
    health: Health,
}

#[derive(PartialEq)]
enum Health {
    Running,
    /// The restart is announced once the driver has read of the error.
    Failed,
    /// Dead until the driver closes it.
    Restarting,
}

impl Device {
    fn new() -> Self {
        let count = SETTINGS.vfs.len();
        Self {
            iommu: Iommu::default(),
            vfs: (0..count).map(|_| None).collect(),
            schedule: Schedule::default(),
            idle: (0..count).map(|_| Registers::new().ok()).collect(),
            holders: vec![None; count],
            contained: vec![false; count],
            reset_at: vec![None; count],
            hung_at: None,
        }
    }

    /// A reset destroys a device's VFs and makes them anew, and nothing binds the new ones unless it was arranged.
    pub(crate) fn presence(&self) -> Vec<Presence> {
        let presence = |reset_at: &Option<Instant>| match reset_at.map(|at| at.elapsed()) {
            _ if LOADED_AT.elapsed() < SETTINGS.absent => Presence::Gone,
            Some(age) if age < SETTINGS.down => Presence::Gone,
            Some(age) if SETTINGS.mended.is_none_or(|mended| age < SETTINGS.down + mended) => {
                SETTINGS.after_reset
            }
            _ => Presence::Usable,
        };
        self.reset_at.iter().map(presence).collect()
    }

    pub(crate) fn open(&mut self, index: usize) -> Result<OwnedFd, Errno> {
        let is_broken = index == self.vfs.len() - 1 && LOADED_AT.elapsed() < SETTINGS.broken;
        if is_broken || self.presence()[index] != Presence::Usable {
            return Err(Errno::NODEV);
        }
        let vf = match &mut self.vfs[index] {
            Some(vf) => vf,
            closed => closed.insert(Vf {
                registers: self.idle[index].take().ok_or(Errno::NOMEM)?,
                interrupt: None,
                banks: std::array::from_fn(|bank| Bank::new(bank, SETTINGS.vfs[index].of_bank(bank))),
                health: Health::Running,
            }),
        };
        thread::wake();
        rustix::io::fcntl_dupfd_cloexec(&vf.registers.file, 0)
    }

    pub(crate) fn release(&mut self, index: usize) {
        if let Some(vf) = self.vfs[index].take() {
            vf.registers.clear();
            self.idle[index] = Some(vf.registers);
        }
        self.schedule.discard(index);
        // A container forgets its mappings with its last group.
        if std::mem::take(&mut self.contained[index]) && !self.contained.contains(&true) {
            self.iommu = Iommu::default();
        }
    }

    fn answer_mailboxes(&self) -> Result<bool> {
        let mut answered = false;
        for (vf, &services) in self.vfs.iter().zip(&SETTINGS.vfs) {
            if let Some(vf) = vf {
                answered |= mailbox::answer(&vf.registers.mailbox, services)?;
            }
        }
        Ok(answered)
    }

    /// Takes in new requests and answers one that is due. Returns whether there was anything to do.
    fn step(&mut self, now: Instant) -> Result<bool> {
        let mut worked = false;
        for index in 0..self.vfs.len() {
            worked |= self.take_requests(index, now)?;
        }
        if let Some(request) = self.schedule.take_due(now) {
            let vf = self.vfs[request.vf].as_mut().expect("releasing a VF discards its requests");
            vf.execute(&request, &self.iommu)?;
            worked = true;
        }
        self.vfs.iter_mut().flatten().for_each(Vf::notify);
        Ok(worked)
    }

    fn take_requests(&mut self, index: usize, now: Instant) -> Result<bool> {
        let Some(vf) = self.vfs[index].as_mut().filter(|vf| vf.health == Health::Running) else {
            return Ok(false);
        };
        let mut took = false;
        for bank in 0..BANKS {
            while let Some(descriptor) =
                vf.on_bank(bank, |bank, region| bank.take_request(region, &self.iommu))?
            {
                took = true;
                let number = stats::REQUESTS.increment();
                stats::record_use(index, bank);
                if number == SETTINGS.reset_after || is_every(number, SETTINGS.reset_every) {
                    self.fail(layout::device_of(index), now);
                    return Ok(true);
                }
                if SETTINGS.hang_vf == Some(index) && number > SETTINGS.hang_after {
                    let hung_for = now - *self.hung_at.get_or_insert(now);
                    if SETTINGS.hang.is_none_or(|hang| hung_for < hang) {
                        continue;
                    }
                }
                let may_fail =
                    number > SETTINGS.healthy_first && SETTINGS.faulty_vf.is_none_or(|vf| vf == index);
                self.schedule.accept(Request { vf: index, bank, descriptor, may_fail }, number, now);
            }
        }
        Ok(took)
    }

    /// A fatal error takes all of a device's VFs.
    fn fail(&mut self, device: usize, now: Instant) {
        for index in (0..self.vfs.len()).filter(|&index| layout::device_of(index) == device) {
            self.vfs[index].iter_mut().for_each(Vf::fail);
            self.schedule.discard(index);
            self.reset_at[index] = Some(now);
        }
    }
}

impl Vf {
    /// Operands are read and results written only now, so a buffer that was freed too early shows.
    fn execute(&mut self, request: &Request, iommu: &Iommu) -> Result<()> {
        self.on_bank(request.bank, |bank, region| {
            let response = firmware::execute(bank.service, &request.descriptor, iommu, request.may_fail)?;
            bank.respond(region, iommu, &response)
        })
    }

    /// The driver can disable a bank and free its memory at any moment; what goes wrong then is no violation.
    fn on_bank<T: Default>(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Bank, &registers::Region) -> Result<T>,
    ) -> Result<T> {
        let (bank, region) = (&mut self.banks[index], &self.registers.banks);
        if !bank.is_enabled(region) {
            return Ok(T::default());
        }
        let result = action(bank, region);
        if bank.is_enabled(region) { result } else { Ok(T::default()) }
    }

    fn fail(&mut self) {
        self.health = Health::Failed;
        if !SETTINGS.silent_reset {
            mailbox::post(&self.registers.mailbox, Message::FatalError, 0);
        }
    }

    fn notify(&mut self) {
        if self.health == Health::Failed && !SETTINGS.no_reset && !mailbox::is_unread(&self.registers.mailbox)
        {
            self.health = Health::Restarting;
            mailbox::post(&self.registers.mailbox, Message::Restarting, 0);
        }
        let Some(eventfd) = &self.interrupt else { return };
        if self.banks.iter().filter(|bank| bank.take_interrupt(&self.registers.banks)).count() > 0 {
            stats::INTERRUPTS.increment();
            // This fails only on a counter so full that the reader is already awake.
            let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
        }
    }
}
