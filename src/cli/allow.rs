//! `fetchgate allow`

use std::io::{self, IsTerminal};

use clap::Args;

use super::control::{ANY_RUN, Answer, Approval, Request, Sockets};
use super::{Done, Failure, print};
use crate::config::Source;
use crate::daemon::{Term, URL_VARIABLE};
use crate::observe::Offers;

/// Let one refused request through, while the agent runs
///
/// A refusal that a rule could lift names this command. Run it in another terminal. It shows the
/// narrowest rule that admits the request, and asks. The rule holds until the run or the daemon ends.
#[derive(Args)]
#[command(after_help = "Examples:\n  fetchgate allow 3f9a1c\n  fetchgate allow 3f9a1c --always")]
pub struct Allow {
    /// The start of the refused request's id
    #[arg(value_parser = parse_id)]
    id: String,

    /// Allow it for one use only
    #[arg(long, conflicts_with = "always")]
    once: bool,

    /// Also write the rule into the policy file
    #[arg(long)]
    always: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Allow {
    pub(super) fn run(self, source: &Source) -> Result<Done, Failure> {
        let (state_dir, url) = (source.find_state_dir()?, std::env::var(URL_VARIABLE).ok());
        let request =
            |term| Request::Allow(Approval { id: self.id.clone(), term, url: url.clone() });
        let failed = |why: String| Failure::Io(io::Error::other(why));
        let mut answers = Sockets::ask_all(&state_dir, ANY_RUN, &request(None))?;
        answers.retain(|(_, answer)| !matches!(answer, Answer::NotMine));
        let daemon = match &answers[..] {
            [(daemon, Answer::Ok(description))] => print(description).map(|_| daemon)?,
            [(_, Answer::Failed(why))] => return Err(failed(why.clone())),
            [] if url.is_some() => return Err(failed(format!("{UNKNOWN} {FROM_INSIDE}"))),
            [] => {
                return Err(failed(format!(
                    "{UNKNOWN} Its state folder must be {}",
                    state_dir.display()
                )));
            }
            _ => {
                return Err(failed(
                    "several runs have a refusal whose id starts so; give more of it".into(),
                ));
            }
        };
        let (term, how_long) = match (self.once, self.always) {
            (true, _) => (Term::Once, "for one use"),
            (_, true) => (Term::Always, "from now on, in the policy file"),
            _ => (Term::Run, "until this fetchgate ends"),
        };
        if !self.yes && !agrees(how_long)? {
            return print("Nothing was opened.\n").map(|done| Done { status: 1, ..done });
        }
        match Sockets::at(&state_dir)?.ask(daemon, &request(Some(term)))? {
            Answer::Ok(_) => print(format!("Allowed {how_long}. The agent can try again.\n")),
            Answer::Failed(why) => Err(failed(why)),
            Answer::NotMine => Err(failed(UNKNOWN.to_owned())),
        }
    }
}

fn agrees(how_long: &str) -> Result<bool, Failure> {
    print(format!("Allow it {how_long}? [y/N] "))?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 && !io::stdin().is_terminal() {
        return Err(Failure::Usage("there is nobody to ask; pass --yes".to_owned()));
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

fn parse_id(text: &str) -> Result<String, String> {
    let is_id =
        text.len() >= Offers::ID_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let wrong = || format!("an id has at least {} hex digits, as in 3f9a1c", Offers::ID_LENGTH);
    is_id.then(|| text.to_ascii_lowercase()).ok_or_else(wrong)
}

const UNKNOWN: &str =
    "no running fetchgate has a recent refusal with that id that a rule may lift.";
const FROM_INSIDE: &str =
    "An agent cannot approve itself: its user has to run this in another terminal";
