//! The pool's reuse and expiry, on a paused clock and with connections in memory.

use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::sleep;

use super::*;
use crate::budget::Claim;
use crate::config::Source;
use crate::policy::Topology;

/// A pool for `https://files.test`, which a policy allows at two addresses.
pub struct Rig {
    pub config: Config,
    pub target: Target,
    budget: Budget,
    pool: Arc<Pool>,
    addresses: Vec<Vetted>,
}

const ANY: Protocol = Protocol { version: HttpVersion::Any, window: LARGE_WINDOW };

impl Rig {
    /// `settings` are lines of `[policy]`.
    pub fn new(settings: &str) -> Self {
        let toml = format!("[policy]\nallow_networks = ['127.0.0.0/8']\n{settings}");
        let config =
            Source { state_dir: Some("state".into()), ..Source::default() }.parse(&toml).unwrap();
        let (target, budget) = (Target::parse("https://files.test/").unwrap(), Budget::for_tests());
        let topology = Topology { nat64_prefixes: Vec::new(), listeners: Vec::new() };
        let answer = [1, 2].map(|last| Ipv4Addr::new(127, 0, 0, last).into());
        let addresses = topology.vet(config.policy.fallback(), &target.origin, &answer).unwrap();
        Self { config, target, pool: Pool::new(&budget), budget, addresses }
    }

    /// A response that starts with `start`, and the origin's end of its connection.
    pub async fn answer(&self, start: &[u8]) -> (Response<OriginBody>, DuplexStream) {
        let (mut lease, mut origin) = self.connect(false).await;
        let mut outgoing = Outgoing {
            method: &Method::GET,
            target: &self.target,
            headers: &HeaderMap::new(),
            body: None,
            timeout: None,
            is_bulk: true,
        };
        let (response, ()) = tokio::join!(lease.send(&mut outgoing), async {
            assert!(origin.read(&mut [0; 1024]).await.unwrap() > 0);
            origin.write_all(start).await.unwrap();
        });
        let wrap = |body| OriginBody::new(body, lease, self.claim(), None);
        (response.ok().unwrap().map(wrap), origin)
    }

    async fn connect(&self, is_h2: bool) -> (Lease, DuplexStream) {
        let (ours, origin) = duplex(1 << 20);
        let connection = Connection::start(ours, is_h2, ANY.window, self.claim()).await.unwrap();
        let key =
            Key { origin: self.target.origin.clone(), address: self.addresses[0], protocol: ANY };
        (self.pool.adopt(key, connection), origin)
    }

    /// The origin's end of an HTTP/1 connection that has been used and given back.
    async fn idle(&self) -> DuplexStream {
        let (_, origin) = self.answer(b"HTTP/1.1 204 No Content\r\n\r\n").await;
        sleep(Duration::from_millis(1)).await;
        origin
    }

    fn claim(&self) -> Claim {
        self.budget.memory(Category::Transfer, Holder::NONE).claim()
    }

    fn take(&self) -> Option<Lease> {
        self.pool.take(&self.target.origin, &self.addresses, ANY)
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_serves_only_its_own_origin_address_and_protocol_and_one_request_at_a_time() {
    let rig = Rig::new("");
    let _origin = rig.idle().await;
    let other = Target::parse("https://other.test/").unwrap().origin;
    assert!(rig.pool.take(&other, &rig.addresses, ANY).is_none());
    assert!(rig.pool.take(&rig.target.origin, &rig.addresses[1..], ANY).is_none());
    let upgrade = Protocol { version: HttpVersion::Http1, ..ANY };
    assert!(rig.pool.take(&rig.target.origin, &rig.addresses, upgrade).is_none());

    let lease = rig.take().unwrap();
    assert!(rig.take().is_none());
    drop(lease);
    assert!(rig.take().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_25_to_30_seconds_after_its_last_use() {
    let rig = Rig::new("");
    let mut origin = rig.idle().await;
    sleep(Duration::from_secs(24)).await;
    assert!(rig.take().is_some());
    let last_used = Instant::now();
    assert_eq!(origin.read(&mut [0]).await.unwrap(), 0);
    assert!((25..=30).contains(&last_used.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_was_closed_or_left_halfway_is_not_reused() {
    let rig = Rig::new("");
    drop(rig.idle().await);
    let (_, _origin) = rig.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf").await;
    sleep(Duration::from_millis(1)).await;
    assert!(rig.take().is_none());
}

#[tokio::test(start_paused = true)]
async fn no_connection_is_kept_without_memory_for_it() {
    let rig = Rig::new("");
    let buffers = |who| rig.budget.memory(Category::Buffer, Holder::of(who));
    let _all = [1, 2].map(|who| buffers(who).try_claim(buffers(who).largest() as usize).unwrap());
    let _origin = rig.idle().await;
    assert!(rig.take().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_http2_connection_is_shared_up_to_64_requests_and_no_longer_after_a_timeout() {
    let rig = Rig::new("");
    let (first, _origin) = rig.connect(true).await;
    let mut others: Vec<_> = std::iter::from_fn(|| rig.take()).take(100).collect();
    assert_eq!(others.len(), 63);
    others.pop();
    assert!(rig.take().is_some());
    first.evict();
    assert!(rig.take().is_none());
}
