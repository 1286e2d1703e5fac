//! `tailrace token`

use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use tailrace_nic::tls;
use tailrace_wire::access::{Rights, Token};
use tailrace_wire::handshake::Secret;
use tailrace_wire::{Petition, Timestamp};

use crate::connection::Connection;
use crate::output::{self, note, stdout};
use crate::petitioner::Petitioner;
use crate::survey::Survey;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it. It cannot be shown again
    Create {
        /// What `list` and `revoke` call it
        name: String,
        /// `write` adds appends, rows and cursors to `read`, and `admin` all else
        #[arg(long, value_parser = rights())]
        rights: Rights,
        #[command(flatten)]
        access: Access,
    },
    /// Print each token's name, rights and age
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        access: Access,
    },
    /// Make a token void, and close the connections that use it
    Revoke {
        name: String,
        #[command(flatten)]
        access: Access,
    },
}

#[derive(clap::Args)]
pub struct Access {
    /// A node's file from `tailrace certs`, in place of an admin's token. The first token needs this
    #[arg(long, value_name = "FILE")]
    node_key: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

fn rights() -> impl TypedValueParser<Value = Rights> {
    PossibleValuesParser::new(["read", "write", "admin"]).map(|name| match &*name {
        "read" => Rights::Read,
        "write" => Rights::Write,
        _ => Rights::Admin,
    })
}

impl Access {
    fn petitioner(&self) -> Result<Petitioner<'_>> {
        self.node_key.iter().try_for_each(|key| self.connection.use_key(key))?;
        let petitioner = Petitioner::new(&self.connection)?;
        ensure!(
            self.connection.credentials()?.has_tls(),
            "this cluster asks for no tokens, since its config has no `credentials`"
        );
        Ok(petitioner)
    }
}

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    rights: Rights,
    created: String,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create { name, rights, access } => {
            let mut secret = Secret::default();
            getrandom::fill(&mut secret.0)?;
            let created = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64);
            let token = Token {
                name: name.clone(),
                rights: *rights,
                digest: tls::digest(&secret),
                created,
            };
            access.petitioner()?.obtain(&Petition::AddToken(token))?;
            let mut out = stdout();
            Ok(writeln!(out, "{}", secret.reveal()).and_then(|()| out.flush())?)
        }
        Command::List { json, access } => {
            let petitioner = access.petitioner()?;
            let tokens = Vec::from_iter(petitioner.state().tokens.iter().map(|token| {
                let created = SystemTime::UNIX_EPOCH + Duration::from_nanos(token.created.0);
                let created = humantime::format_rfc3339_seconds(created).to_string();
                Listed { name: &token.name, rights: token.rights, created }
            }));
            Ok(output::list(&tokens, *json, ["TOKEN", "RIGHTS", "CREATED"], |its| {
                [its.name.into(), its.rights.to_string(), its.created.clone()]
            })?)
        }
        Command::Revoke { name, access } => {
            let mut petitioner = access.petitioner()?;
            ensure!(
                petitioner.state().tokens.iter().any(|token| token.name == *name),
                "there is no token of that name. `tailrace token list` shows the names"
            );
            petitioner.obtain(&Petition::RevokeToken(name.clone()))?;
            await_leases(&petitioner.survey);
            note(format_args!("the token {name:?} is revoked"));
            Ok(())
        }
    }
}

/// A node that has not heard of a revocation serves the token until its lease ends. A majority that has
/// heard of it renews no such lease.
fn await_leases(Survey { map, standing, answers }: &Survey) {
    let told = answers.iter().filter(|its| its.map.state.tokens == map.state.tokens);
    if told.count() < map.state.members.len() {
        thread::sleep(Duration::from_millis(standing.token_lease_ms + standing.token_lease_ms / 4));
    }
}
