//! The first half: one verified download and six refusals, through the proxy.

use crate::origin::REPORT;
use crate::{Result, sha256};

/// Returns whether every step ended as it should. `port` is the origin's.
pub async fn tour(client: &reqwest::Client, port: u16) -> Result<bool> {
    let at = |path: &str| format!("https://127.0.0.1:{port}{path}");
    let digest = sha256(REPORT);
    let expired =
        "/signed.pdf?X-Amz-Date=20240101T000000Z&X-Amz-Expires=600&X-Amz-Signature=5ec2e7";
    let steps = [
        ("A file with its declared digest", at("/report.pdf"), Some(&*digest), None),
        (
            "An internal address",
            format!("https://127.0.0.2:{port}/"),
            None,
            Some("address_blocked"),
        ),
        ("A redirect", at("/moved.pdf"), None, Some("redirect_refused")),
        ("An oversize file", at("/huge.pdf"), None, Some("too_large")),
        ("A login page labelled as a PDF", at("/login.pdf"), None, Some("type_not_allowed")),
        ("A file that was swapped", at("/swapped.pdf"), Some(&*digest), Some("digest_mismatch")),
        ("An expired link", at(expired), None, Some("link_expired")),
    ];
    let mut is_right = true;
    for (title, url, digest, expected) in steps {
        println!("{title}\n  GET {url}");
        if fetch(client, &url, digest).await?.as_deref() != expected {
            println!("  WRONG: this should have been {}", expected.unwrap_or("delivered"));
            is_right = false;
        }
        println!();
    }
    Ok(is_right)
}

/// Prints the answer, and returns its code if it is a refusal.
async fn fetch(
    client: &reqwest::Client,
    url: &str,
    digest: Option<&str>,
) -> Result<Option<String>> {
    let mut request = client.get(url);
    if let Some(digest) = digest {
        println!("  Fetchgate-Sha256: {digest}");
        request = request.header("Fetchgate-Sha256", digest);
    }
    let response = request.send().await?;
    let status = response.status().as_u16();
    let body = response.bytes().await?;
    if status == 200 {
        println!("  -> 200: {} bytes with SHA-256 {}", body.len(), sha256(&body));
        return if body == REPORT { Ok(None) } else { Err("that is not the report".into()) };
    }
    let refusal: serde_json::Value = serde_json::from_slice(&body)?;
    let field = |name: &str| refusal["error"][name].as_str().ok_or("that is not a refusal");
    println!("  -> {status} {}: {}\n     {}", field("code")?, field("message")?, field("hint")?);
    Ok(Some(field("code")?.to_owned()))
}
