//! The targets that `scripts/fuzz.sh` runs. Each has a `check`, which panics if a property fails, and `seeds`.

pub use crate::acme::fuzz as acme_storage;
pub use crate::kubernetes::{fuzz_gateway as gateway_routes, fuzz_ingress as annotations};
pub use crate::proxy::http::fuzz_http1 as http1_response;
pub use crate::proxy::postgres::fuzz as starttls;
pub use crate::proxy_protocol::fuzz as proxy_protocol;
pub use crate::route::{fuzz as routes, fuzz_filters as filters};
pub use crate::tls::files::{fuzz as certificate_files, fuzz_tickets as ticket_files};
pub use crate::tls::{fuzz_hello as client_hello, fuzz_records as records};

#[cfg(test)]
mod tests {
    macro_rules! seeds_pass {
        ($($target:ident),+) => {$(
            #[test]
            fn $target() {
                let mut rng = fastrand::Rng::with_seed(1);
                for mut seed in super::$target::seeds() {
                    for _ in 0..4 {
                        super::$target::check(&seed);
                        let place = rng.usize(..seed.len());
                        seed[place] = rng.u8(..);
                    }
                }
            }
        )+};
    }

    seeds_pass!(
        certificate_files,
        client_hello,
        filters,
        gateway_routes,
        http1_response,
        proxy_protocol,
        records,
        routes,
        ticket_files
    );
}
