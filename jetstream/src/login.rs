//! A node's credentials for NATS servers.

use std::path::Path;

use async_nats::ConnectOptions;
use tailrace_wire::external_store::Login;

use crate::Error;

/// Only a login that lists every one of `servers` is used, so that no secret goes to another.
pub(crate) fn options(logins: &[Login], servers: &[String]) -> Result<ConnectOptions, Error> {
    let mut options = ConnectOptions::new();
    let is_own = |login: &&Login| servers.iter().all(|server| login.servers.contains(server));
    let Some(login) = logins.iter().find(is_own) else { return Ok(options) };
    if let Some(path) = &login.credentials_file {
        options = options.credentials(&read(path)?)?;
    }
    if let Some((user, path)) = login.user.as_ref().zip(login.password_file.as_ref()) {
        options = options.user_and_password(user.clone(), read(path)?);
    }
    if let Some(path) = &login.token_file {
        options = options.token(read(path)?);
    }
    if let Some(ca) = &login.ca {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some((cert, key)) = login.cert.clone().zip(login.key.clone()) {
        options = options.add_client_certificate(cert, key).require_tls(true);
    }
    Ok(options)
}

/// Without what an editor adds at either end.
fn read(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::Unfit(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
