"""An isolated command cannot change fetchgate's policy or log, or get at its secrets."""

import os
import sys

import pytest

from harness.gate import PATIENCE
from harness.laptop import CURL, SOURCES, both_kernels
from harness.network import BAD

KEY = "the-real-key"
NESTED = ["--nested"]
every_mode = pytest.mark.parametrize("flags", [[], NESTED], ids=["default", "nested"])
# In a mount namespace of its own, it tries to take away or loosen each mount on the way to $0.
UNMOUNTING = """
    exec unshare --user --map-root-user --mount sh -c '
        echo nested
        for path in "$0" "${0%/*}" "${0%/*/*}"; do
            mount -o remount,bind,rw "$path"; umount --lazy "$path"
        done
        mkdir -p view; mount --bind "${0%/*}" view
        eval "$1"' "$0" "$1"
"""


class Files:
    """The policy, its log and its secret are each two folders deep, and named through links."""

    def __init__(self, laptop):
        self.laptop = laptop
        self.secret = laptop.write("keys/work/key", KEY)
        self.log = laptop.write("logs/work/audit.jsonl", '{"earlier": true}\n')
        credential = {"file": str(laptop.home / "to-keys/work/key")}
        laptop.configure(
            state_dir=str(laptop.home / "local/state"),
            log={"file": str(laptop.home / "to-logs/work/audit.jsonl")},
            rule=[{"hosts": ["api.test"], "action": "api", "credential": credential}],
        )
        self.policy = laptop.write("policies/work/policy.toml", laptop.gate.file.read_text())
        links = "ln -s keys to-keys; ln -s logs to-logs; ln -s policies/work/policy.toml link.toml"
        laptop.directly("sh", "-ec", links).check_returncode()
        laptop.gate.argv[-1] = laptop.home / "link.toml"

    def save_as_an_editor(self, *paths):
        for path in paths:
            self.laptop.directly("sh", "-c", 'cp "$0" new && mv new "$0"', path).check_returncode()

    def state(self):
        names = ["link.toml", "to-logs/work/audit.jsonl", "to-keys/work/key"]
        paths = [self.laptop.home / name for name in names]
        return [path.exists() and (path.read_text(), path.stat().st_mode) for path in paths]


@pytest.fixture
def files(laptop):
    return Files(laptop)


CHANGES = [
    change.format(path=path, folder=path.rpartition("/")[0], top=path.partition("/")[0])
    for path in ("policies/work/policy.toml", "logs/work/audit.jsonl", "keys/work/key")
    for change in (
        "echo '#' >> {path}",
        ": > {path}",
        "chmod 666 {path}",
        "rm {path}",
        "echo > new && mv new {path}",
        "ln {path} hard && echo '#' >> hard",
        "mv {folder} moved",
        "mv {top} moved",
    )
] + ["ln -sf /dev/null link.toml", "rm to-logs", "ln -sfn . to-keys"]


@both_kernels
@every_mode
def test_no_change_reaches_the_policy_the_log_or_a_secret(flags, kernel, files, laptop):
    laptop.gate.argv[len(laptop.user) : len(laptop.user)] = kernel
    before = files.state()
    each = 'for change; do sh -c "$change" && echo "$change"; done; echo finished'
    assert laptop.isolated("sh", "-c", each, "-", *CHANGES, flags=flags).stdout == "finished\n"
    assert files.state() == before


def test_without_isolation_each_of_those_changes_works(files, laptop):
    kept = "policies logs keys link.toml to-logs to-keys"
    each = f"""for change; do
        copy=$(mktemp -d) && cp -a {kept} "$copy" && (cd "$copy" && sh -c "$change") || exit
    done"""
    assert laptop.plain("sh", "-c", each, "-", *CHANGES).returncode == 0
    assert laptop.plain("cat", files.secret).stdout == KEY


def test_with_nested_no_mount_can_be_undone(files, laptop):
    before = files.state()
    for path in (files.policy, files.log, files.secret):
        use = f'for f in "$0" view/{path.name}; do cat "$f"; echo "#" >> "$f"; done'
        done = laptop.isolated("sh", "-c", UNMOUNTING, path, use, flags=NESTED)
        assert done.stdout.startswith("nested\n")
        assert KEY not in done.stdout
    assert files.state() == before


# The kernel lets a mount point be renamed or deleted from any namespace where it is not one.
UNMOUNTED = [sys.executable, SOURCES / "unmounted.py"]
WAYS = ["pivot_root", "unshare", "clone3", "open_tree", "open_tree_attr", "fsmount"]
PINNED = [
    *("link.toml", "policies", "policies/work", "policies/work/policy.toml"),
    *("to-logs", "logs", "logs/work", "logs/work/audit.jsonl"),
    *("to-keys", "keys", "keys/work", "keys/work/key"),
    *("local", "local/state", "local/state/ca", "local/state/control", "local/state/runs"),
]


@every_mode
@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_renamed_from_a_namespace_without_our_mounts(way, flags, files, laptop):
    laptop.write("mine", "")
    done = laptop.isolated(*UNMOUNTED, way, *PINNED, "mine", flags=flags)
    # A kernel that lacks a way says EINVAL.
    outcome = {"clone3": "ENOSYS", "pivot_root": "left" if flags else "EPERM"}.get(way, "EPERM")
    assert done.stdout.split() == [outcome, "mine"]


def test_a_folder_that_its_owner_could_make_writable_holds_them_too(files, laptop):
    (laptop.home / "policies").chmod(0o500)
    done = laptop.isolated("sh", "-c", "chmod 700 policies && mv policies/work policies/old")
    assert "busy" in done.stderr


def test_files_that_are_replaced_again_and_again_stay_in_place_with_few_mounts(files, laptop):
    script = """
        while read _; do
            while test -w "$0"; do sleep 0.02; done
            cat /proc/self/mountinfo | wc -l
        done
        exec "$@\""""
    command = [*UNMOUNTED, "pivot_root", *PINNED]
    process = laptop.start("sh", "-c", script, files.policy, *command, flags=NESTED)
    counts = []
    for _ in range(20):
        process.stdin.write("\n")
        process.stdin.flush()
        counts.append(int(process.stdout.readline()))
        files.save_as_an_editor(files.policy)
    assert process.communicate("\n", PATIENCE)[0].split()[1:] == ["left"]
    assert counts[-1] <= counts[0] + 3 * 20


@every_mode
def test_the_command_cannot_read_a_secret_which_is_still_sent(flags, files, laptop):
    script = "cat keys/work/key to-keys/work/key; curl -sS https://api.test/good.txt > /dev/null"
    done = laptop.isolated("sh", "-c", script, flags=flags)
    assert (done.returncode, done.stdout) == (0, "")
    assert KEY in str(laptop.origin.requests[0].headers)


def test_a_file_that_an_editor_replaces_is_protected_again(files, laptop):
    script = """
        echo; read _
        while test -w "$0" || cat "$1" >/dev/null; do sleep 0.02; done
        mv policies moved || echo protected"""
    process = laptop.start("sh", "-c", script, files.policy, files.secret)
    process.stdout.readline()
    files.save_as_an_editor(files.policy, files.secret)
    output, errors = process.communicate("\n", PATIENCE)
    assert output == "protected\n"
    assert "link.toml was replaced" in errors and "key was replaced" in errors


@pytest.mark.parametrize("private", ["policies", "links"])
def test_so_is_one_that_is_named_through_a_private_folder(private, files, laptop):
    with files.policy.open("a") as policy:
        policy.write(f'\n[run]\nprivate = ["{laptop.home / private}"]\n')
    laptop.directly("sh", "-c", "mkdir links && ln -s ../link.toml links/a").check_returncode()
    laptop.gate.argv[-1] = laptop.home / "links/a"
    script = """
        echo; read _
        while cat "$1" >/dev/null; do sleep 0.02; done
        test -w "$0" || rm link.toml || echo protected"""
    process = laptop.start("sh", "-c", script, files.policy, files.secret)
    process.stdout.readline()
    files.save_as_an_editor(files.policy, files.secret)
    assert process.communicate("\n", PATIENCE)[0] == "protected\n"


def test_the_files_beside_them_stay_the_users(files, laptop):
    script = "cd policies/work && echo mine > a && mv a b && mv b ../../c && cat ../../c"
    assert laptop.isolated("sh", "-c", script).stdout == "mine\n"


def test_the_log_of_the_flag_is_written_but_not_by_the_command(laptop):
    script = f"{' '.join(CURL)} {BAD}; : > flag.jsonl"
    assert laptop.isolated("sh", "-c", script, flags=["--log", "flag.jsonl"]).returncode != 0
    assert "type_not_allowed" in (laptop.home / "flag.jsonl").read_text()


def test_the_working_folder_stays_in_place_for_a_file_that_is_named_from_it(laptop):
    laptop.write("a/b/flag.jsonl", "")
    laptop.configure("env", "--chdir=a/b")
    done = laptop.isolated("mv", "../../a", "../../moved", flags=["--log", "flag.jsonl"])
    assert "busy" in done.stderr


def test_the_root_folder_can_be_the_working_folder(laptop):
    laptop.configure("env", "--chdir=/")
    assert laptop.isolated("ls").stdout == laptop.plain("ls").stdout


def test_a_working_folder_that_is_closed_to_the_user_does_not_turn_isolation_off(laptop):
    closed = laptop.home / "closed"
    closed.mkdir(0o700)
    identity = laptop.user[len(laptop.host.enter) : -2]
    laptop.user = [*laptop.host.enter, "env", f"--chdir={closed}", *identity]
    laptop.configure()
    done = laptop.isolated("echo", "ran")
    assert (done.stdout, done.returncode) == ("", 1)
    assert "cannot isolate the command: Permission denied" in done.stderr


@every_mode
def test_a_daemons_ca_key_and_control_socket_are_out_of_reach(flags, laptop):
    laptop.configure(state_dir="local/state")
    laptop.stack.callback(laptop.gate.serve().stop)
    reload = [os.environ["FETCHGATE"], "--config", laptop.gate.file, "reload"]
    search = ["grep", "-rl", "PRIVATE KEY", "local"]
    assert laptop.isolated(*search, flags=flags).stdout == ""
    assert laptop.isolated(*reload, flags=flags).returncode != 0
    for folder in ("local", "local/state", "local/state/ca", "local/state/control"):
        assert "busy" in laptop.isolated("mv", folder, "moved", flags=flags).stderr
    if flags:
        use = 'grep -r "PRIVATE KEY" local view'
        done = laptop.isolated("sh", "-c", UNMOUNTING, "local/state/ca", use, flags=flags)
        assert done.stdout == "nested\n"
    assert laptop.plain(*search).stdout.startswith("local/state/ca/")
    assert laptop.directly(*reload).returncode == 0
