//! The table of routes.

use http::Method;

use crate::files::store::{FileId, not_found};
use crate::mcp::handles::{EXPAND_ROUTE, STOW_ROUTE};
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Health,
    Ca,
    Bundle,
    Limits,
    Fetch,
    Ingest,
    Publish,
    Stow,
    Expand,
    Uploads,
    Put,
    Get(FileId),
    Delete(FileId),
    Chunks(FileId),
    Link(FileId),
    Record(FileId),
}

type Entry = (&'static str, &'static str, fn(FileId) -> Route);

const ROUTES: &[Entry] = &[
    ("GET", "/healthz", |_| Route::Health),
    ("GET", "/ca.pem", |_| Route::Ca),
    ("GET", "/ca-bundle.pem", |_| Route::Bundle),
    ("GET", "/v1/limits", |_| Route::Limits),
    ("POST", "/v1/fetch", |_| Route::Fetch),
    ("POST", "/v1/ingest", |_| Route::Ingest),
    ("POST", "/v1/publish", |_| Route::Publish),
    ("POST", STOW_ROUTE, |_| Route::Stow),
    ("POST", EXPAND_ROUTE, |_| Route::Expand),
    ("POST", "/v1/uploads", |_| Route::Uploads),
    ("POST", "/v1/files", |_| Route::Put),
    ("GET", "/v1/files/{id}", Route::Get),
    ("HEAD", "/v1/files/{id}", Route::Get),
    ("DELETE", "/v1/files/{id}", Route::Delete),
    ("POST", "/v1/files/{id}/chunks", Route::Chunks),
    ("POST", "/v1/files/{id}/link", Route::Link),
    ("GET", "/v1/files/{id}/record", Route::Record),
];

impl Route {
    pub fn find(method: &Method, path: &str) -> Result<Self, Refusal> {
        // The id, where the pattern has one.
        let matched = |pattern: &str| match pattern.split_once("{id}") {
            None => (pattern == path).then_some(None),
            Some((before, after)) => path
                .strip_prefix(before)?
                .strip_suffix(after)
                .filter(|id| !id.contains('/'))
                .map(Some),
        };
        let mut allowed = Vec::new();
        for (verb, pattern, route) in ROUTES {
            match matched(pattern) {
                Some(id) if method == *verb || (method == Method::HEAD && *verb == "GET") => {
                    return id
                        .map_or(Some(FileId::NONE), FileId::parse)
                        .map(route)
                        .ok_or_else(not_found);
                }
                Some(_) => allowed.push(*verb),
                None => {}
            }
        }
        Err(match allowed.is_empty() {
            true => Refusal::new(Code::NotFound, "there is no such route")
                .hint("This is fetchgate's own API. To reach another host, use fetchgate as the client's proxy."),
            false => Refusal::new(Code::MethodNotAllowed, "this route does not take that method").hint(format!("Use {}.", allowed.join(" or "))),
        })
    }

    /// Whether its request or its answer is a file that an expectation can be checked against.
    pub fn carries_a_file(self) -> bool {
        matches!(self, Self::Ca | Self::Bundle | Self::Put | Self::Get(_))
    }

    /// The query parameters that it takes.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Fetch => &["accept"],
            Self::Ingest => &["accept", "deliver", "encodeTwice", "join", "partial", "retention"],
            Self::Publish => &["accept", "encodeTwice", "retention"],
            Self::Chunks(_) => &["encodeTwice"],
            Self::Stow => &["document", "forApp", "keepStructured", "maxText", "retention", "show"],
            Self::Uploads => &["retention"],
            Self::Put => &["filename", "once", "retention"],
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_openapi_description_has_exactly_these_routes_and_parameters() {
        let description: Value =
            serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap();
        let mut described = BTreeSet::new();
        for (path, item) in description["paths"].as_object().unwrap() {
            // A path with servers of its own belongs to the links listener.
            let operations =
                item.as_object().unwrap().iter().filter(|_| item.get("servers").is_none());
            for (method, operation) in operations.filter(|(key, _)| *key != "parameters") {
                let parameters =
                    operation["parameters"].as_array().into_iter().flatten().map(|parameter| {
                        parameter["$ref"]
                            .as_str()
                            .map_or(parameter, |to| description.pointer(&to[1..]).unwrap())
                    });
                let in_query = parameters.filter(|parameter| parameter["in"] == "query");
                let names: BTreeSet<_> =
                    in_query.map(|parameter| parameter["name"].as_str().unwrap()).collect();
                described.insert((method.to_uppercase(), path.as_str(), names));
            }
        }
        let served = ROUTES.iter().map(|(method, path, route)| {
            (method.to_string(), *path, route(FileId::NONE).parameters().iter().copied().collect())
        });
        assert_eq!(described, served.collect());
    }
}
