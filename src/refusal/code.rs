//! The closed list of refusal codes.

use http::StatusCode;

macro_rules! codes {
    ($($variant:ident, $name:literal, $status:ident, $proxy_error:expr, $hint:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            #[cfg(test)]
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub(super) fn status(self) -> StatusCode {
                match self { $(Self::$variant => StatusCode::$status,)* }
            }

            /// The nearest error type of RFC 9209, section 2.3.
            pub(super) fn proxy_error(self) -> Option<&'static str> {
                match self { $(Self::$variant => $proxy_error,)* }
            }

            /// What to say where the refusing code knows nothing more exact.
            pub(super) fn hint(self) -> &'static str {
                match self { $(Self::$variant => $hint,)* }
            }
        }
    };
}

const BAD: Option<&str> = Some("http_request_error");
const DENIED: Option<&str> = Some("http_request_denied");
const OWN: Option<&str> = Some("proxy_internal_response");

codes! {
    InvalidUrl, "invalid_url", BAD_REQUEST, BAD,
        "Use an absolute https URL with no user name or password.";
    InvalidRequest, "invalid_request", BAD_REQUEST, BAD,
        "Correct the request and send it again.";
    InvalidPart, "invalid_part", BAD_REQUEST, BAD,
        "A file part holds either inline bytes or a URL, as a string.";
    InvalidBase64, "invalid_base64", BAD_REQUEST, BAD,
        "Encode the whole file as one base64 string.";
    Unauthenticated, "unauthenticated", UNAUTHORIZED, DENIED,
        "Send the name and token of a [[client]], or set allow_anonymous = true under [listen].";
    HostDenied, "host_denied", FORBIDDEN, DENIED,
        "Add a [[rule]] for the host.";
    AddressBlocked, "address_blocked", FORBIDDEN, Some("destination_ip_prohibited"),
        "No setting opens link-local or cloud metadata addresses, or fetchgate's own listeners.";
    SchemeNotAllowed, "scheme_not_allowed", FORBIDDEN, DENIED,
        "Use an https URL.";
    PortNotAllowed, "port_not_allowed", FORBIDDEN, DENIED,
        "Add the port to ports.";
    MethodNotAllowed, "method_not_allowed", FORBIDDEN, DENIED,
        "Use GET or HEAD.";
    HostMismatch, "host_mismatch", FORBIDDEN, DENIED,
        "Name the same host and port in CONNECT, the TLS server name and the Host header.";
    RedirectRefused, "redirect_refused", FORBIDDEN, DENIED,
        "Use the file's final URL.";
    EncodingRefused, "encoding_refused", FORBIDDEN, DENIED,
        "Ask for the whole file.";
    TooLarge, "too_large", FORBIDDEN, Some("http_response_body_size"),
        "Raise max_size.";
    TypeNotAllowed, "type_not_allowed", FORBIDDEN, DENIED,
        "Add the type to types.";
    TypeMismatch, "type_mismatch", FORBIDDEN, DENIED,
        "Ask the sender for the file again, or for its real type.";
    SizeMismatch, "size_mismatch", FORBIDDEN, DENIED,
        "Ask the sender for the file again, or for its real size.";
    DigestMismatch, "digest_mismatch", FORBIDDEN, DENIED,
        "The file is not the one that was declared. Ask the sender for it again.";
    DigestRequired, "digest_required", FORBIDDEN, DENIED,
        "Send the file's SHA-256 in Fetchgate-Sha256.";
    InvalidLink, "invalid_link", FORBIDDEN, DENIED,
        "Use the link exactly as it was issued, with the method it was issued for.";
    NotFound, "not_found", NOT_FOUND, OWN,
        "The file is unknown, expired or another client's. Store it again.";
    LinksNotConfigured, "links_not_configured", CONFLICT, Some("proxy_configuration_error"),
        "Set links under [listen] and base_url under [links].";
    LinkExpired, "link_expired", GONE, OWN,
        "Ask the sender for a fresh link.";
    InlineTooLarge, "inline_too_large", PAYLOAD_TOO_LARGE, BAD,
        "Send the file by URL, or raise max_inline under [a2a].";
    RequestTooLarge, "request_too_large", PAYLOAD_TOO_LARGE, BAD,
        "Send less at once, or raise json_body under [limits].";
    RateLimited, "rate_limited", TOO_MANY_REQUESTS, DENIED,
        "Slow down, or raise requests_per_second under [limits].";
    Overloaded, "overloaded", SERVICE_UNAVAILABLE, Some("connection_limit_reached"),
        "Try again shortly.";
    StoreUnavailable, "store_unavailable", SERVICE_UNAVAILABLE, Some("proxy_internal_error"),
        "Try again shortly. If it lasts, check location under [store]; fetchgate's log has the cause.";
    StoreFull, "store_full", INSUFFICIENT_STORAGE, OWN,
        "Delete files, shorten retention or raise quota under [store].";
    DnsError, "dns_error", BAD_GATEWAY, Some("dns_error"),
        "Check the host name, and servers under [dns].";
    ConnectFailed, "connect_failed", BAD_GATEWAY, Some("destination_unavailable"),
        "Check that the origin is up. Behind a corporate proxy, set proxy under [upstream].";
    TlsError, "tls_error", BAD_GATEWAY, Some("tls_protocol_error"),
        "The origin's operator has to correct its TLS. No setting skips the checks.";
    UpstreamProtocol, "upstream_protocol", BAD_GATEWAY, Some("http_protocol_error"),
        "The origin's answer was broken or incomplete. No setting accepts it.";
    Timeout, "timeout", GATEWAY_TIMEOUT, Some("http_response_timeout"),
        "Try again.";
    UpstreamStatus, "upstream_status", BAD_GATEWAY, None,
        "The origin refused, not fetchgate. Check the URL with its sender.";
}

impl Code {
    /// Whether something broke, as opposed to a check saying no.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::DnsError
                | Self::ConnectFailed
                | Self::TlsError
                | Self::UpstreamProtocol
                | Self::UpstreamStatus
                | Self::Timeout
                | Self::StoreUnavailable
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_status_and_no_other() {
        let rows = include_str!("../../docs/refusals.md").split_once("## Codes").unwrap().1;
        let rows = rows.split("\n## ").next().unwrap().lines().filter(|row| row.starts_with("| `"));
        let cells = |row: &'static str| row.split('|').map(|cell| cell.trim_matches([' ', '`']));
        let documented: Vec<Vec<_>> =
            rows.map(|row| cells(row).skip(1).take(2).collect()).collect();
        assert_eq!(documented.len(), Code::ALL.len());
        for code in Code::ALL {
            let row = documented.iter().find(|row| row[0] == code.as_str());
            assert!(row.is_some_and(|row| row[1].contains(code.status().as_str())), "{code:?}");
        }
    }
}
