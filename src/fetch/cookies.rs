//! Carries cookies along one chain of redirects, as the caller's own jar would have (RFC 6265).

use cookie_store::CookieStore;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use url::Url;

use crate::policy::Target;

pub struct Jar {
    /// What the caller asked for. It takes every cookie in the answer to be from there.
    asked: Target,
    store: CookieStore,
    count: usize,
    /// The `Set-Cookie` lines of the caller's own origin.
    for_caller: Vec<HeaderValue>,
}

impl Jar {
    pub fn new(asked: Target) -> Self {
        Self { asked, store: CookieStore::default(), count: 0, for_caller: Vec::new() }
    }

    /// Takes the cookies out of one hop's `answer`.
    pub fn take(&mut self, from: &Target, answer: &mut HeaderMap) {
        let url = Url::parse(&from.to_string());
        let lines = answer.get_all(SET_COOKIE).iter().filter(|line| line.len() <= MAX_LENGTH);
        for line in lines.take(MAX_COOKIES - self.count) {
            self.count += 1;
            if let (Ok(url), Ok(line)) = (&url, str::from_utf8(line.as_bytes())) {
                // One for a domain that is not the origin's own is ignored.
                _ = self.store.parse(line, url);
            }
            if from.origin == self.asked.origin {
                self.for_caller.extend(with_path(line, from, &self.asked));
            }
        }
        answer.remove(SET_COOKIE);
    }

    /// Adds the cookies for `to` to those of the caller's that are still in `request`.
    pub fn send(&self, to: &Target, request: &mut HeaderMap) {
        let lines = request.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let own = lines.flat_map(|line| line.split(|&byte| byte == b';')).map(<[u8]>::trim_ascii);
        let is_replaced =
            |pair| self.for_caller.iter().any(|line| name(line.as_bytes()) == name(pair));
        let mut pairs: Vec<Vec<u8>> =
            own.filter(|pair| !is_replaced(pair)).map(Vec::from).collect();
        if let Ok(url) = Url::parse(&to.to_string()) {
            let mut cookies = self.store.matches(&url);
            cookies.sort_by_key(|cookie| (std::cmp::Reverse(cookie.path.len()), cookie.name()));
            pairs.extend(
                cookies.iter().map(|cookie| format!("{}={}", cookie.name(), cookie.value()).into()),
            );
        }
        request.remove(COOKIE);
        let line =
            HeaderValue::try_from(pairs.join(&b"; "[..])).ok().filter(|line| !line.is_empty());
        request.extend(line.map(|line| (COOKIE, line)));
    }

    pub fn hand_over(self, answer: &mut HeaderMap) {
        for line in self.for_caller {
            answer.append(SET_COOKIE, line);
        }
    }
}

/// A cookie with no `Path` is for the folder of the URL that set it, which the caller never saw.
fn with_path(line: &HeaderValue, from: &Target, asked: &Target) -> Option<HeaderValue> {
    let mut attributes = line.as_bytes().split(|&byte| byte == b';').skip(1);
    let has_path = attributes.any(|attribute| name(attribute).eq_ignore_ascii_case(b"path"));
    match folder(from) {
        own if has_path || own == folder(asked) => Some(line.clone()),
        // It would end the attribute, and start another.
        own if own.contains(';') => None,
        own => [line.as_bytes(), b"; Path=", own.as_bytes()].concat().try_into().ok(),
    }
}

fn folder(target: &Target) -> &str {
    target
        .path()
        .rsplit_once('/')
        .map(|(folder, _)| folder)
        .filter(|folder| !folder.is_empty())
        .unwrap_or("/")
}

fn name(pair: &[u8]) -> &[u8] {
    pair.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii()
}

/// The least that RFC 6265, section 6.1, asks for, here for a whole chain.
const MAX_COOKIES: usize = 50;
const MAX_LENGTH: usize = 4096;
