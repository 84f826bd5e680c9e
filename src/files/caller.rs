//! For whom work on files is done.

use std::time::Duration;

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::budget::Holder;
use crate::observe::Audit;
use crate::policy::TypeSet;

#[derive(Clone)]
pub struct Caller {
    /// The `[[client]]` whose rules and files apply. `None` is the anonymous one.
    pub client: Option<String>,
    pub audit: Audit,
    /// How long to keep new files, if not for the store's default.
    pub retention: Option<Duration>,
    /// Narrows the policy's `types`, as an Agent Card's input modes do.
    pub accept: Option<TypeSet>,
    /// Sent to origins whose rule says `forward_authorization`.
    pub authorization: Option<HeaderValue>,
    /// Whom its documents and uploads count against.
    pub holder: Holder,
}

impl Caller {
    pub fn new(client: Option<&str>, audit: &Audit) -> Self {
        Self {
            client: client.map(str::to_owned),
            audit: audit.clone(),
            retention: None,
            accept: None,
            authorization: None,
            holder: Holder::of(("files", client)),
        }
    }

    /// With the `Authorization` of its own request.
    pub fn authorized_by(self, request: &HeaderMap) -> Self {
        let mut authorization = request.get(AUTHORIZATION).cloned();
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        Self { authorization, ..self }
    }

    pub fn client(&self) -> Option<&str> {
        self.client.as_deref()
    }
}
