//! The system's name server and trusted certificates, as the command sees them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::io;
use std::path::Path;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustix::mount::{MountFlags, mount, mount_bind};
use x509_parser::pem::parse_x509_pem;

use crate::observe::cannot;
use crate::proxy::{TrustFile, TrustFiles};

pub fn replace_system_files(folder: &Path) -> io::Result<()> {
    let (trust, resolver) = (TrustFiles::at(folder), folder.join("resolv.conf"));
    fs::write(&resolver, "nameserver 127.0.0.1\nsearch .\n")?;
    cover(&["/etc/resolv.conf"], &resolver)?;
    // This takes Linux 5.11, and few programs need it.
    _ = add_to_hashed_folder(&trust.path(TrustFile::Ca), &folder.join("certs"));
    cover(&BUNDLES, &trust.path(TrustFile::Bundle))?;
    cover(&JAVA_STORES, &trust.path(TrustFile::JavaStore))
}

/// Puts `file` in the place of each of `paths` that this system has.
fn cover(paths: &[&str], file: &Path) -> io::Result<()> {
    let present: BTreeSet<_> = paths.iter().flat_map(fs::canonicalize).collect();
    present.iter().try_for_each(|path| {
        mount_bind(file, path).map_err(|error| cannot("mount over", path.display(), error))
    })
}

/// Where OpenSSL has no bundle, it looks a CA up by the hash of its name.
fn add_to_hashed_folder(ca: &Path, layer: &Path) -> io::Result<()> {
    let pem = fs::read(ca)?;
    fs::create_dir(layer)?;
    let hash = subject_hash(&pem).ok_or(io::ErrorKind::InvalidData)?;
    fs::write(layer.join(format!("{hash:08x}.0")), pem)?;
    let layers = CString::new(format!("lowerdir={}:{HASHED}", layer.display()))?;
    Ok(mount("overlay", HASHED, "overlay", MountFlags::RDONLY, layers.as_c_str())?)
}

/// As `openssl x509 -hash` has it, for a subject that is only a short common name.
fn subject_hash(pem: &[u8]) -> Option<u32> {
    let (_, pem) = parse_x509_pem(pem).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let subject = certificate.subject();
    let name = subject.iter_common_name().next()?.as_str().ok()?;
    // What is hashed lacks the outer SEQUENCE's two bytes, and has the name in lower case.
    let before_name = subject.as_raw().get(2..)?.strip_suffix(name.as_bytes())?;
    let canonical = [before_name, name.to_ascii_lowercase().as_bytes()].concat();
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &canonical);
    hash.as_ref().first_chunk().copied().map(u32::from_le_bytes)
}

const HASHED: &str = "/etc/ssl/certs";
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
