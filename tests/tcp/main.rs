//! The real binary in TCP mode, with real clients and servers.

/// Makes a test for each backend out of each function that takes one.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use crate::site::Backend;

            #[test]
            fn software() {
                super::$test(Backend::Software);
            }

            #[test]
            fn multibuffer() {
                super::$test(Backend::Multibuffer);
            }

            #[test]
            fn qat_model() {
                super::$test(Backend::QatModel);
            }
        })+
    };
}

mod bad_clients;
mod client_certificates;
mod clients;
mod edges;
mod key_exchange;
mod lifecycle;
mod names;
mod observability;
mod ocsp;
mod policy;
mod proxy_protocol;
mod relay;
mod resumption;
mod site;
mod startup;
mod upstreams;
