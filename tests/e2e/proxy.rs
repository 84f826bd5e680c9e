//! The ways through the proxy other than a download.

mod api_action;
mod browse;
mod corporate_proxy;
mod curl;
mod http2;
mod resending;
mod transparent;
mod tunnel;
