//! The command line. Doc comments on the commands and their arguments are the `--help` text.

mod client;
mod copy;
mod definitions;
mod follow;
mod output;
mod run;
mod serve;
mod storage;
mod token;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use futures::future::BoxFuture;

use crate::error::Result;

/// Deep GraphQL queries resolve recursively.
const THREAD_STACK_BYTES: usize = 16 << 20;

/// A data-integration server with a GraphQL API.
#[derive(Parser)]
#[command(name = "ferryline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the server
    Serve(Box<serve::ServeCommand>),
    /// Copy tables between databases and files, without a server
    ///
    /// All tables are read from one snapshot and written in one transaction. A repeated copy writes only the rows
    /// that differ. Passwords may come from PGPASSWORD and MYSQL_PWD. The exit statuses are those of `run`.
    Copy(copy::CopyCommand),
    /// Run a transfer, a transfer group or an extract on a server, and wait until it ends
    ///
    /// The exit status is 0 if the run succeeded, 3 if it succeeded but rejected rows, and 1 if it could not be
    /// started, failed or was stopped. Ctrl-C stops the run.
    Run(run::RunCommand),
    /// Print all definitions on a server as one JSON document, without secrets
    Export(definitions::ExportCommand),
    /// Create or replace the definitions in YAML or JSON files on a server, in one transaction
    ///
    /// In data stores and webhooks, ${NAME} is replaced with the environment variable NAME.
    Apply(definitions::ApplyCommand),
    /// List the changes to definitions on a server, newest first, with their authors
    Revisions(definitions::RevisionsCommand),
    /// Save the definition in a revision as a new version
    Restore(definitions::RestoreCommand),
    /// Create, list and revoke API tokens, directly in the catalog. The server may be running
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Print the GraphQL schema
    Schema,
    /// Run JavaScript for the parent server process
    #[command(hide = true)]
    ScriptWorker,
}

pub fn main() -> ExitCode {
    execute_command(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn execute_command(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(command) => return block_on(Box::pin(command.execute())),
        Command::Copy(command) => return block_on(Box::pin(command.execute())),
        Command::Serve(command) => block_on(Box::pin(command.execute()))?,
        Command::Export(command) => block_on(Box::pin(command.execute()))?,
        Command::Apply(command) => block_on(Box::pin(command.execute()))?,
        Command::Revisions(command) => block_on(Box::pin(command.execute()))?,
        Command::Restore(command) => block_on(Box::pin(command.execute()))?,
        Command::Token(command) => block_on(Box::pin(command.execute()))?,
        Command::Schema => output::write_stdout(&crate::graphql::export_sdl())?,
        Command::ScriptWorker => crate::script::serve_worker()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `command` on a worker thread of a new runtime, and does not wait for the tasks that it leaves.
fn block_on<T: Send + 'static>(command: BoxFuture<'static, Result<T>>) -> Result<T> {
    // Dependencies enable two crypto providers, so rustls has no default.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(THREAD_STACK_BYTES).build()?;
    let result = runtime.block_on(runtime.spawn(command));
    runtime.shutdown_background();
    result?
}
