#![no_main]

tls_terminator_fuzz::target!(tls_terminator::fuzz::annotations);
