//! A connection's two stages, which are kept apart so that an idle one carries only the second.

use futures_util::future::BoxFuture;

/// The rest of a connection's life, once it is open.
pub type Serving = BoxFuture<'static, ()>;

/// A future keeps the room for its largest step until it ends. This frees that of `opening`, which
/// would be a sixth of an idle connection's memory.
pub fn open_then_serve(
    opening: impl Future<Output = Option<Serving>> + Send,
) -> impl Future<Output = ()> + Send {
    let opening = Box::pin(opening);
    async move {
        let Some(serving) = opening.await else { return };
        serving.await;
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, poll_fn};
    use std::pin::pin;
    use std::sync::Arc;
    use std::task::Poll;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_open_connection_keeps_nothing_of_its_opening() {
        let alive = Arc::new(());
        let state = ([0_u8; 4096], alive.clone());
        let opening = poll_fn(move |_| {
            let _kept = &state;
            Poll::Ready(Some(pending().boxed()))
        });
        assert!(size_of_val(&opening) > 4096);
        let mut connection = pin!(open_then_serve(opening));
        assert!(connection.as_mut().now_or_never().is_none());
        assert!(size_of_val(&*connection) < 100);
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
