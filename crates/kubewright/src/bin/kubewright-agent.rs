use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let role = kw_agent::Role::from_arguments();
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).init();
    match role.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
