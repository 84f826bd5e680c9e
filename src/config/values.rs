//! How single values are written in the file.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderName, Method};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::error::suggest;
use super::run::{Forward, Isolate, Published};
use super::{Auth, Bypass, Deliver, LinkAccess, LogFormat, Outbound};
use crate::policy::{
    Action, HostPattern, MediaType, Mode, Origin, PathPattern, RefPattern, Size, Target,
};

/// A value that is read from a string or a number, with an error that shows the right form.
#[derive(Clone)]
pub(super) struct Text<T>(pub T);

pub(super) fn or<T>(value: Option<Text<T>>, default: T) -> T {
    value.map_or(default, |Text(value)| value)
}

pub(super) fn all<T, C: FromIterator<T>>(values: Vec<Text<T>>) -> C {
    values.into_iter().map(|Text(value)| value).collect()
}

pub(super) trait Value: Sized {
    const EXAMPLE: &str;

    fn read(text: &str) -> Result<Self, String>;

    fn malformed(text: &str) -> String {
        format!("{text:?} is not {}", Self::EXAMPLE)
    }
}

impl<'de, T: Value> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<T>(PhantomData<T>);

        impl<T: Value> Visitor<'_> for Reader<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXAMPLE)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                T::read(text.trim()).map_err(E::custom)
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(Reader(PhantomData)).map(Self)
    }
}

/// Declares the values that one call reads: each has its type, its example and its reader.
macro_rules! values {
    ($($type:ty, $example:literal, $read:expr;)*) => {$(
        impl Value for $type {
            const EXAMPLE: &str = $example;

            fn read(text: &str) -> Result<Self, String> {
                $read(text)
            }
        }
    )*};
}

values! {
    HumanDuration, "a duration such as \"500ms\", \"30s\", \"5m\", \"24h\" or \"7d\"", str::parse;
    Size, "a size such as \"50MiB\"", str::parse;
    HostPattern, "a host such as \"files.example.com\"", str::parse;
    MediaType, "a media type such as \"application/pdf\" or \"image/*\"", parse_or_show_example;
    SocketAddr, "an address and port such as \"127.0.0.1:3128\"", parse_or_show_example;
    HeaderName, "a header name such as \"Authorization\"", parse_or_show_example;
    PathPattern,
        "a path such as \"/reports/\" or \"/*/reports\", with no query and with * and ** only as whole segments",
        parse_or_show_example;
    RefPattern, "a ref's full name such as \"refs/heads/agent/*\", with at most one *",
        parse_or_show_example;
    Action, "an action", |text| choose(text, Self::ALL.map(|action| (action.as_str(), action)));
    Mode, "a mode", |text| choose(text, Self::ALL.map(|mode| (mode.as_str(), mode)));
    Deliver, "a way to deliver a file",
        |text| choose(text, [("inline", Self::Inline), ("link", Self::Link), ("handle", Self::Handle), ("deferred", Self::Deferred)]);
    Outbound, "a way to send a file",
        |text| choose(text, [("link", Self::Link), ("inline", Self::Inline)]);
    Auth, "who admits callers", |text| choose(text, [("agent", Self::Agent), ("none", Self::None)]);
    LinkAccess, "what a link needs",
        |text| choose(text, [("signed", Self::Signed), ("authenticated", Self::Authenticated)]);
    Forward, "a port, or a host and port such as \"db.example.com:5432\"", str::parse;
    Published, "a port, or an address and ports such as \"0.0.0.0:80:3000\"", str::parse;
    Isolate, "true, false or \"auto\"",
        |text| choose(text, [("auto", Self(None)), ("true", Self(Some(true))), ("false", Self(Some(false)))]);
    LogFormat, "a log format",
        |text| choose(text, [("auto", Self::Auto), ("json", Self::Json), ("text", Self::Text)]);
}

/// For a type whose own error would not show what to write.
fn parse_or_show_example<T: Value + FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| T::malformed(text))
}

/// A duration, as people write it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    const UNITS: [(&str, u64); 5] =
        [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    /// A hundred years, which cannot overflow a clock that it is added to.
    pub(super) const MAX: Duration = Duration::from_hours(24 * 36_500);
}

impl FromStr for HumanDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit =
            Self::UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text[number.len()..]));
        let millis = unit
            .zip(number.trim().parse::<f64>().ok())
            .map(|((_, scale), count)| count * *scale as f64);
        let duration =
            millis.and_then(|millis| Duration::try_from_secs_f64(millis.round() / 1000.0).ok());
        duration
            .filter(|&duration| duration <= Self::MAX)
            .map(Self)
            .ok_or_else(|| Self::malformed(text))
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = (self.0.as_secs_f64() * 1000.0).round() as u64;
        let exact = |(_, scale): &&(_, u64)| millis >= *scale && millis.is_multiple_of(*scale);
        let (unit, scale) = Self::UNITS.iter().find(exact).unwrap_or(&("s", 1000));
        write!(f, "{}{unit}", millis / scale)
    }
}

/// A time limit. Zero would refuse everything, where people expect it to mean no limit.
impl Value for Duration {
    const EXAMPLE: &str = HumanDuration::EXAMPLE;

    fn read(text: &str) -> Result<Self, String> {
        let HumanDuration(duration) = text.parse()?;
        if duration.is_zero() {
            return Err(
                "this must be above zero; for practically no limit, write \"365d\"".to_owned()
            );
        }
        Ok(duration)
    }
}

/// `[ADDR:]PORT`, as flags take it. The address is loopback unless it is given.
pub fn parse_listen_address(text: &str) -> Option<SocketAddr> {
    let on_loopback = text.parse().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    on_loopback.or_else(|_| text.parse()).ok()
}

pub(super) struct DnsServer(pub SocketAddr);

impl Value for DnsServer {
    const EXAMPLE: &str = "an address such as \"127.0.0.1\" or \"127.0.0.1:5353\"";

    fn read(text: &str) -> Result<Self, String> {
        let server = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
        server.map(Self).map_err(|_| Self::malformed(text))
    }
}

impl Value for IpNet {
    const EXAMPLE: &str = "a network such as \"10.20.0.0/16\"";

    fn read(text: &str) -> Result<Self, String> {
        let net = text.parse().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        let net: Self = net.map_err(|_| Self::malformed(text))?;
        // Mapped addresses are judged as IPv4, so a mapped range has to become IPv4 too.
        Ok(match (net.addr().to_canonical(), net.prefix_len().checked_sub(96)) {
            (IpAddr::V4(ip), Some(prefix)) => Ipv4Net::new(ip, prefix).map_or(net, Self::V4),
            _ => net,
        })
    }
}

pub(super) struct PassedScheme(pub String);

impl Value for PassedScheme {
    const EXAMPLE: &str = "a scheme such as \"gs\", other than http, https and data";

    fn read(text: &str) -> Result<Self, String> {
        let name = text.trim_end_matches([':', '/']).to_ascii_lowercase();
        let is_scheme = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let is_checked = matches!(&*name, "http" | "https" | "data");
        (is_scheme && !is_checked).then_some(Self(name)).ok_or_else(|| Self::malformed(text))
    }
}

/// A NAT64 prefix, in one of the lengths of RFC 6052.
impl Value for Ipv6Net {
    const EXAMPLE: &str = "an IPv6 prefix of length 32, 40, 48, 56, 64 or 96";

    fn read(text: &str) -> Result<Self, String> {
        let is_nat64 = |net: &Self| [32, 40, 48, 56, 64, 96].contains(&net.prefix_len());
        text.parse().ok().filter(is_nat64).ok_or_else(|| Self::malformed(text))
    }
}

impl Value for Method {
    const EXAMPLE: &str = "an HTTP method such as \"POST\"";

    fn read(text: &str) -> Result<Self, String> {
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
        text.to_ascii_uppercase()
            .parse()
            .ok()
            .filter(|_| is_word)
            .ok_or_else(|| Self::malformed(text))
    }
}

impl Value for Bypass {
    const EXAMPLE: &str = "a host such as \"*.corp.example\" or a network such as \"10.0.0.0/8\"";

    fn read(text: &str) -> Result<Self, String> {
        let bypass =
            IpNet::read(text).map(Self::Network).or_else(|_| text.parse().map(Self::Hosts));
        bypass.map_err(|_| Self::malformed(text))
    }
}

/// A base URL. The text is not repeated in errors, since it may hold a password.
impl Value for Target {
    const EXAMPLE: &str = "a URL such as \"https://files.agent.example\"";

    fn read(text: &str) -> Result<Self, String> {
        let target = Self::parse(text).ok().filter(|target| target.query().is_empty());
        target.ok_or_else(|| format!("this is not {}, with no user name or query", Self::EXAMPLE))
    }
}

pub fn parse_base_url(text: &str) -> Result<Target, String> {
    Target::read(text)
}

impl Value for Origin {
    const EXAMPLE: &str = "a scheme, host and port such as \"http://localhost:3128\"";

    fn read(text: &str) -> Result<Self, String> {
        parse_origin(text)
    }
}

pub fn parse_origin(text: &str) -> Result<Origin, String> {
    let target = Target::parse(text).ok().filter(|target| target.path_and_query == "/");
    let error = || format!("this is not {}, with no user name or path", Origin::EXAMPLE);
    target.map(|target| target.origin).ok_or_else(error)
}

impl FromStr for Deliver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text)
    }
}

fn choose<T: Value + Copy, const N: usize>(
    text: &str,
    choices: [(&str, T); N],
) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let error =
        || format!("{}; {}", T::malformed(text), suggest(text, &choices.map(|(name, _)| name)));
    found.map(|(_, value)| *value).ok_or_else(error)
}

/// A table that says where a secret is. Anything else is refused without being repeated.
pub(super) struct SecretTable<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for SecretTable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("{ env = \"NAME\" } or { file = \"path\" }")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map))
            }

            fn visit_str<E: de::Error>(self, _: &str) -> Result<T, E> {
                let expected: &dyn de::Expected = &self;
                Err(E::custom(format!("a secret is never written in this file; use {expected}")))
            }

            fn visit_i64<E: de::Error>(self, _: i64) -> Result<T, E> {
                self.visit_str("")
            }
        }

        deserializer.deserialize_any(Reader(PhantomData)).map(Self)
    }
}
