//! Chunks that the Python SDK encoded twice are held to the same limits as any others.

use serde_json::json;

use crate::harness::{Dialect, Gate, b64, sha256};

#[tokio::test]
async fn a_chunk_that_was_encoded_twice_is_held_to_max_inline_to_the_byte() {
    let gate = Gate::start(&[], "a2a.max_inline = 10").await;
    for (size, code) in [(10, None), (11, Some("inline_too_large"))] {
        let file = vec![b'!'; size];
        let part = Dialect::Rest.spell(json!({"raw": b64(b64(&file))}));
        let artifact =
            json!({"artifactId": "a", "parts": [part], "metadata": {"sha256": sha256(&file)}});
        let update = json!({"artifactUpdate": {"artifact": artifact, "lastChunk": true}});
        let answer = gate.submit("/v1/ingest?join=true", update).await;
        assert_eq!(answer.code(), code, "{answer:?}");
    }
    gate.assert_stores(1);
}
