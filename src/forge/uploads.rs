//! The requests that an LFS server has asked for, in its answers to admitted offers.
//!
//! They go to any URL that the server likes, often in a bucket, so no rule could name them.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use http::{Method, Request};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::lfs::{Step, is_verification};
use super::look_ahead;
use crate::files::Files;
use crate::net::Upload;
use crate::policy::{Origin, Target};
use crate::refusal::Refusal;
use crate::sync::lock;

/// Oldest first.
#[derive(Default)]
pub struct Uploads(Mutex<VecDeque<Expected>>);

#[derive(Clone, Copy)]
pub struct Expected {
    key: [u8; 32],
    size: u64,
    until: Instant,
    /// A server must not be able to spend the credential of another host's rule.
    pub may_carry_credential: bool,
}

impl Uploads {
    pub(super) fn expect(&self, steps: Vec<Step>, server: &Origin, client: Option<&str>) {
        let (mut all, until) = (lock(&self.0), Instant::now() + LIFETIME);
        for Step { method, target, size } in steps.into_iter().take(MAX_EXPECTED) {
            if all.len() == MAX_EXPECTED {
                all.pop_front();
            }
            let (key, may_carry_credential) =
                (key(&method, &target, client), target.origin == *server);
            all.push_back(Expected { key, size, until, may_carry_credential });
        }
    }

    /// A PUT has to be as long as its object, and a POST may only ask after one.
    pub async fn find(
        &self,
        request: &mut Request<Upload>,
        target: &Target,
        client: Option<&str>,
        files: &Files,
    ) -> Result<Option<Expected>, Refusal> {
        let (key, now) = (key(request.method(), target, client), Instant::now());
        let is_candidate = |it: &&Expected| it.key == key && now < it.until;
        let candidates: Vec<_> = lock(&self.0).iter().filter(is_candidate).copied().collect();
        if candidates.is_empty() || request.method() == Method::PUT {
            return Ok(candidates.into_iter().find(|it| request.body().length() == Some(it.size)));
        }
        let body = look_ahead(request.body_mut(), MAX_VERIFICATION, files).await?;
        let is_whole = body.len() <= MAX_VERIFICATION;
        Ok(candidates.into_iter().find(|it| is_whole && is_verification(&body, it.size)))
    }
}

/// A digest, since a signed URL is long and secret.
fn key(method: &Method, target: &Target, client: Option<&str>) -> [u8; 32] {
    let Target { origin, path_and_query } = target;
    Sha256::digest(format!("{client:?} {method} {origin}{path_and_query}")).into()
}

const LIFETIME: Duration = Duration::from_hours(1);
/// git-lfs offers 100 objects at a time.
const MAX_EXPECTED: usize = 4096;
const MAX_VERIFICATION: usize = 1024;
