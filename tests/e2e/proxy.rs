//! The ways through the proxy other than a download.

mod api_action;
mod corporate_proxy;
mod curl;
mod http2;
mod transparent;
mod tunnel;
