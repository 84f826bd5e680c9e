//! Reads what the file refers to: paths, secrets, certificates and keys.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use toml::Spanned;

use super::Identity;
use super::error::Problem;
use super::file::{SecretKeys, SecretSource};
use crate::policy::Secret;

pub struct Reader<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    pub secret_variables: BTreeMap<String, Option<String>>,
    pub files: RefCell<OwnFiles>,
}

/// The files that a config was read from, which an isolated command is kept from.
#[derive(Debug, Default, PartialEq)]
pub struct OwnFiles {
    /// The policy, and certificates.
    pub public: BTreeSet<PathBuf>,
    pub secret: BTreeSet<PathBuf>,
}

impl Reader<'_> {
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        absolute(&self.folder.join(path))
    }

    pub fn secret(&mut self, source: &SecretSource) -> Result<Secret, Problem> {
        self.secret_from(&source.get_ref().0).map_err(|message| Problem::at(source, message))
    }

    pub fn secret_from(&mut self, keys: &SecretKeys) -> Result<Secret, String> {
        let (place, text) = match (&keys.env, &keys.file) {
            (Some(name), None) => {
                self.secret_variables.entry(name.clone()).or_default();
                let text =
                    std::env::var(name).map_err(|_| format!("the variable {name} is not set"));
                (format!("the variable {name}"), text?)
            }
            (None, Some(path)) => {
                let path = self.path(path);
                self.files.get_mut().secret.insert(path.clone());
                let text = std::fs::read_to_string(&path);
                let path = path.display();
                (path.to_string(), text.map_err(|error| format!("cannot read {path}: {error}"))?)
            }
            _ => return Err("a secret takes either env = \"NAME\" or file = \"path\"".to_owned()),
        };
        // Editors add a byte order mark and a final newline.
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(format!("{place} is empty")),
            text if text.contains(char::is_control) => {
                Err(format!("{place} holds more than one line, or a control character"))
            }
            text => Ok(Secret::new(text)),
        }
    }

    pub fn certificates(
        &self,
        path: &Spanned<PathBuf>,
    ) -> Result<Vec<CertificateDer<'static>>, Problem> {
        self.files.borrow_mut().public.insert(self.path(path.get_ref()));
        self.pem(path, "certificate")
    }

    /// `names` is the two settings as an error names them. Either both are set or neither is.
    pub fn identity(
        &self,
        cert: Option<Spanned<PathBuf>>,
        key: Option<Spanned<PathBuf>>,
        names: &str,
    ) -> Result<Option<Identity>, Problem> {
        let (cert, key_path) = match (cert, key) {
            (Some(cert), Some(key)) => (cert, key),
            (None, None) => return Ok(None),
            (Some(one), None) | (None, Some(one)) => {
                return Err(Problem::at(&one, format!("set both {names}, or neither")));
            }
        };
        let chain = self.certificates(&cert)?;
        self.files.borrow_mut().secret.insert(self.path(key_path.get_ref()));
        let key: PrivateKeyDer = self.pem(&key_path, "unencrypted private key")?.swap_remove(0);
        CertifiedKey::from_der(chain.clone(), key.clone_key(), &aws_lc_rs::default_provider())
            .map_err(|error| {
                Problem::at(&key_path, format!("{names} do not belong together: {error}"))
            })?;
        Ok(Some(Identity { chain, key }))
    }

    /// An identity that can sign certificates today.
    pub fn authority(
        &self,
        cert: Option<Spanned<PathBuf>>,
        key: Option<Spanned<PathBuf>>,
    ) -> Result<Option<Identity>, Problem> {
        let span = cert.as_ref().map(Spanned::span);
        let identity = self.identity(cert, key, "ca_cert and ca_key")?;
        let Some(der) = identity.as_ref().and_then(|identity| identity.chain.first()) else {
            return Ok(None);
        };
        let fault = match x509_parser::parse_x509_certificate(der) {
            Ok((_, cert)) if !cert.is_ca() => "is not a CA's (it lacks basicConstraints CA:TRUE)",
            Ok((_, cert)) if !cert.validity().is_valid() => "has expired, or is not valid yet",
            Ok(_) => return Ok(identity),
            Err(_) => "cannot be parsed",
        };
        Err(Problem { span, message: format!("the first certificate in this file {fault}") })
    }

    /// The items of one kind in a PEM file, of which there is at least one.
    fn pem<T: PemObject>(&self, named: &Spanned<PathBuf>, kind: &str) -> Result<Vec<T>, Problem> {
        let path = self.path(named.get_ref());
        let problem =
            |why: String| Problem::at(named, format!("cannot use {}: {why}", path.display()));
        let text = std::fs::read_to_string(&path).map_err(|error| problem(error.to_string()))?;
        let items = T::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
        let items: Vec<T> =
            items.collect::<Result<_, _>>().map_err(|error| problem(error.to_string()))?;
        if items.is_empty() {
            return Err(problem(format!("it holds no {kind} in PEM form")));
        }
        Ok(items)
    }
}

/// A file that cannot be read is passed over, as the program that it was meant for would.
pub fn roots_in(files: &[PathBuf]) -> impl Iterator<Item = CertificateDer<'static>> {
    files.iter().flat_map(CertificateDer::pem_file_iter).flat_map(|all| all.map_while(Result::ok))
}

/// Paths end up in other processes' environments, so they cannot depend on our working folder.
pub fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
