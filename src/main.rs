//! The `kubewake` program.

fn main() -> std::process::ExitCode {
    kubewake::cli::main()
}
