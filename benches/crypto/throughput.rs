//! Operations a second on one core, with enough of them at once to fill a batch.

use std::time::Instant;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use openssl::md::Md;
use openssl::pkey_ctx::PkeyCtx;
use openssl::rsa::Padding;
use openssl::sign::RsaPssSaltlen;
use qat_crypto::{Backend, Operation};

use crate::Subject;
use crate::workload::{DIGEST, RSA_KEYS, Workload};

/// A multiple of every kernel's batch.
pub(crate) const AT_ONCE: u64 = 16;
/// A device needs more in flight to hide its latency.
const AT_ONCE_ON_DEVICE: u64 = 32;

pub(crate) fn run(criterion: &mut Criterion, subject: &Subject, workloads: &[Workload]) {
    let at_once = if subject.backend == Backend::Qat { AT_ONCE_ON_DEVICE } else { AT_ONCE };
    for workload in workloads.iter().filter(|workload| subject.serves(workload)) {
        let mut group = criterion.benchmark_group(&workload.name);
        group.sampling_mode(SamplingMode::Flat);
        let (id, amount) = match workload.bytes {
            Some(bytes) => (BenchmarkId::new(subject.label, bytes), Throughput::Bytes(bytes as u64)),
            None => (BenchmarkId::from_parameter(subject.label), Throughput::Elements(1)),
        };
        group.throughput(amount).bench_function(id, |bencher| {
            bencher.iter_custom(|operations| {
                let (rounds, start) = (operations.div_ceil(at_once), Instant::now());
                subject.run(workload, rounds, at_once);
                start.elapsed().mul_f64(operations as f64 / (rounds * at_once) as f64)
            });
        });
    }
}

/// OpenSSL's own signing, as `openssl speed` does it: the yardstick for the `multibuffer` rows.
pub(crate) fn openssl_rsa(criterion: &mut Criterion) {
    for key in RSA_KEYS.iter() {
        let mut context = PkeyCtx::new(key).unwrap();
        context.sign_init().unwrap();
        context.set_rsa_padding(Padding::PKCS1_PSS).unwrap();
        context.set_signature_md(Md::sha256()).unwrap();
        context.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH).unwrap();
        let mut signature = vec![0; key.size()];
        criterion
            .benchmark_group(format!("{}-{}", Operation::RsaSign, key.bits()))
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(1))
            .bench_function("openssl", |bencher| {
                bencher.iter(|| context.sign(&DIGEST, Some(&mut signature)).unwrap())
            });
    }
}
