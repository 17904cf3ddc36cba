//! The system's root certificates, with the user's `ca_files` added.

use std::path::PathBuf;

use base64::Engine;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Machine;
use super::resolve::{read_real, resolve_existing};
use crate::error::{Context, Error, Result};
use crate::names::UserPath;
use crate::text::shown;

/// Where Debian and Arch, Fedora, openSUSE and Alpine keep their roots. A box gets its bundle at the
/// same path, which `rustls-native-certs` does not tell, and which must not move with `SSL_CERT_FILE`.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FILE_LIMIT: u64 = 2 << 20;
const BASE64: base64::engine::GeneralPurpose = base64::engine::general_purpose::STANDARD;

#[derive(Clone)]
pub struct Certificates {
    pub bundle: Vec<u8>,
    /// The real path of the system's bundle, which `bundle` stands in for.
    pub system_file: Option<PathBuf>,
    /// The real paths of the user's.
    pub files: Vec<PathBuf>,
}

impl Machine {
    /// `None` if the system's roots are all that there is to trust.
    pub fn certificates(&self, files: &[UserPath]) -> Result<Option<Certificates>> {
        let locate = |file| Ok(self.resolve_trusted(&self.expansions().expand(file)?)?.real);
        let read = || Certificates::read(files.iter().map(locate).collect::<Result<_>>()?);
        (!files.is_empty())
            .then(read)
            .transpose()
            .map_err(|error| error.within("`ca_files` in config.toml"))
    }
}

impl Certificates {
    pub fn add(&mut self, der: &[u8]) {
        self.bundle.extend(pem(der).into_bytes());
    }

    pub fn read(files: Vec<PathBuf>) -> Result<Self> {
        let system_file = SYSTEM_BUNDLES
            .iter()
            .find_map(|path| resolve_existing(path.as_ref()))
            .map(|found| found.real);
        let read = |real: &PathBuf| {
            read_real(real, FILE_LIMIT).with_context(|| format!("cannot read {}", shown(real)))
        };
        let mut bundle = system_file.as_ref().map(read).transpose()?.unwrap_or_default();
        for file in &files {
            let certificates = certificates_in(&read(file)?).ok_or_else(|| {
                Error::new(format!("{} holds no readable certificate", shown(file)))
                    .hint("save it in PEM or DER form")
            })?;
            bundle.extend(certificates.iter().flat_map(|der| pem(der).into_bytes()));
        }
        Ok(Self { bundle, system_file, files })
    }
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
