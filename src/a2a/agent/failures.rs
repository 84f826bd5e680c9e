//! What a peer is told when the agent fails it. The agent's address stands only in the hints, which
//! are for the operator.

use std::time::Duration;

use crate::config::HumanDuration;
use crate::policy::Size;
use crate::refusal::{Code, Refusal};

fn unavailable() -> Refusal {
    Refusal::new(Code::ConnectFailed, "the agent is not available")
}

/// For a `failure` before the answer's head. `grown_to` is the size of a request that we enlarged.
pub fn unanswered(failure: Refusal, grown_to: Option<u64>) -> Refusal {
    let cause = &failure.message;
    let hint = match (failure.code, grown_to) {
        (Code::Overloaded, _) => return failure,
        (Code::UpstreamProtocol, Some(size)) => format!(
            "The agent hung up ({cause}), perhaps over the size of the request. {}",
            too_large(size).hint
        ),
        (Code::UpstreamProtocol | Code::UpstreamStatus, _) => {
            format!(
                "The agent gave no answer that can be passed on ({cause}). See the agent's own log."
            )
        }
        _ => format!(
            "Cannot connect ({cause}). Start the agent there, or correct --a2a or agent under [a2a]. \
             Under `run`, an agent that the command did not start needs --no-isolate."
        ),
    };
    unavailable().hint(hint)
}

pub fn broken_off(failure: &Refusal) -> Refusal {
    Refusal::new(Code::UpstreamProtocol, "the agent broke off its answer")
        .hint(format!("See the agent's own log. The cause here was: {}.", failure.message))
}

/// For a request that our inlining made larger.
pub fn too_large(size: u64) -> Refusal {
    Refusal::new(
        Code::RequestTooLarge,
        "the request, with its files, is larger than the agent takes",
    )
    .hint(format!(
        "The agent was sent {size} bytes. Raise its own limit on a request's body to {}, \
         or set deliver = \"link\" or \"handle\" under [a2a] so that files do not go inline.",
        Size(size).with_headroom()
    ))
}

pub fn silent(limit: Duration) -> Refusal {
    Refusal::new(Code::Timeout, format!("the agent did not answer for {}", HumanDuration(limit)))
        .hint(format!(
            "If its work takes that long, set idle_timeout = \"{}\" under [policy].",
            HumanDuration(limit * 2)
        ))
}
