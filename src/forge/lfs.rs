//! The batch API of Git LFS: a request offers or asks for objects, and its answer says where they go.

use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Doubt, object};
use crate::policy::{Effect, Target, is_ref};

/// Some servers ignore the case of a member's name, so no unknown member may pass.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    operation: String,
    r#ref: Option<Ref>,
    #[serde(rename = "objects")]
    _objects: IgnoredAny,
    #[serde(rename = "transfers")]
    _transfers: Option<IgnoredAny>,
    #[serde(rename = "hash_algo")]
    _hash_algo: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Ref {
    name: Option<String>,
}

pub fn read(body: &[u8]) -> Result<Effect, Doubt> {
    let batch: Batch = object(body).ok_or("it is not a batch with only the standard members")?;
    let name = batch.r#ref.and_then(|it| it.name).filter(|name| is_ref(name));
    match &*batch.operation {
        "download" => Ok(Effect::Read),
        "upload" => Ok(Effect::Push(name.into_iter().collect())),
        _ => Err("its operation is neither download nor upload".into()),
    }
}

/// A request that the answer to an offer tells the client to make.
pub struct Step {
    pub method: Method,
    pub target: Target,
    pub size: u64,
}

/// For each object, the PUT that sends it and the POST that has it verified.
pub fn steps(answer: &[u8]) -> Vec<Step> {
    #[derive(Deserialize)]
    struct Answer {
        objects: Vec<Object>,
    }
    #[derive(Deserialize)]
    struct Object {
        #[serde(default)]
        size: u64,
        actions: Option<Actions>,
    }
    #[derive(Deserialize)]
    struct Actions {
        upload: Option<Link>,
        verify: Option<Link>,
    }
    #[derive(Deserialize)]
    struct Link {
        href: String,
    }

    let mut steps = Vec::new();
    for Object { size, actions } in object(answer).map_or(Vec::new(), |it: Answer| it.objects) {
        let Some(Actions { upload, verify }) = actions else { continue };
        for (method, link) in [(Method::PUT, upload), (Method::POST, verify)] {
            let target = link.and_then(|link| Target::parse(&link.href).ok());
            steps.extend(target.map(|target| Step { method, target, size }));
        }
    }
    steps
}

/// Whether `body` does no more than ask after an object of this size.
pub fn is_verification(body: &[u8], size: u64) -> bool {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Verification {
        oid: String,
        size: u64,
    }

    object(body).is_some_and(|it: Verification| {
        it.size == size && it.oid.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}
