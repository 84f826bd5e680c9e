//! `fetchgate check`

use super::{Done, Failure, print};
use crate::config::Source;
use crate::observe::warning;

pub fn run(source: &Source) -> Result<Done, Failure> {
    let config = source.load()?;
    let (rules, clients) = (config.policy.rules().len(), config.clients.len());
    config.warnings().iter().for_each(warning);
    let advice =
        if source.file.is_none() { " To check a file, name it with --config." } else { "" };
    print(format!(
        "ok: {} is valid (rules: {rules}, clients: {clients}).{advice}\n",
        source.describe()
    ))
}
