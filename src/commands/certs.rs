//! `tailrace certs`

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use tailrace_nic::tls::{ANY_NODE, name_of};
use tailrace_node::config::Config;
use tailrace_node::credentials::{self, Files};
use tailrace_wire::{ClusterId, NodeInfo};

use crate::output::note;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const AUTHORITY_DAYS: u32 = 20 * 365;

/// It makes only the files that are missing. To renew a node's, delete it first.
#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config. Its `credentials` say where the files go
    #[arg(long, value_name = "FILE", default_value = "cluster.toml")]
    config: PathBuf,
    /// For how long a node's certificate holds
    #[arg(long, value_name = "N", default_value_t = 5 * 365)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=AUTHORITY_DAYS.into()))]
    days: u32,
}

pub fn run(Arguments { config: path, days }: &Arguments) -> Result<()> {
    let config = Config::load(path)?;
    let files = Files::of(&config, path).with_context(|| {
        format!("first put `credentials = \"certs\"` at the top of {}", path.display())
    })?;
    fs::create_dir_all(&files.0).with_context(|| format!("cannot make {}", files.0.display()))?;
    let map = config.map(path)?;
    let lacking = Vec::from_iter(map.members().filter(|node| !files.node(node.id).exists()));
    if lacking.is_empty() {
        note(format_args!(
            "every node has its file in {}. To renew one, delete it first",
            files.0.display()
        ));
        return Ok(());
    }
    let issuer = Issuer::new(authority(map.cluster)?, authority_key(&files, map.cluster)?);
    for node in lacking {
        let key = new_key()?;
        let kafka_host = config.node(node.id)?.kafka_address().map(|(host, _)| host);
        let certificate =
            of_node(node, kafka_host, map.cluster, *days)?.signed_by(&key, &issuer)?;
        let file = files.node(node.id);
        create(&file, &(certificate.pem() + &key.serialize_pem()), 0o600)?;
        (credentials::of_node(&config, path, node.id).inspect_err(|_| _ = fs::remove_file(&file)))
            .context("ca.key and ca.pem are not this cluster's")?;
        note(format_args!("made {}, for {} alone", file.display(), node.host()));
    }
    Ok(())
}

/// A failover waits for handshakes, and those take longer with any larger curve.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Makes the authority if there is none.
fn authority_key(files: &Files, cluster: ClusterId) -> Result<KeyPair> {
    let (certificate, path) = (files.authority(), files.authority_key());
    if !path.exists() {
        ensure!(
            !certificate.exists(),
            "{} is missing. Run this where the cluster's first certificates were made",
            path.display()
        );
        create(&path, &new_key()?.serialize_pem(), 0o600)?;
        note(format_args!(
            "made {}, which can certify nodes. Keep it off the servers",
            path.display()
        ));
    }
    let key = KeyPair::from_pem(&String::from_utf8_lossy(&credentials::read(&path)?));
    let key = key.with_context(|| format!("{} holds no private key", path.display()))?;
    if !certificate.exists() {
        create(&certificate, &authority(cluster)?.self_signed(&key)?.pem(), 0o644)?;
        note(format_args!("made {}, for every node and client", certificate.display()));
    }
    Ok(key)
}

/// It holds from a day ago, for hosts whose clocks are behind.
fn certificate(subject: &str, names: Vec<String>, days: u32) -> Result<CertificateParams> {
    let (mut params, now) = (
        CertificateParams::new(names)?,
        date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?,
    );
    (params.not_before, params.not_after) = (now - DAY, now + days * DAY);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    Ok(params)
}

fn authority(cluster: ClusterId) -> Result<CertificateParams> {
    let mut params = certificate(&format!("Tailrace {cluster}"), Vec::new(), AUTHORITY_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

/// The hosts' names are there for Kafka's clients, Prometheus and the like.
fn of_node(
    node: &NodeInfo,
    kafka_host: Option<&str>,
    cluster: ClusterId,
    days: u32,
) -> Result<CertificateParams> {
    let (name, host) = (name_of(node.id, cluster), node.host().trim_matches(['[', ']']));
    let names = [&name, ANY_NODE, host].into_iter().chain(kafka_host.filter(|&own| own != host));
    let mut params = certificate(&name, names.map(String::from).collect(), days)
        .with_context(|| format!("node {}'s host cannot be named in a certificate", node.id))?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// The file appears whole, and replaces none.
fn create(path: &Path, text: &str, mode: u32) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
