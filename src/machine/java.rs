//! Java's trust stores, which it reads in place of the system's roots and of any variable.

use std::path::{Path, PathBuf};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Machine;
use super::certificates::Certificates;
use super::resolve::{read_real, resolve_existing};

/// Where Debian, Fedora, openSUSE and Arch keep the one that all their JDKs share.
const SYSTEM_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];
const IN_AN_INSTALLATION: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];
const STORE_LIMIT: u64 = 2 << 20;
/// The password that every JDK's store has, in UTF-16, and the constant that JKS hashes after it.
const CHECKSUM_START: &[u8] = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

#[derive(Clone)]
pub struct JavaStore {
    /// The real path of the store that `content` stands in for.
    pub path: PathBuf,
    pub content: Vec<u8>,
}

impl Machine {
    /// The system's store, and those of `$JAVA_HOME` and of the `java` on `PATH`. Each keeps its own
    /// certificates, and gains those that `trusted` has beyond the system's.
    pub fn java_stores(&self, trusted: &Certificates) -> Vec<JavaStore> {
        let on_path = self.on_path("java".as_ref()).next().and_then(|java| resolve_existing(&java));
        let on_path = on_path.and_then(|java| Some(java.real.parent()?.parent()?.to_owned()));
        let homes = std::env::var_os("JAVA_HOME").map(PathBuf::from).into_iter().chain(on_path);
        let own = homes.flat_map(|home| IN_AN_INSTALLATION.map(|file| home.join(file)));

        let mut stores: Vec<JavaStore> = Vec::new();
        for path in
            SYSTEM_STORES.into_iter().map(PathBuf::from).chain(own).filter(|it| it.is_file())
        {
            if let Ok(resolved) = self.resolve_trusted(&path)
                && !stores.iter().any(|store| store.path == resolved.real)
                && let Some(content) = with_more(&resolved.real, trusted)
            {
                stores.push(JavaStore { path: resolved.real, content });
            }
        }
        stores
    }
}

fn with_more(store: &Path, trusted: &Certificates) -> Option<Vec<u8>> {
    let store = read_real(store, STORE_LIMIT).ok()?;
    let own = certificates_in(&store);
    if own.is_empty() {
        // It is encrypted, so the system's roots have to do.
        let all: Vec<_> = CertificateDer::pem_slice_iter(&trusted.bundle).flatten().collect();
        return Some(as_jks(all.iter().map(|der| &der[..]).collect()));
    }
    Some(as_jks(own.into_iter().chain(trusted.added.iter().map(Vec::as_slice)).collect()))
}

/// JKS and the PKCS #12 of newer JDKs both hold each in plain DER: two sequences, and then its version.
fn certificates_in(mut store: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some(at) = memchr::memmem::find(store, b"\xa0\x03\x02\x01\x02") {
        let start = &store[at.saturating_sub(8)..];
        store = &store[at + 1..];
        if let &[0x30, 0x82, high, low, 0x30, 0x82, ..] = start {
            found.extend(start.get(..4 + usize::from(u16::from_be_bytes([high, low]))));
        }
    }
    found
}

/// Every version of Java reads this format.
fn as_jks(certificates: Vec<&[u8]>) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut jks = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, der) in certificates.into_iter().enumerate() {
        jks.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        jks.extend(text(&number.to_string()));
        // When it was added.
        jks.extend([0; 8]);
        jks.extend(text("X.509"));
        jks.extend((der.len() as u32).to_be_bytes());
        jks.extend(der);
    }
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[CHECKSUM_START, &jks].concat());
    [&jks, checksum.as_ref()].concat()
}
