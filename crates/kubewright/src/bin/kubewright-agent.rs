//! The agent again, since `cargo install` installs the programs of only one package.

fn main() -> std::process::ExitCode {
    kw_agent::main()
}
