//! Says what forbids namespaces on this machine, and how to allow them.

use std::io;

pub fn explain(error: io::Error) -> io::Error {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let binary = std::env::current_exe().unwrap_or_default();
    let fix = fix(read, &binary.to_string_lossy());
    io::Error::other(format!("cannot make the namespaces: {error}. {fix}"))
}

fn fix(read: impl Fn(&str) -> String, binary: &str) -> String {
    let is_set =
        |name: &str, value| read(&format!("/proc/sys/{}", name.replace('.', "/"))).trim() == value;
    let switched_off = [
        ("user.max_user_namespaces", 10_000),
        ("user.max_net_namespaces", 10_000),
        ("user.max_mnt_namespaces", 10_000),
        ("user.max_pid_namespaces", 10_000),
        ("kernel.unprivileged_userns_clone", 1),
    ];
    let has_filter = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
    match switched_off.into_iter().find(|(name, _)| is_set(name, "0")) {
        Some((name, value)) => format!("To allow them, run: sudo sysctl {name}={value}"),
        None if has_filter => {
            "A seccomp filter is in force, as in a container or another run. \
             Give that run --nested, or Docker --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
                .to_owned()
        }
        None if is_set("kernel.apparmor_restrict_unprivileged_userns", "1") => format!(
            "AppArmor allows them only to a program with a profile. Install the Debian package, or put \
             `abi <abi/4.0>, profile fetchgate {binary:?} flags=(unconfined) {{ userns, }}` \
             in /etc/apparmor.d/fetchgate and run: sudo apparmor_parser -r /etc/apparmor.d/fetchgate"
        ),
        None => {
            "It needs user namespaces, which `unshare --user --map-current-user --net true` tests. \
             It cannot work in a chroot or on an initramfs, and user.max_user_namespaces is a limit"
                .to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_fix() {
        for (file, content, expected) in [
            ("user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces=10000"),
            ("unprivileged_userns_clone", "0\n", "sysctl kernel.unprivileged_userns_clone=1"),
            ("apparmor_restrict_unprivileged_userns", "1\n", "profile fetchgate \"/opt/fg\" flags"),
            ("self/status", "NoNewPrivs:\t0\nSeccomp:\t2\n", "seccomp=unconfined"),
            ("apparmor_restrict_unprivileged_userns", "0\n", "unshare --user"),
        ] {
            let read = |path: &str| if path.ends_with(file) { content } else { "" }.to_owned();
            let fix = fix(read, "/opt/fg");
            assert!(fix.contains(expected), "{fix}");
        }
    }
}
