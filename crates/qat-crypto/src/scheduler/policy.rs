//! Where an operation goes first.

use super::classes::Classes;
use super::job::Route;
use super::payoff::Rests;
use crate::qat::{Feature, Offered};
use crate::work::Work;
use crate::{BackendChoice, Group, Operation, Settings};

/// The settings, resolved against the backends that the host has. The default does everything inline.
#[derive(Default)]
pub(crate) struct Policy {
    pub(super) classes: Classes,
    pub(super) rests: Rests,
    features: Offered,
    /// For each operation, whether the settings allow it on a device.
    offloaded: [bool; Operation::ALL.len()],
    bulk_threshold: usize,
    weighs_cost: bool,
}

impl Policy {
    pub(crate) fn new(settings: &Settings, classes: Classes, features: Offered) -> Self {
        let weighs_cost = settings.backend == BackendChoice::Auto;
        let keeps_ciphers = weighs_cost && settings.keep_ciphers_on_vaes && has_vaes();
        let offloaded = std::array::from_fn(|index| {
            let operation = Operation::ALL[index];
            let is_cipher =
                matches!(operation, Operation::AeadSeal | Operation::AeadOpen | Operation::CbcHmacSeal);
            settings.offload.contains(&operation) && !(is_cipher && keeps_ciphers)
        });
        let rests = Rests::new(classes.0.len());
        Self { classes, rests, features, offloaded, bulk_threshold: settings.bulk_threshold, weighs_cost }
    }

    pub(crate) fn route(&self, work: &Work) -> Route {
        if self.offloads(work.operation(), work.bulk_len())
            && !(self.weighs_cost
                && work.curve().is_some_and(|curve| is_cheaper_on_cpu(work.operation(), curve)))
            && let Some(feature) = Feature::of(work).filter(|&feature| self.features.get().has(feature))
        {
            return Route::Device(feature);
        }
        match self.classes.index_of(work) {
            Some(class) if !self.rests.sits_out(class) => Route::Batch,
            _ => Route::Inline,
        }
    }

    /// Whether an operation may go to the device, going by its kind and the length of its payload alone.
    pub(crate) fn offloads(&self, operation: Operation, bulk_len: Option<usize>) -> bool {
        self.offloaded[operation as usize]
            && self.features.get().serves(operation)
            && bulk_len.is_none_or(|length| length >= self.bulk_threshold)
    }

    pub(crate) fn defers(&self, operation: Operation) -> bool {
        self.offloads(operation, None) || self.classes.serving(operation, None).is_some()
    }

    pub(crate) fn offloads_curve(&self, operation: Operation, curve: Group) -> bool {
        self.offloads(operation, None) && !(self.weighs_cost && is_cheaper_on_cpu(operation, curve))
    }

    pub(crate) fn defers_now(&self, operation: Operation, curve: Group) -> bool {
        self.offloads_curve(operation, curve)
            || self.classes.serving(operation, Some(curve)).is_some_and(|class| !self.rests.is_resting(class))
    }
}

/// Pausing a handshake, submitting, waking up and resuming cost the host some tens of microseconds in all. These
/// operations take about that or less in scalar code; RSA, P-384 and P-256 agreement take more.
fn is_cheaper_on_cpu(operation: Operation, curve: Group) -> bool {
    match operation {
        Operation::EcdhDerive => curve == Group::X25519,
        _ => curve != Group::P384,
    }
}

fn has_vaes() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && is_x86_feature_detected!("vpclmulqdq");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Hash;
    use crate::software::reference::samples;

    fn policy(backend: BackendChoice, features: &[Feature], change: impl FnOnce(&mut Settings)) -> Policy {
        let mut settings = Settings { backend, ..Settings::default() };
        change(&mut settings);
        let flags: Vec<_> = features.iter().map(|&feature| (feature, true)).collect();
        let offered = Offered::default();
        offered.add(crate::qat::Features::from_flags(&flags));
        Policy::new(&settings, Classes::of_this_cpu(), offered)
    }

    #[test]
    fn rsa_prefers_the_device_then_lanes_then_scalar_code() {
        let [rsa, ..] = samples().unwrap();
        let route =
            |features, offload| policy(BackendChoice::Auto, features, |s| s.offload = offload).route(&rsa);
        let on_cpu = Classes::of_this_cpu().kernel().map_or(Route::Inline, |_| Route::Batch);
        assert_eq!(route(&[Feature::Rsa], vec![Operation::RsaSign]), Route::Device(Feature::Rsa));
        assert_eq!(route(&[Feature::Rsa], vec![Operation::RsaDecrypt]), on_cpu);
        assert_eq!(route(&[Feature::Deflate], vec![Operation::RsaSign]), on_cpu);
        assert_eq!(Policy::default().route(&rsa), Route::Inline);
    }

    #[test]
    fn auto_keeps_cheap_curves_on_the_cpu_and_qat_does_not() {
        let route = |backend, group: Group| {
            let keygen = Work::Keygen { group, scalar: vec![1; group.secret_len()].into() };
            policy(backend, &[Feature::X25519, Feature::NistCurves], |_| ()).route(&keygen)
        };
        assert!(matches!(route(BackendChoice::Auto, Group::X25519), Route::Inline | Route::Batch));
        assert_eq!(route(BackendChoice::Auto, Group::P384), Route::Device(Feature::NistCurves));
        assert_eq!(route(BackendChoice::Qat, Group::X25519), Route::Device(Feature::X25519));
    }

    #[test]
    fn payloads_go_to_the_device_from_the_threshold_to_its_limit() {
        let policy = policy(BackendChoice::Qat, &[Feature::Deflate], |_| ());
        let route = |length| policy.route(&Work::Deflate { chunk: vec![0; length], last: true });
        let device = Route::Device(Feature::Deflate);
        assert_eq!([2047, 2048, 65536, 65537].map(route), [Route::Inline, device, device, Route::Inline]);
    }

    #[test]
    fn auto_keeps_ciphers_on_a_cpu_with_vaes_unless_they_are_asked_for() {
        let [_, seal, _] = samples().unwrap();
        let offloads = |backend, keep| {
            let change = |it: &mut Settings| (it.bulk_threshold, it.keep_ciphers_on_vaes) = (0, keep);
            policy(backend, &[Feature::AesGcm], change).route(&seal) != Route::Inline
        };
        assert_eq!(offloads(BackendChoice::Auto, true), !has_vaes());
        assert!(offloads(BackendChoice::Auto, false) && offloads(BackendChoice::Qat, true));
    }

    #[test]
    fn key_derivation_is_offloaded_only_when_listed() {
        let work = Work::HkdfExtract { hash: Hash::Sha256, salt: vec![].into(), key: vec![1; 32].into() };
        assert_eq!(policy(BackendChoice::Qat, &[Feature::Hkdf], |_| ()).route(&work), Route::Inline);
        let listed = policy(BackendChoice::Auto, &[Feature::Hkdf], |s| s.offload.push(Operation::Hkdf));
        assert_eq!(listed.route(&work), Route::Device(Feature::Hkdf));
    }
}
