//! The public files through which clients come to trust the CA. None of them holds a key.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;

use super::Authority;
use crate::net::Roots;
use crate::observe::cannot;
use crate::policy::Origin;

#[derive(Clone, Copy)]
pub enum TrustFile {
    Ca,
    /// The CA and the system's roots. Most clients' setting replaces their roots, and tunnelled
    /// hosts still need those.
    Bundle,
    JavaStore,
    Wgetrc,
}

pub struct TrustFiles {
    folder: PathBuf,
}

impl TrustFiles {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    pub fn path(&self, file: TrustFile) -> PathBuf {
        self.folder.join(match file {
            TrustFile::Ca => "ca.pem",
            TrustFile::Bundle => "ca-bundle.pem",
            TrustFile::JavaStore => "truststore.jks",
            TrustFile::Wgetrc => "wgetrc",
        })
    }

    /// For a client that rejected the certificate for `origin`. Under `run`, the variables are set.
    pub fn advice(&self, may_lack_variables: bool, origin: &Origin) -> String {
        let start = match may_lack_variables {
            true => format!(
                "Have it trust {}: `fetchgate env` sets the variables for that. Some programs read none",
                self.path(TrustFile::Bundle).display()
            ),
            false => "It reads none of the variables that name the CA".to_owned(),
        };
        format!(
            "{start}, and must be given $SSL_CERT_FILE: apt with -o Acquire::https::CaInfo=FILE, \
             DuckDB with SET ca_cert_file, aria2 with --ca-certificate, npm with --cafile, \
             Chromium with certutil. If it pins certificates, pass --tunnel {}.",
            origin.authority()
        )
    }

    pub fn publish(&self, authority: &Authority, roots: &Roots) -> io::Result<()> {
        let own = authority.chain();
        let mut seen = HashSet::new();
        let all: Vec<_> =
            own.iter().chain(roots.iter()).filter(|&root| seen.insert(root)).collect();
        let wgetrc = format!("ca_certificate = {}\n", self.path(TrustFile::Bundle).display());
        let files = [
            (TrustFile::Bundle, to_pem(&all).into_bytes()),
            (TrustFile::JavaStore, to_jks(&all)),
            (TrustFile::Wgetrc, wgetrc.into_bytes()),
            (TrustFile::Ca, to_pem(&all[..own.len()]).into_bytes()),
        ];
        self.replace(&files)
            .map_err(|error| cannot("write the trust files to", self.folder.display(), error))
    }

    /// Writes every file before it renames any, so that a failure leaves them all as they were,
    /// and a client never reads half of one.
    fn replace(&self, files: &[(TrustFile, Vec<u8>)]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut staged = Vec::new();
        for (file, content) in files {
            let path = self.path(*file);
            match fs::read(&path) {
                Ok(present) if present == *content => continue,
                Err(error) if error.kind() == io::ErrorKind::IsADirectory => return Err(error),
                _ => {}
            }
            let mut new = tempfile::NamedTempFile::new_in(&self.folder)?;
            new.write_all(content)?;
            new.as_file().set_permissions(Permissions::from_mode(0o644))?;
            staged.push((new, path));
        }
        staged.into_iter().try_for_each(|(new, path)| Ok(new.persist(path).map(drop)?))
    }
}

fn to_pem(certificates: &[&CertificateDer]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates
        .iter()
        .map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der.to_vec()), config))
        .collect()
}

/// A Java key store of trusted certificates, under the customary password "changeit".
fn to_jks(certificates: &[&CertificateDer]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, der) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(0u64.to_be_bytes()); // when it was added
        store.extend(text("X.509"));
        store.extend((der.len() as u32).to_be_bytes());
        store.extend_from_slice(der);
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum =
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, &b"Mighty Aphrodite"[..], &store].concat());
    [&store, checksum.as_ref()].concat()
}
