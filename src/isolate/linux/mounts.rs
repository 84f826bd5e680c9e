//! The system's name server, trusted certificates and ssh settings, as the command sees them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::mount::{MountFlags, mount, mount_bind};
use x509_parser::pem::parse_x509_pem;

use crate::isolate::tripwire;
use crate::observe::cannot;
use crate::proxy::{TrustFile, TrustFiles};

pub fn replace_system_files(folder: &Path) -> io::Result<()> {
    let (trust, resolver) = (TrustFiles::at(folder), folder.join("resolv.conf"));
    fs::write(&resolver, "nameserver 127.0.0.1\nsearch .\n")?;
    cover(&["/etc/resolv.conf"], &resolver)?;
    // These take Linux 5.11, and few programs need them.
    let ca = fs::read(trust.path(TrustFile::Ca))?;
    _ = add_to_hashed_folder(&ca, &folder.join("certs"));
    _ = add_to_chromium(&ca, &folder.join("chromium"));
    own_ssh_settings(folder);
    cover(&BUNDLES, &trust.path(TrustFile::Bundle))?;
    cover(&JAVA_STORES, &trust.path(TrustFile::JavaStore))
}

/// A failure is ignored: a tripwire closes nothing, and only tells the user what was tried.
pub fn lay_tripwires(folder: &Path, places: &[PathBuf]) {
    for place in places {
        _ = mount_bind(tripwire::stand_in(folder, place), place);
    }
}

/// Root's files appear to be nobody's, and ssh stops at an included file that is a stranger's.
fn own_ssh_settings(folder: &Path) {
    let included = fs::read_dir("/etc/ssh/ssh_config.d").into_iter().flatten().flatten();
    let included = included.map(|entry| entry.path()).chain([SSH_CRYPTO_POLICY.into()]);
    for (nth, path) in included.enumerate() {
        let copy = folder.join(format!("ssh-{nth}"));
        // ssh could not have read it either.
        _ = fs::read(&path).and_then(|text| {
            fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&copy)?
                .write_all(&text)?;
            Ok(mount_bind(&copy, &path)?)
        });
    }
}

/// Chromium reads no variable and no bundle, but takes roots from a policy.
fn add_to_chromium(ca: &[u8], layer: &Path) -> io::Result<()> {
    let der = STANDARD.encode(pem::parse(ca).map_err(io::Error::other)?.contents());
    for folder in CHROMIUM.into_iter().filter(|folder| Path::new(folder).exists()) {
        let managed = layer.join("policies/managed");
        fs::create_dir_all(&managed)?;
        fs::write(managed.join("fetchgate.json"), format!(r#"{{"CACertificates": ["{der}"]}}"#))?;
        overlay(layer, folder)?;
    }
    Ok(())
}

/// Puts `file` in the place of each of `paths` that this system has.
fn cover(paths: &[&str], file: &Path) -> io::Result<()> {
    let present: BTreeSet<_> = paths.iter().flat_map(fs::canonicalize).collect();
    present.iter().try_for_each(|path| {
        mount_bind(file, path).map_err(|error| cannot("mount over", path.display(), error))
    })
}

/// Where OpenSSL has no bundle, it looks a CA up by the hash of its name.
fn add_to_hashed_folder(ca: &[u8], layer: &Path) -> io::Result<()> {
    fs::create_dir(layer)?;
    let hash = subject_hash(ca).ok_or(io::ErrorKind::InvalidData)?;
    fs::write(layer.join(format!("{hash:08x}.0")), ca)?;
    overlay(layer, HASHED)
}

fn overlay(layer: &Path, folder: &str) -> io::Result<()> {
    let layers = CString::new(format!("lowerdir={}:{folder}", layer.display()))?;
    Ok(mount("overlay", folder, "overlay", MountFlags::RDONLY, layers.as_c_str())?)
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

const SSH_CRYPTO_POLICY: &str = "/etc/crypto-policies/back-ends/openssh.config";
const CHROMIUM: [&str; 3] = ["/etc/chromium", "/etc/chromium-browser", "/etc/opt/chrome"];
const HASHED: &str = "/etc/ssl/certs";
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
