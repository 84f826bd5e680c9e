//! The names and addresses by which this machine knows itself.

use crate::policy::Host;

pub fn is_this_machine(host: &Host) -> bool {
    let is_local = match host {
        Host::Ip(ip) => ip.is_unspecified(),
        Host::Name(name) => name.ends_with(".localhost"),
    };
    let is_listed = || match host {
        Host::Ip(_) => own_addresses().any(|own| own == *host),
        Host::Name(_) => own_names().any(|own| own == *host),
    };
    is_local || host.is_loopback() || is_listed()
}

pub fn own_names() -> impl Iterator<Item = Host> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    ["", ".local", ".localdomain"]
        .into_iter()
        .filter_map(move |end| Host::parse(&format!("{name}{end}")))
}

pub fn own_addresses() -> impl Iterator<Item = Host> {
    if_addrs::get_if_addrs().into_iter().flatten().map(|interface| Host::Ip(interface.ip()))
}
