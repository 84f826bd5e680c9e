//! The latest refusals that a rule could lift, which `fetchgate allow` finds by their request's id.

use std::collections::VecDeque;
use std::sync::Mutex;

use http::{Method, StatusCode};

use crate::policy::{Opening, Protocol, Target};
use crate::refusal::Refusal;
use crate::sync::lock;

pub struct Offers {
    /// What `fetchgate allow ID` needs after it, to find this process.
    flags: String,
    /// Newest first.
    latest: Mutex<VecDeque<Offer>>,
}

#[derive(Clone)]
pub struct Offer {
    pub request_id: String,
    /// The request and why it was refused, for a person.
    pub refused: String,
    pub opening: Opening,
    /// Whether the request is of no use without further ones to the same rule.
    pub has_sequels: bool,
    /// Whether an earlier offer has the same opening.
    is_repeat: bool,
}

impl Offers {
    /// Of an id, enough to tell a day's refusals apart.
    pub const ID_LENGTH: usize = 6;

    pub fn new(flags: String) -> Self {
        Self { flags, latest: Mutex::default() }
    }

    /// Gives the command for the first offer with this opening, so that a log can count them as one.
    pub(super) fn add(&self, offer: Offer) -> String {
        let mut latest = lock(&self.latest);
        let first = latest.iter().position(|it| !it.is_repeat && it.opening == offer.opening);
        let first = first.and_then(|position| latest.remove(position));
        let command = self.command(&first.as_ref().unwrap_or(&offer).request_id);
        latest.push_front(Offer { is_repeat: first.is_some(), ..offer });
        first.into_iter().for_each(|first| latest.push_front(first));
        latest.truncate(MOST);
        command
    }

    pub(super) fn command(&self, request_id: &str) -> String {
        format!("fetchgate allow {request_id:.length$}{}", self.flags, length = Self::ID_LENGTH)
    }

    /// Oldest first. One request may have had several files refused.
    pub fn starting_with(&self, id: &str) -> Vec<Offer> {
        let mut found: Vec<Offer> = Vec::new();
        for offer in lock(&self.latest).iter().rev().filter(|it| it.request_id.starts_with(id)) {
            if !found
                .iter()
                .any(|it| it.request_id == offer.request_id && it.opening == offer.opening)
            {
                found.push(offer.clone());
            }
        }
        found
    }
}

impl Offer {
    /// `None` unless a rule could lift `refusal`.
    pub(super) fn of(
        refusal: &Refusal,
        id: &str,
        method: &Method,
        target: Option<&Target>,
    ) -> Option<Self> {
        let opening = refusal.opening().filter(|_| !is_routine(refusal))?.clone();
        let url = target.map(Target::to_string).unwrap_or_default();
        let address = refusal.address.map(|ip| format!(" at {ip}")).unwrap_or_default();
        let is_git = |url: &Target| {
            url.path().ends_with("/info/refs")
                || Protocol::of(method, url) == Some(Protocol::GitFetch)
        };
        Some(Self {
            request_id: id.to_owned(),
            refused: format!("{method} {url}{address}: {refusal}"),
            opening,
            has_sequels: target.is_some_and(is_git),
            is_repeat: false,
        })
    }
}

/// On 426, a client goes on without its WebSocket.
pub(super) fn is_routine(refusal: &Refusal) -> bool {
    refusal.status == StatusCode::UPGRADE_REQUIRED
}

const MOST: usize = 4000;
