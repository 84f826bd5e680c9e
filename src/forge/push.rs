//! The commands at the start of a git push (gitprotocol-pack(5), "Reference Update Request").

use super::Doubt;
use super::errors::{Report, Tool};
use crate::policy::{Effect, Size, is_ref};

#[derive(Default)]
struct Commands<'a> {
    refs: Vec<String>,
    capabilities: Option<&'a str>,
    deletes: bool,
    has_options: bool,
}

/// `body` is whole, or longer than [`MAX_COMMANDS`].
pub fn read(body: &[u8]) -> (Effect, Tool) {
    // Before a large push, git sends this alone to learn whether it has to log in.
    if body == FLUSH {
        return (Effect::Push(Vec::new()), Tool::Probe);
    }
    let mut commands = Commands::default();
    let outcome = commands.read(body);
    let Commands { refs, capabilities, deletes, has_options } = commands;
    let has = |name| capabilities.is_some_and(|all| all.split(' ').any(|own| own == name));
    let report = Report { refs: refs.clone(), has_sideband: has("side-band-64k") };
    let takes_report = has("report-status") || has("report-status-v2");
    let effect = match outcome {
        Err(why) => Effect::Unknown(why.into_owned()),
        Ok(()) if deletes => Effect::UnfitPush(refs, "deletes a ref"),
        Ok(()) if has_options => Effect::UnfitPush(refs, "has push options"),
        Ok(()) => Effect::Push(refs),
    };
    (effect, if takes_report { Tool::Push(report) } else { Tool::Other })
}

impl<'a> Commands<'a> {
    fn read(&mut self, body: &'a [u8]) -> Result<(), Doubt> {
        let (mut rest, mut is_in_certificate) = (body, false);
        while let Some(line) = next_line(&mut rest)? {
            // What follows the last line has to be in view too.
            if body.len() - rest.len() > MAX_COMMANDS - FLUSH.len() - PACK.len() {
                return Err(too_long());
            }
            if is_in_certificate {
                is_in_certificate = line != "push-cert-end\n";
                self.certificate_line(line)?;
                continue;
            }
            let mut line = line.strip_suffix('\n').unwrap_or(line);
            if line.strip_prefix("shallow ").is_some_and(is_object_id) {
                continue;
            }
            if self.capabilities.is_none() {
                let (first, capabilities) = line.split_once('\0').unwrap_or((line, ""));
                (line, self.capabilities) = (first, Some(capabilities));
                self.has_options = capabilities.contains("push-options");
                is_in_certificate = line == "push-cert";
            }
            if !is_in_certificate {
                self.command(line)?;
            }
        }
        let is_pack_next = rest.is_empty() || rest.starts_with(PACK);
        match !is_in_certificate && !self.refs.is_empty() && (is_pack_next || self.has_options) {
            true => Ok(()),
            false => Err(MALFORMED.into()),
        }
    }

    /// A signed push has its commands between a header and a signature. Servers differ on where those
    /// end, so each line that starts like a command counts as one.
    fn certificate_line(&mut self, line: &str) -> Result<(), Doubt> {
        let line = line.strip_suffix('\n').filter(|line| !line.contains(['\n', '\0']));
        let line = line.ok_or(MALFORMED)?;
        self.has_options |= line.starts_with("push-option");
        match line.get(..SHA1_DIGITS).is_some_and(is_object_id) {
            true => self.command(line),
            false => Ok(()),
        }
    }

    fn command(&mut self, line: &str) -> Result<(), Doubt> {
        let (old, rest) = line.split_once(' ').ok_or(MALFORMED)?;
        let (new, name) = rest.split_once(' ').ok_or(MALFORMED)?;
        if !(is_object_id(old) && is_object_id(new) && is_ref(name)) || name.len() > MAX_NAME {
            return Err(MALFORMED.into());
        }
        self.deletes |= new.bytes().all(|digit| digit == b'0');
        self.refs.push(name.to_owned());
        Ok(())
    }
}

/// Takes one pkt-line from `rest`. `None` for the flush that ends the list.
fn next_line<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a str>, Doubt> {
    let mut length = [0; 2];
    hex::decode_to_slice(rest.split_off(..4).ok_or_else(too_long)?, &mut length)
        .map_err(|_| MALFORMED)?;
    let length = match usize::from(u16::from_be_bytes(length)) {
        0 => return Ok(None),
        length => length.checked_sub(4).ok_or(MALFORMED)?,
    };
    let line = rest.split_off(..length).ok_or_else(too_long)?;
    Ok(Some(str::from_utf8(line).map_err(|_| MALFORMED)?))
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), SHA1_DIGITS | SHA256_DIGITS)
        && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn too_long() -> Doubt {
    format!("its commands are cut short or longer than {}", Size(MAX_COMMANDS as u64)).into()
}

/// Room for about 2,000 refs.
pub const MAX_COMMANDS: usize = 256 << 10;
const MAX_NAME: usize = 1024;
const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;
pub const FLUSH: &[u8] = b"0000";
const PACK: &[u8] = b"PACK";
const MALFORMED: &str = "its commands are not as git writes them";
