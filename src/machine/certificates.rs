//! The system's root certificates, with the user's own added.

use std::path::{Path, PathBuf};

use base64::Engine;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Machine;
use super::resolve::{read_real, resolve_existing};
use crate::error::{Context, Error, Result};
use crate::names::UserPath;
use crate::text::shown;

/// Where Debian and Arch, old and new Fedora, openSUSE and Alpine keep their roots. A box gets its bundle at
/// the same path, which `rustls-native-certs` does not tell, and which must not move with `SSL_CERT_FILE`.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// How people tell their tools of a company's CA. Each names a file, or a list of directories.
const VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];
const MAX_FILES: usize = 500;
const FILE_LIMIT: u64 = 2 << 20;
const BASE64: base64::engine::GeneralPurpose = base64::engine::general_purpose::STANDARD;

#[derive(Clone)]
pub struct Certificates {
    pub bundle: Vec<u8>,
    /// The real path of the system's bundle, which `bundle` stands in for.
    pub system_file: Option<PathBuf>,
    /// The real paths of the user's.
    pub files: Vec<PathBuf>,
    /// All that `bundle` has beyond the system's roots, in DER.
    pub added: Vec<Vec<u8>>,
}

impl Machine {
    /// `None` if the system's roots are all that there is to trust. A fault in `ca_files` is an
    /// error. One in a variable or in `of_tools`, which were not set for appbox, is added to `notices`.
    pub fn certificates(
        &self,
        ca_files: &[UserPath],
        of_tools: &[PathBuf],
        notices: &mut Vec<String>,
    ) -> Result<Option<Certificates>> {
        let named = files_named(of_tools);
        if ca_files.is_empty() && named.is_empty() {
            return Ok(None);
        }
        let locate = |file| Ok(self.resolve_trusted(&self.expansions().expand(file)?)?.real);
        let read = || Certificates::read(ca_files.iter().map(locate).collect::<Result<_>>()?);
        let mut trusted = read().map_err(|error| error.within("`ca_files` in config.toml"))?;
        for (source, path) in named {
            if let Err(error) = self.add_certificates(&mut trusted, &path) {
                notices.push(format!("not following {source}: {}", error.message));
            }
        }
        Ok(Some(trusted).filter(|trusted| !trusted.files.is_empty()))
    }

    /// As [`Self::certificates`], also if they are only the system's.
    pub fn all_roots(&self, ca_files: &[UserPath]) -> Result<Certificates> {
        let with_the_users = self.certificates(ca_files, &[], &mut Vec::new())?;
        with_the_users.map_or_else(|| Certificates::read(Vec::new()), Ok)
    }

    fn add_certificates(&self, trusted: &mut Certificates, path: &Path) -> Result<()> {
        let real = self.resolve_trusted(path)?.real;
        // The daemon trusts these too, when it sends a real key.
        if self.tainted.writable_root(&real).is_some() {
            return Err(Error::new(format!(
                "a box has been able to write {}. To trust it anyway, add it to `ca_files`",
                shown(&real)
            )));
        }
        if trusted.files.len() == MAX_FILES {
            return Err(Error::new(format!("it names more than {MAX_FILES} files")));
        }
        trusted.add_file(real)
    }
}

fn system_bundle() -> Option<PathBuf> {
    SYSTEM_BUNDLES.iter().find_map(|path| resolve_existing(path.as_ref())).map(|found| found.real)
}

/// What [`VARIABLES`] and tools name, apart from the system's own roots. Each comes with its source.
fn files_named(of_tools: &[PathBuf]) -> Vec<(String, PathBuf)> {
    let mut named = Vec::new();
    for variable in VARIABLES {
        let Some(value) = std::env::var_os(variable) else { continue };
        named.extend(std::env::split_paths(&value).map(|path| (format!("${variable}"), path)));
    }
    named.extend(of_tools.iter().map(|path| ("a CA in your tools' settings".into(), path.clone())));

    let mut files: Vec<(String, PathBuf)> = Vec::new();
    for (source, path) in named.into_iter().filter(|(_, path)| path.is_absolute()) {
        let is_systems = SYSTEM_BUNDLES.iter().any(|bundle| Path::new(bundle).starts_with(&path))
            || resolve_existing(&path).is_some_and(|found| Some(found.real) == system_bundle());
        if is_systems || files.iter().any(|(_, known)| *known == path) {
            continue;
        }
        match std::fs::read_dir(&path) {
            Ok(entries) => {
                // OpenSSL reads only the links that `openssl rehash` makes.
                let paths = entries.flatten().map(|entry| entry.path());
                let hashed = paths.filter(|path| path.extension().is_some_and(|end| end == "0"));
                files.extend(hashed.take(MAX_FILES + 1).map(|path| (source.clone(), path)));
            }
            Err(_) => files.push((source, path)),
        }
    }
    files
}

impl Certificates {
    pub fn add(&mut self, der: &[u8]) {
        self.bundle.extend(pem(der).into_bytes());
        self.added.push(der.into());
    }

    pub fn read(files: Vec<PathBuf>) -> Result<Self> {
        let system_file = system_bundle();
        let bundle = system_file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let mut trusted = Self { bundle, system_file, files: Vec::new(), added: Vec::new() };
        for file in files {
            trusted.add_file(file)?;
        }
        Ok(trusted)
    }

    /// Without any root, the daemon could verify no server.
    pub fn require_roots(&self) -> Result<()> {
        if CertificateDer::pem_slice_iter(&self.bundle).flatten().next().is_some() {
            return Ok(());
        }
        Err(Error::new("this machine has no root certificates, so no server can be verified").hint(
            "install the package ca-certificates, or name your bundle in `ca_files` under [proxy] in config.toml",
        ))
    }

    pub fn add_file(&mut self, real: PathBuf) -> Result<()> {
        let certificates = certificates_in(&read_file(&real)?).ok_or_else(|| {
            Error::new(format!("{} holds no readable certificate", shown(&real)))
                .hint("save it in PEM or DER form")
        })?;
        for der in &certificates {
            self.add(der);
        }
        self.files.push(real);
        Ok(())
    }
}

fn read_file(real: &Path) -> Result<Vec<u8>> {
    read_real(real, FILE_LIMIT).with_context(|| format!("cannot read {}", shown(real)))
}

/// Only the certificates: people keep a CA's private key in the same file.
fn certificates_in(file: &[u8]) -> Option<Vec<Vec<u8>>> {
    if is_certificate(file) {
        return Some(vec![file.to_vec()]);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    // Text that was pasted from a mail or a YAML file may be indented, or have lost its last line break.
    let text = text
        .replace("-----BEGIN", "\n-----BEGIN")
        .replace("-----END", "\n-----END")
        .replace("CERTIFICATE-----", "CERTIFICATE-----\n");
    let mut certificates = Vec::new();
    for der in CertificateDer::pem_slice_iter(text.as_bytes()) {
        certificates.push(der.ok().filter(|der| is_certificate(der))?.to_vec());
    }
    if certificates.is_empty() { None } else { Some(certificates) }
}

/// A sequence that fills the file and starts with another. A private key starts with a number.
fn is_certificate(der: &[u8]) -> bool {
    match *der {
        [0x30, 0x81, length, 0x30, ..] => usize::from(length) + 3 == der.len(),
        [0x30, 0x82, high, low, 0x30, ..] => {
            usize::from(u16::from_be_bytes([high, low])) + 4 == der.len()
        }
        _ => false,
    }
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(48).map(|chunk| BASE64.encode(chunk)).collect();
    format!("\n-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
