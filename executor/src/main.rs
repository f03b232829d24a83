//! The executor's entry point.

fn main() -> std::process::ExitCode {
    pg_executor::main()
}
