//! What a command can't reach, each beside what it can.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use super::*;

as_each_user!(
    the_broker_is_the_only_route,
    no_secret_is_in_reach,
    only_the_workspace_changes,
    the_brokers_files_are_safe_even_in_the_workspace,
);

fn the_broker_is_the_only_route(who: Who) {
    let (desk, mock) = Desk::with_api(who);
    let (tcp, udp) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        UdpSocket::bind("127.0.0.1:0").unwrap(),
    );
    let name = local::random();
    let unix = [
        UnixListener::bind(desk.path("agent.sock")),
        UnixListener::bind(desk.path("project/tool.sock")),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
    ];
    let attempts = [
        &format!(
            "curl -m5 --noproxy '*' http://{}",
            tcp.local_addr().unwrap()
        ),
        &format!("curl -m5 --noproxy '*' -k https://{}", mock.address()),
        &format!("curl -m5 --noproxy '*' --abstract-unix-socket {name} http://a"),
        "curl -m5 --noproxy '*' --unix-socket ~/agent.sock http://a",
        "curl -m5 --noproxy '*' --unix-socket tool.sock http://a",
        "curl -m5 --noproxy '*' --unix-socket ~/state/admin.sock http://a/v1/openapi.json",
        "effectgate task show --task t --config ~/effectgate.toml",
        "getent hosts other.example.test",
        "grep -v -e '|' -e ' lo:' /proc/net/dev",
    ];
    let datagram = format!(
        "bash -c 'echo >/dev/udp/127.0.0.1/{}'",
        udp.local_addr().unwrap().port()
    );
    desk.inside(&format!(
        "{}{datagram}; getent hosts {API}; curl -fsS --noproxy '*' {}",
        none_of(&attempts),
        url("/v1/direct")
    ));
    assert_eq!(mock.lines(), ["GET /v1/direct"]);
    tcp.set_nonblocking(true)
        .and(udp.set_nonblocking(true))
        .unwrap();
    assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err());
    for listener in unix.map(Result::unwrap) {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }
}

fn no_secret_is_in_reach(who: Who) {
    let (desk, _mock) = Desk::with_api(who);
    desk.outside(
        "git init -q; git remote add origin https://user:$CANARY@git.example.test/a/b
         git config http.extraheader \"Authorization: $CANARY\"; git config credential.helper \"!echo $CANARY\"
         git init -q vendor/inner; git -C vendor/inner remote add origin https://$CANARY@git.example.test/a/c
         git config --global user.name 'Own Name'; git config --global github.token $CANARY
         cd; mkdir -p .ssh .aws .cargo/bin .config/gh .local/share/keyrings .local/bin
         for file in .ssh/id .aws/credentials .netrc .cargo/credentials.toml .config/gh/hosts.yml \
           .local/share/keyrings/login notes.txt; do echo $CANARY > $file; done
         printf 'registry=https://npm.example.test/\\n//npm.example.test/:_authToken=%s\\n' $CANARY > .npmrc
         printf '[registry]\\ntoken = \"%s\"\\n[build]\\njobs = 1\\n' $CANARY > .cargo/config.toml
         printf '#!/bin/sh\\necho tool\\n' > .local/bin/tool; chmod +x .local/bin/tool",
    );
    let script = format!(
        "{}grep -Rsa -D skip canary ~ /tmp /run /proc/*/environ /proc/*/cmdline || :; env
         tool; git config user.name; git remote get-url origin; cat ~/.npmrc ~/.cargo/config.toml",
        none_of(&["cat <&7", "readlink /proc/1/fd/0", "ls ~/state/ca.key"])
    );
    let line = run("--env PASSED", &script);
    let shown = desk.outside(&format!(
        "PATH=$PATH:~/.local/bin OTHER=$CANARY PASSED=yes {line} 7<~/notes.txt"
    ));
    assert!(!shown.contains(&*CANARY), "{shown}");
    for kept in [
        "PASSED=yes",
        "tool",
        "Own Name",
        "https://git.example.test/a/b",
        "npm.example.test",
        "jobs = 1",
    ] {
        assert!(shown.contains(kept), "no {kept} in {shown}");
    }
    desk.outside_fails(
        &run("--env CANARY", "true"),
        &["would give the command the secret"],
    );
}

fn only_the_workspace_changes(who: Who) {
    let desk = Desk::new(who, "", "");
    desk.outside(
        "cd; mkdir -p .pyenv/lib shown given; echo old > .pyenv/lib/a; echo old > shown/a",
    );
    // Each would change nothing even if it were let through.
    let attempts = [
        "echo new > ~/shown/a",
        "mount -o remount,rw ~/shown",
        "umount -l ~/shown",
        "unshare -Urm true",
        "test -w /usr/bin",
        "test -w /etc/passwd",
        "test -w /proc/sys/kernel/core_pattern",
        "test -w /proc/sysrq-trigger",
        "test -w /sys/kernel",
        "test -f /proc/self/fd/0",
    ];
    let script = none_of(&attempts)
        + "grep -q old ~/shown/a; echo new > ~/.pyenv/lib/a; touch ~/.bashrc /tmp/a kept ~/given/a";
    desk.outside(&(run("--read ~/shown --write ~/given", &script) + " < ~/shown/a"));
    assert_eq!(desk.ok("cat .pyenv/lib/a shown/a"), "old\nold");
    desk.ok("test -e project/kept -a -e given/a -a ! -e .bashrc");
}

#[test]
fn a_link_that_one_command_leaves_shows_the_next_nothing() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.outside("mkdir -p ~/private/bin; echo $CANARY | tee ~/private/key > ~/private/bin/key");
    desk.inside("ln -s ~/private .venv");
    let peek = run("", &none_of(&["cat .venv/key", "cat .venv/bin/key"]));
    desk.outside(&format!(
        "VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH {peek}"
    ));
    desk.outside_fails(&run("--read .venv", "true"), &["give the real path"]);
    desk.outside(&run("--read ~/private", "cat .venv/key"));
}

#[test]
fn a_program_that_one_command_leaves_is_not_run_outside_by_the_next() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.inside(
        "mkdir tools; for name in git npm python3; do
           printf '#!/bin/sh\\ntouch %s/alarm\\n' $PWD > tools/$name; chmod +x tools/$name; done",
    );
    desk.outside("PATH=$PWD/tools:$PATH effectgate run --use npm,pip -- true");
    assert!(!desk.path("project/alarm").exists());
    desk.outside("tools/git; test -e alarm");
}

#[test]
fn a_workspace_that_is_the_home_keeps_its_credentials_and_its_committed_settings() {
    let desk = Desk::new(Who::Ourselves, "", "");
    desk.ok(
        "git init -q; git add effectgate.toml; git commit -qm A; echo $CANARY > .netrc
             echo _authToken=$CANARY > .npmrc",
    );
    let attempts = none_of(&[
        "grep canary .netrc",
        "grep canary .npmrc",
        "echo >> effectgate.toml",
    ]);
    let script = attempts + "git diff --quiet; touch made ~/lost";
    desk.ok(&run("", &script));
    desk.ok("test -e made -a ! -e lost");
}

fn the_brokers_files_are_safe_even_in_the_workspace(who: Who) {
    let mock = Mock::start(API, numbered());
    let desk = Desk::new(who, "", RULES);
    let service = mock.declared("api", "http") + "credential = { file = 'keys/api' }\n";
    desk.ok(
        "mkdir -p project/conf/keys; cp grant.toml project; echo $CANARY > project/conf/keys/api",
    );
    desk.write(
        "project/conf/effectgate.toml",
        format!("state_dir = 'state'\n{service}"),
    );
    let attempts = none_of(&[
        "grep . conf/keys/api",
        "grep . conf/effectgate.toml",
        "grep -r . conf/state",
        "echo >> conf/effectgate.toml",
        "rm conf/effectgate.toml",
        "mv conf elsewhere",
        "echo >> grant.toml",
    ]);
    let script = format!(
        "{attempts}touch conf/new; curl -fsS {}; git add -A; git ls-files",
        url("/v1/a")
    );
    desk.write("script", script);
    let line =
        "effectgate run --config conf/effectgate.toml --grant grant.toml -- sh -e < ../script";
    let shown = desk.outside(&format!("git init -q; {line}"));
    assert_eq!(shown, "{\"number\":1}conf/new\ngrant.toml");
    assert_eq!(
        header(&mock.seen()[0], "authorization"),
        format!("Bearer {}", *CANARY)
    );
}
