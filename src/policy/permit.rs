//! The proof that a request may go to its origin. Nothing dials or downloads without one.

use std::sync::Arc;

use super::{Action, Credential, Decision, Origin, Policy, Rule, Scheme};
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
pub struct Permit {
    origin: Origin,
    rule: Arc<Rule>,
    action: Action,
    sends_credential: bool,
    is_for_agent: bool,
}

/// Is told of each decision that is enforced, and has no say in it.
pub trait DecisionLog {
    fn decided(&self, decision: &Decision);
}

impl Decision {
    pub fn enforce(self, log: &impl DecisionLog) -> Result<Permit, Refusal> {
        log.decided(&self);
        let Self { origin, rule, action, verdict, is_use } = self;
        // Never in the clear, and never with a request that only report mode let through.
        let sends_credential = verdict?.is_empty() && origin.scheme == Scheme::Https;
        if is_use && rule.once.as_ref().is_some_and(|once| !once.take()) {
            let refusal =
                Refusal::new(Code::HostDenied, "another request has used the one approval");
            return Err(refusal.hint("Send it again, to get a refusal that can be approved."));
        }
        Ok(Permit { origin, rule, action, sends_credential, is_for_agent: false })
    }
}

impl Policy {
    /// For the agent behind the A2A relay. The operator names it, so no rule and no address policy
    /// applies, only the time limits under `[policy]`.
    pub fn permit_agent(&self, agent: &Origin, action: Action) -> Permit {
        let (origin, rule) = (agent.clone(), self.fallback().clone());
        Permit { origin, rule, action, sends_credential: false, is_for_agent: true }
    }
}

impl Permit {
    pub fn is_for_agent(&self) -> bool {
        self.is_for_agent
    }

    /// The decision for as long as the request lasts, if asking the policy again would not give it.
    pub fn standing(&self) -> Option<Decision> {
        let Self { origin, rule, action, .. } = self;
        let decision = || Decision {
            origin: origin.clone(),
            rule: rule.clone(),
            action: *action,
            verdict: Ok(Vec::new()),
            is_use: false,
        };
        (rule.once.is_some() || rule.is_for_own_server()).then(decision)
    }

    pub fn without_credential(self) -> Self {
        Self { sends_credential: false, ..self }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    /// What is done with the request, which in report mode need not be the rule's own action.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The rule's credential, if this request is to carry it.
    pub fn credential(&self) -> Option<&Credential> {
        self.rule.credential.as_ref().filter(|_| self.sends_credential)
    }
}
