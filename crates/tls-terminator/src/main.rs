//! The tls-terminator binary.

#[global_allocator]
static HEAP: tls_terminator::Heap = tls_terminator::Heap;

fn main() -> std::process::ExitCode {
    // So that scripts/constant-time.sh can check the very machine code that is shipped.
    #[cfg(feature = "constant-time-check")]
    if std::env::args_os()
        .next()
        .is_some_and(|name| std::path::Path::new(&name).ends_with("constant-time-check"))
    {
        return std::process::Termination::report(qat_crypto::constant_time_check());
    }
    tls_terminator::main()
}
