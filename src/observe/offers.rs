//! The latest refusals that a rule could lift, which `fetchgate allow` finds by their request's id.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::policy::Opening;
use crate::sync::lock;

pub struct Offers {
    /// What `fetchgate allow ID` needs after it, to find this process.
    pub flags: String,
    /// Newest first.
    latest: Mutex<VecDeque<Offer>>,
}

#[derive(Clone)]
pub struct Offer {
    pub request_id: String,
    /// The request and why it was refused, for a person.
    pub refused: String,
    pub opening: Opening,
}

impl Offers {
    /// Of an id, enough to tell a day's refusals apart.
    pub const ID_LENGTH: usize = 6;

    pub fn new(flags: String) -> Self {
        Self { flags, latest: Mutex::default() }
    }

    pub(super) fn add(&self, offer: Offer) {
        let mut latest = lock(&self.latest);
        latest.push_front(offer);
        latest.truncate(MOST);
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

const MOST: usize = 4000;
