//! `tailrace token`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use tailrace_client::admin::{Admin, Rights};

use crate::connection::Connection;
use crate::output::{self, note, stdout};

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
    fn admin(&self) -> Result<Admin> {
        self.connection.admin_with(self.node_key.as_deref())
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
            let (secret, mut out) = (access.admin()?.create_token(name, *rights)?, stdout());
            Ok(writeln!(out, "{secret}").and_then(|()| out.flush())?)
        }
        Command::List { json, access } => {
            let all = access.admin()?.tokens()?;
            let tokens = Vec::from_iter(all.iter().map(|token| {
                let created = humantime::format_rfc3339_seconds(token.created).to_string();
                Listed { name: &token.name, rights: token.rights, created }
            }));
            Ok(output::list(&tokens, *json, ["TOKEN", "RIGHTS", "CREATED"], |listed| {
                [listed.name.into(), listed.rights.to_string(), listed.created.clone()]
            })?)
        }
        Command::Revoke { name, access } => {
            access.admin()?.revoke_token(name)?;
            note(format_args!("the token {name:?} is revoked"));
            Ok(())
        }
    }
}
