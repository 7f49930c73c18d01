//! The agent by itself, which builds without the rest of the workspace.

fn main() -> std::process::ExitCode {
    kw_agent::main()
}
