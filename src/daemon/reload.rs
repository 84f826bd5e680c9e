//! Replaces the policy of a running daemon.

use std::error::Error;
use std::sync::Arc;

use super::approvals::STALE;
use super::{Daemon, authority, files, generation};
use crate::config::Config;
use crate::net::Roots;
use crate::observe::{notice, warning};
use crate::policy::Opening;
use crate::proxy::TrustFiles;
use crate::sync::lock;

impl Daemon {
    /// Reads the config again. If anything is wrong with it, the old one stays in force, and
    /// the result is false.
    pub fn reload(&self) -> bool {
        let reloaded = self.try_reload();
        self.server.observer.metrics.record_reload(reloaded.is_ok());
        match &reloaded {
            Ok(()) => notice(format_args!("reloaded {}", self.source.describe())),
            Err(error) => {
                notice(format_args!("reload failed, so the old policy stays in force: {error}"))
            }
        }
        reloaded.is_ok()
    }

    fn try_reload(&self) -> Result<(), Box<dyn Error>> {
        let (config, generation) = (self.source.load()?, self.generation());
        let (running, is_private) = (generation.files.config(), self.is_private());
        let fixed = [
            ("state_dir", config.state_dir != running.state_dir),
            ("[listen]", config.listen != self.at_start.0),
            ("[run]", is_private && config.run != self.at_start.1),
            ("[store]", config.store != running.store),
            ("threads", config.limits.threads != running.limits.threads),
        ];
        for (name, _) in fixed.iter().filter(|(_, has_changed)| *has_changed) {
            notice(format_args!(
                "{name} changed, which takes a restart; the old values stay until then"
            ));
        }
        let warnings = config.warnings();
        self.install(config, &[])?;
        warnings.iter().for_each(warning);
        Ok(())
    }

    /// Puts `config` in force, with all that `allow` has opened, and `more` too.
    pub(super) fn install(
        &self,
        mut config: Config,
        more: &[Opening],
    ) -> Result<(), Box<dyn Error>> {
        let (old, is_private) = (self.generation(), self.is_private());
        let running = old.files.config();
        let has_moved = config.tls.publish_dir.starts_with(&config.state_dir)
            && config.state_dir != running.state_dir;
        if is_private || has_moved {
            config.tls.publish_dir.clone_from(&running.tls.publish_dir);
        }
        config.state_dir.clone_from(&running.state_dir);
        config.listen = running.listen.clone();
        config.run = running.run.clone();
        config.store = running.store.clone();
        config.limits.threads = running.limits.threads;

        let mut approvals = lock(&self.approvals);
        let (mut kept, mut lapsed) = (Vec::new(), Vec::new());
        for opening in approvals.iter() {
            match config.policy.opened(opening) {
                Some(policy) => {
                    config.policy = policy;
                    kept.push(opening.clone());
                }
                None => lapsed.push(opening.to_toml().replace('\n', "; ")),
            }
        }
        for opening in more {
            config.policy = config.policy.opened(opening).ok_or(STALE)?;
            kept.push(opening.clone());
        }

        // The same CA keeps its certificates and sessions.
        let named = (!is_private).then(|| authority(&config)).transpose()?;
        let authority = named.filter(|new| new.chain() != old.authority.chain());
        let authority = authority.map_or_else(|| old.authority.clone(), Arc::new);
        let (roots, trust) = (Roots::load(&config), TrustFiles::at(&config.tls.publish_dir));
        let budgets = [old.files.budget(), old.peers.budget()];
        let files = files(config, &roots, &old.files.store, budgets, self.sandbox.as_ref())?;
        let new = generation(files, old.a2a.clone(), authority, trust)?;
        let config = new.files.config();
        let audit_log = self.server.observer.open(&config.log)?;
        // A command has read its files already, and some are mounted where it sees them.
        if !is_private {
            new.trust.publish(&new.authority, &roots)?;
        }

        // Nothing can fail from here on, so a reload changes everything or nothing.
        self.server.observer.switch_to(audit_log);
        for files in [&new.files, &new.peers] {
            files.budget().set_limits(&config.limits);
        }
        for keys in lapsed {
            notice(format_args!(
                "an approval has ended, since the rule that it overtook has changed: {keys}"
            ));
        }
        *approvals = kept;
        self.current.send_replace(new);
        Ok(())
    }
}
