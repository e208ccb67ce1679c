//! Takes away what namespaces alone would leave to the command.

use std::{collections::BTreeMap, fs, io};

use nix::libc;
use rustix::{
    io::Errno,
    process::{DumpableBehavior, geteuid, set_dumpable_behavior},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, clear_ambient_capability_set,
        configure_capability_in_ambient_set, remove_capability_from_bounding_set, set_capabilities,
    },
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// What root needs to unpack an archive, or to work in a checkout that another user owns.
const KEPT_BY_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// An ordinary user's capabilities in a namespace would otherwise end at the next `exec`.
pub fn hand_down_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    sets.inheritable = sets.permitted;
    set_capabilities(None, sets)?;
    for capability in each(sets.permitted) {
        configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// From a mount namespace of its own, a process could rename what is pinned by a mount in ours.
pub fn forbid_user_namespaces() -> io::Result<()> {
    fs::write("/proc/sys/user/max_user_namespaces", "0")
}

/// Holds for the calling thread, and all that it starts.
pub fn give_up_privileges() -> anyhow::Result<()> {
    let kept = match geteuid().is_root() {
        true => KEPT_BY_ROOT,
        false => CapabilitySet::empty(),
    };
    for capability in each(CapabilitySet::from_bits_retain(!kept.bits())) {
        match remove_capability_from_bounding_set(capability) {
            // This kernel has no such capability.
            Err(Errno::INVAL) => {}
            removed => removed?,
        }
    }
    clear_ambient_capability_set()?;
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)?;
    // So that the command can neither trace this process nor take its channels.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(seccompiler::apply_filter(&filter()?)?)
}

fn each(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    let bits = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    bits.filter(move |capability| set.contains(*capability))
}

/// Refuses the system calls that reach things which no namespace covers.
fn filter() -> anyhow::Result<BpfProgram> {
    let when = |argument, value| {
        let (length, equal) = (SeccompCmpArgLen::Dword, SeccompCmpOp::Eq);
        SeccompRule::new(vec![SeccompCondition::new(argument, length, equal, value)?])
    };
    // Typing into the caller's terminal.
    let typing = vec![when(1, libc::TIOCSTI as _)?, when(1, libc::TIOCLINUX as _)?];
    let mut refused = BTreeMap::from([
        (libc::SYS_ioctl, typing.clone()),
        // A virtual machine's line to its host, which io_uring could open unseen.
        (libc::SYS_socket, vec![when(0, libc::AF_VSOCK as _)?]),
        (libc::SYS_io_uring_setup, Vec::new()),
        // The user's keyrings, and the kernel's log.
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
        (libc::SYS_syslog, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        // The x32 interface has the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = 514;
        let again = (refused.clone().into_iter()).map(|(call, rules)| (X32 | call, rules));
        refused.extend(again.chain([(X32 | X32_IOCTL, typing)]));
    }
    let (refusal, machine) = (
        SeccompAction::Errno(libc::EPERM as _),
        std::env::consts::ARCH.try_into()?,
    );
    Ok(SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine)?.try_into()?)
}
