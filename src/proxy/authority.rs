//! The certificate authority, and the certificates that it mints for intercepted hosts.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ResolvesServerCertUsingSni, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};

use super::reissue::under_exact_name;
use crate::config::Identity;
use crate::files::private_folder;
use crate::net::crypto;
use crate::observe::cannot;
use crate::policy::Host;
use crate::sync::lock;

pub struct Authority {
    /// The CA's certificate, then any above it.
    chain: Vec<CertificateDer<'static>>,
    issuer: Issuer<'static, KeyPair>,
    /// One key serves every host, so a new host costs one signature.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    /// Cloned for each host. The clones share its session cache.
    template: ServerConfig,
    minted: Mutex<HashMap<Host, Leaf>>,
}

struct Leaf {
    minted_at: SystemTime,
    config: Arc<ServerConfig>,
}

impl Authority {
    /// Where in `state_dir` the lasting key is.
    pub const FOLDER: &str = "ca";

    /// The CA in the state folder, made on first use.
    pub fn stored(state_dir: &Path) -> io::Result<Self> {
        let path = state_dir.join(Self::FOLDER).join("ca.key");
        if !path.exists() {
            create(&path)
                .map_err(|error| cannot("write to the state folder", state_dir.display(), error))?;
        }
        let load = || Self::from_pem(&std::fs::read(&path)?);
        load().map_err(|error| cannot("use the CA in", path.display(), error))
    }

    /// A CA whose key never leaves this process.
    pub fn ephemeral() -> io::Result<Self> {
        Self::from_pem(generate().map_err(io::Error::other)?.as_bytes())
    }

    pub fn from_identity(identity: &Identity) -> io::Result<Self> {
        Self::new(identity).map_err(|error| cannot("sign with", "the CA's key", error))
    }

    fn from_pem(pem: &[u8]) -> io::Result<Self> {
        let chain = vec![CertificateDer::from_pem_slice(pem).map_err(io::Error::other)?];
        Self::from_identity(&Identity {
            chain,
            key: PrivateKeyDer::from_pem_slice(pem).map_err(io::Error::other)?,
        })
    }

    fn new(identity: &Identity) -> Result<Self, Box<dyn Error>> {
        let certificate = identity.chain.first().ok_or("it has no certificate")?;
        let issuer = Issuer::from_ca_cert_der(certificate, KeyPair::try_from(&identity.key)?)?;
        // This hop is local, so the cheapest groups will do. If P-384 were offered too, rustls would
        // prefer it, and every handshake would take a HelloRetryRequest.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
        let provider = CryptoProvider { kx_groups, ..crypto() };
        let leaf_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let leaf_signer = provider
            .key_provider
            .load_private_key(PrivateKeyDer::Pkcs8(leaf_key.serialize_der().into()))?;
        let mut template = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        template.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        template.session_storage = ServerSessionMemoryCache::new(SESSIONS);
        template.send_tls13_tickets = 1;
        Ok(Self {
            chain: identity.chain.clone(),
            issuer,
            leaf_key,
            leaf_signer,
            template,
            minted: Mutex::default(),
        })
    }

    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.chain
    }

    pub(super) fn server_config(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        // By the wall clock, which, unlike the monotonic one, runs while a laptop sleeps.
        self.server_config_at(host, SystemTime::now())
    }

    fn server_config_at(&self, host: &Host, now: SystemTime) -> io::Result<Arc<ServerConfig>> {
        // If the clock has been set back, the leaf may not be valid yet.
        let is_fresh = |leaf: &&Leaf| now.duration_since(leaf.minted_at).is_ok_and(|age| age < DAY);
        if let Some(leaf) = lock(&self.minted).get(host).filter(is_fresh) {
            return Ok(leaf.config.clone());
        }
        let config = Arc::new(self.mint(host, now).map_err(io::Error::other)?);
        let mut minted = lock(&self.minted);
        if minted.len() >= MAX_MINTED {
            minted.clear();
        }
        minted.insert(host.clone(), Leaf { minted_at: now, config: config.clone() });
        Ok(config)
    }

    /// Python 3.13 and later insist on each of these extensions.
    fn mint(
        &self,
        host: &Host,
        now: SystemTime,
    ) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        // Backdated, for clients whose clocks are behind.
        let mut params = params(vec![host.bare()], "fetchgate", now - DAY..now + 7 * DAY)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let leaf = params.signed_by(&self.leaf_key, &self.issuer)?;
        let leaf = under_exact_name(leaf.der(), &self.chain[0], self.issuer.key())?;
        // A client has the root already, but needs any intermediate certificates.
        let between = self.chain.iter().filter(|cert| !is_root(cert)).cloned();
        let chain = [leaf].into_iter().chain(between).collect();
        let mut config = self.template.clone();
        config.cert_resolver =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, self.leaf_signer.clone())));
        Ok(config)
    }
}

/// Key and certificate share one file, so that when two processes start at once, neither ends up
/// with one CA's key and the other's certificate.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(generate().map_err(io::Error::other)?.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => std::fs::File::open(folder)?.sync_all(),
    }
}

fn generate() -> Result<String, rcgen::Error> {
    // Trust stores look CAs up by name, so each gets its own.
    let name = format!("fetchgate CA {:08x}", rand::random::<u32>());
    // Backdated by a year, so that it stays valid if the clock was ahead and is then corrected.
    let now = SystemTime::now();
    let mut params = params(Vec::new(), &name, now - 365 * DAY..now + 3650 * DAY)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
}

fn params(
    hosts: Vec<String>,
    name: &str,
    validity: Range<SystemTime>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(rand::random::<[u8; 16]>().to_vec().into());
    params.not_before = validity.start.into();
    params.not_after = validity.end.into();
    Ok(params)
}

fn is_root(der: &CertificateDer) -> bool {
    x509_parser::parse_x509_certificate(der).is_ok_and(|(_, cert)| cert.subject() == cert.issuer())
}

const DAY: Duration = Duration::from_hours(24);
const MAX_MINTED: usize = 4096;
const SESSIONS: usize = 1024;

#[cfg(test)]
mod tests {
    use rustls::pki_types::UnixTime;
    use rustls::time_provider::TimeProvider;
    use rustls::{ClientConfig, RootCertStore};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;
    use crate::policy::Target;

    #[derive(Debug)]
    struct Clock(SystemTime);

    impl TimeProvider for Clock {
        fn current_time(&self) -> Option<UnixTime> {
            self.0.duration_since(SystemTime::UNIX_EPOCH).ok().map(UnixTime::since_unix_epoch)
        }
    }

    fn host() -> Host {
        Target::parse("https://files.test/").unwrap().origin.host
    }

    /// With a client whose clock also says `now`.
    async fn handshake(authority: &Authority, now: SystemTime) -> io::Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(authority.chain[0].clone()).unwrap();
        let client = ClientConfig::builder_with_details(Arc::new(crypto()), Arc::new(Clock(now)))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (near, far) = tokio::io::duplex(64 << 10);
        let connect =
            TlsConnector::from(Arc::new(client)).connect("files.test".try_into().unwrap(), near);
        let accept = TlsAcceptor::from(authority.server_config_at(&host(), now)?).accept(far);
        tokio::try_join!(connect, accept).map(drop)
    }

    #[tokio::test]
    async fn the_leaf_is_valid_after_the_clock_jumps_either_way() {
        let (authority, now) = (Authority::ephemeral().unwrap(), SystemTime::now());
        for time in [now, now - 8 * DAY, now + 8 * DAY] {
            handshake(&authority, time).await.unwrap();
        }
    }

    #[test]
    fn a_leaf_is_reused_for_a_day() {
        let (authority, now) = (Authority::ephemeral().unwrap(), SystemTime::now());
        let at = |time| authority.server_config_at(&host(), time).unwrap();
        let first = at(now);
        assert!(Arc::ptr_eq(&first, &at(now + DAY / 2)));
        assert!(!Arc::ptr_eq(&first, &at(now + DAY)));
    }

    #[test]
    fn a_new_ca_is_valid_after_the_clock_is_set_back() {
        let authority = Authority::ephemeral().unwrap();
        let (_, ca) = x509_parser::parse_x509_certificate(&authority.chain[0]).unwrap();
        assert!(
            SystemTime::from(ca.validity().not_before.to_datetime()) < SystemTime::now() - 8 * DAY
        );
    }
}
