//! Signs, and agrees on a key, from a plain tokio program, then shows which backend did the work.
//!
//! `cargo run --release -p qat-crypto --example sign [auto|qat|multibuffer|software]`

use std::error::Error;
use std::time::Instant;

use openssl::ec::{self, EcGroup};
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::rsa::Rsa;
use openssl::sha::sha256;
use qat_crypto::{Backend, EcKey, Engine, Group, Hash, Operation, RsaKey, RsaPadding, Settings};
use tokio::task::JoinSet;

const CLIENTS: usize = 64;
const SIGNATURES_EACH: usize = 16;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut settings = Settings::default();
    if let Some(backend) = std::env::args().nth(1) {
        settings.backend = backend.parse()?;
    }
    let start = Instant::now();
    let engine = Engine::start(settings)?;
    println!("started in {:.0?}", start.elapsed());
    for &backend in Backend::ALL {
        match engine.status(backend) {
            Ok(using) => println!("{backend}: {using}"),
            Err(reason) => println!("{backend}: left out: {reason}"),
        }
    }
    let crypto = engine.dispatcher();

    let curve = EcGroup::from_curve_name(Nid::SECP384R1)?;
    let ec_key = EcKey::new(&*PKey::from_ec_key(ec::EcKey::generate(&curve)?)?)?;
    let signature = crypto.ecdsa_sign(&ec_key, &sha256(b"hello")).await?;
    println!("an ECDSA P-384 signature of {} bytes", signature.len());

    let alice = crypto.generate_ephemeral(Group::X25519).await?;
    let bob = crypto.generate_ephemeral(Group::X25519).await?;
    let agreed =
        crypto.agree(&alice, bob.public_key()).await? == crypto.agree(&bob, alice.public_key()).await?;
    println!("both ends of X25519 have the same secret: {agreed}");

    // Each task waits for its own signature. Those that wait at the same time fill a batch or a device.
    let rsa_key = RsaKey::new(&*PKey::from_rsa(Rsa::generate(2048)?)?)?;
    let start = Instant::now();
    let mut clients = JoinSet::new();
    for _ in 0..CLIENTS {
        let (crypto, key) = (crypto.clone(), rsa_key.clone());
        clients.spawn(async move {
            for _ in 0..SIGNATURES_EACH {
                crypto.rsa_sign(&key, RsaPadding::Pss, Hash::Sha256, &sha256(b"hello")).await?;
            }
            Ok::<(), qat_crypto::Error>(())
        });
    }
    clients.join_all().await.into_iter().collect::<Result<(), _>>()?;
    let rate = (CLIENTS * SIGNATURES_EACH) as f64 / start.elapsed().as_secs_f64();
    println!("RSA-2048 from {CLIENTS} tasks: {rate:.0} signatures/s");

    let stats = engine.stats();
    for &backend in Backend::ALL {
        println!("  {backend}: {}", stats.operations(backend, Operation::RsaSign));
    }
    Ok(())
}
