//! Tells the operator of a client that does not trust fetchgate's CA. The client itself says only
//! "certificate verify failed", and some just hang up.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::{Channel, Proxy};
use crate::observe::{Audience, Audit, notice};
use crate::policy::Origin;
use crate::refusal::{Code, Refusal};
use crate::sync::lock;

impl Proxy {
    pub(super) fn report_handshake(&self, origin: &Origin, channel: &Channel, error: &io::Error) {
        let generation = self.generation();
        let host = &origin.host;
        let message = format!(
            "a client broke off TLS for {host} ({error}), most likely because it rejected fetchgate's certificate"
        );
        let is_daemon = self.server.observer.audience == Audience::Daemon;
        let hint = generation.trust.advice(is_daemon, origin);
        let audit = Audit::begin(&self.server.observer, Method::CONNECT);
        audit.target(&origin.clone().root());
        audit.client(channel.login.identify(generation.files.config()).unwrap_or_default());
        if is_daemon {
            notice(format_args!("{message}. {hint}"));
        }
        audit.end(Err(&Refusal::new(Code::TlsError, message).hint(hint)));
    }

    /// For a request that came inside a CONNECT.
    pub(super) fn note_trust(&self, origin: &Origin) {
        if self.server.observer.audience == Audience::Wrapper {
            let mut trusted = lock(&self.trusted);
            if trusted.len() < MAX_TRUSTED && trusted.get(origin) != Some(&true) {
                trusted.insert(origin.clone(), true);
            }
        }
    }

    /// Some clients look at the certificate only after the handshake. But Node and Go also open
    /// connections that they then do not need, so the guess waits for a request on another.
    pub(super) fn note_unused(self: Arc<Self>, origin: Origin) {
        let mut trusted = lock(&self.trusted);
        let is_watched = self.server.observer.audience == Audience::Wrapper;
        if is_watched && trusted.len() < MAX_TRUSTED && !trusted.contains_key(&origin) {
            trusted.insert(origin.clone(), false);
            drop(trusted);
            tokio::spawn(async move {
                tokio::time::sleep(PATIENCE).await;
                if lock(&self.trusted).get(&origin) == Some(&false) {
                    self.report_unused(&origin);
                }
            });
        }
    }

    /// For a command that has failed, and so will make no more requests.
    pub fn report_doubts(&self) {
        let trusted = lock(&self.trusted);
        trusted.iter().filter(|(_, it)| !**it).for_each(|(origin, _)| self.report_unused(origin));
    }

    /// It is a guess, so it is not logged.
    fn report_unused(&self, origin: &Origin) {
        let message = format!(
            "a client finished TLS for {} and left without a request, perhaps because it rejected fetchgate's certificate",
            origin.host
        );
        let hint = self.generation().trust.advice(false, origin);
        self.server.observer.suspect(origin, &Refusal::new(Code::TlsError, message).hint(hint));
    }
}

const PATIENCE: Duration = Duration::from_secs(3);
const MAX_TRUSTED: usize = 1000;
