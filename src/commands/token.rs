//! `tailrace token`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::HumanBytes;
use serde::Serialize;
use tailrace_client::admin::{Admin, Rights, TokenLimits};
use tailrace_wire::scope::Scope;

use crate::connection::Connection;
use crate::output::{self, note, stdout};
use crate::readings;
use crate::values::size;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it. It cannot be shown again
    Create {
        /// What `list` and `revoke` call it
        name: String,
        /// `write` adds appends, rows and cursors to `read`, and `admin` all else
        #[arg(long, value_parser = rights())]
        rights: Rights,
        /// Allow only the streams, tables and flows whose names start so. It may be given again
        #[arg(long, value_name = "P", value_parser = prefix)]
        prefix: Vec<String>,
        /// Slow its clients to this many bytes a second at each node, such as 10MiB
        #[arg(long, value_name = "SIZE", value_parser = |text: &str| size(text.strip_suffix("/s").unwrap_or(text)))]
        rate: Option<u64>,
        /// Refuse its writes once all that it sees takes so much of the log, such as 50GiB
        #[arg(long, value_name = "SIZE", value_parser = size)]
        storage: Option<u64>,
        #[command(flatten)]
        access: Access,
    },
    /// Print each token's name, rights, age, prefixes and quotas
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

/// Elsewhere a prefix is written with a star, so it may be here.
fn prefix(text: &str) -> Result<String, String> {
    let prefix = text.strip_suffix('*').unwrap_or(text).to_owned();
    Scope([prefix.clone()].into()).check().map(|()| prefix)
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
    prefixes: &'a [String],
    rate_bytes_per_second: Option<u64>,
    storage_bytes: Option<u64>,
    used_bytes: Option<u64>,
    full: bool,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create { name, rights, prefix, rate, storage, access } => {
            let mut limits = TokenLimits::default();
            (limits.prefixes, limits.rate_bytes_per_s, limits.storage_bytes) =
                (prefix.clone(), *rate, *storage);
            let (secret, mut out) =
                (access.admin()?.create_limited_token(name, *rights, &limits)?, stdout());
            Ok(writeln!(out, "{secret}").and_then(|()| out.flush())?)
        }
        Command::List { json, access } => {
            let mut admin = access.admin()?;
            let (all, readings) = (admin.tokens()?, readings::read(&admin));
            let tokens = Vec::from_iter(all.iter().map(|token| {
                let created = humantime::format_rfc3339_seconds(token.created).to_string();
                Listed {
                    name: &token.name,
                    rights: token.rights,
                    created,
                    prefixes: &token.limits.prefixes,
                    rate_bytes_per_second: token.limits.rate_bytes_per_s,
                    storage_bytes: token.limits.storage_bytes,
                    used_bytes: readings
                        .values()
                        .find_map(|reading| reading.metrics.stored_bytes.get(&token.name).copied()),
                    full: token.is_full,
                }
            }));
            Ok(output::list(
                &tokens,
                *json,
                ["TOKEN", "RIGHTS", "CREATED", "PREFIXES", "RATE", "STORAGE", "USED"],
                |listed| {
                    let quota = |bytes: Option<u64>, end| {
                        bytes.map_or("-".into(), |bytes| format!("{}{end}", HumanBytes(bytes)))
                    };
                    [
                        listed.name.into(),
                        listed.rights.to_string(),
                        listed.created.clone(),
                        if listed.prefixes.is_empty() {
                            "-".into()
                        } else {
                            listed.prefixes.join(" ")
                        },
                        quota(listed.rate_bytes_per_second, "/s"),
                        quota(listed.storage_bytes, ""),
                        quota(listed.used_bytes, if listed.full { ", full" } else { "" }),
                    ]
                },
            )?)
        }
        Command::Revoke { name, access } => {
            access.admin()?.revoke_token(name)?;
            note(format_args!("the token {name:?} is revoked"));
            Ok(())
        }
    }
}
