//! Tells the provider whether the linked OpenSSL lets it allocate the stacks of ASYNC jobs, and give random bytes.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(own_fibre_stacks, random_provider)");
    let version = std::env::var("DEP_OPENSSL_VERSION_NUMBER").expect("qat-crypto needs OpenSSL 3.0 or later");
    let version = u64::from_str_radix(&version, 16).expect("openssl-sys reports a hexadecimal version");
    // ASYNC_set_mem_functions came with 3.2.
    if version >= 0x3020_0000 {
        println!("cargo::rustc-cfg=own_fibre_stacks");
    }
    // RAND_set1_random_provider came with 3.5.
    if version >= 0x3050_0000 {
        println!("cargo::rustc-cfg=random_provider");
    }
}
