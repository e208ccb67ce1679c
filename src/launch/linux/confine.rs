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

type Calls = BTreeMap<i64, Vec<SeccompRule>>;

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
    // Its mode is out of a filter's sight. Programs fall back on `openat` where the kernel lacks it.
    let unknown = BTreeMap::from([(libc::SYS_openat2, Vec::new())]);
    seccompiler::apply_filter(&filter(unknown, libc::ENOSYS)?)?;
    Ok(seccompiler::apply_filter(&filter(
        refused()?,
        libc::EPERM,
    )?)?)
}

fn each(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    let bits = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    bits.filter(move |capability| set.contains(*capability))
}

/// The system calls that reach things which no namespace covers.
fn refused() -> anyhow::Result<Calls> {
    let when = |argument, value| {
        let (length, equal) = (SeccompCmpArgLen::Dword, SeccompCmpOp::Eq);
        SeccompRule::new(vec![SeccompCondition::new(argument, length, equal, value)?])
    };
    // Typing into the caller's terminal.
    let typing = vec![when(1, libc::TIOCSTI as _)?, when(1, libc::TIOCLINUX as _)?];
    let mut refused = BTreeMap::from([
        (libc::SYS_ioctl, typing),
        // A virtual machine's line to its host, which io_uring could open unseen.
        (libc::SYS_socket, vec![when(0, libc::AF_VSOCK as _)?]),
        (libc::SYS_io_uring_setup, Vec::new()),
        // The user's keyrings, and the kernel's log.
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
        (libc::SYS_syslog, Vec::new()),
    ]);
    refused.extend(setting_user_id()?);
    Ok(refused)
}

/// On the host, such a file would give our user's rights to whoever can reach it.
fn setting_user_id() -> anyhow::Result<Calls> {
    const FCHMODAT2: i64 = 452;
    // Each with the place of its mode, and that of the flags which say whether the mode counts.
    let calls = [
        (libc::SYS_fchmod, 1, None),
        (libc::SYS_fchmodat, 2, None),
        (FCHMODAT2, 2, None),
        (libc::SYS_mknodat, 2, None),
        (libc::SYS_openat, 3, Some(2)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mknod, 1, None),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, 2, Some(1)),
    ];
    let has = |argument, bits| {
        let (length, masked) = (SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(bits));
        SeccompCondition::new(argument, length, masked, bits)
    };
    let mut refused = Calls::new();
    for (call, mode, flags) in calls {
        let sets = has(mode, libc::S_ISUID.into())?;
        let rules = match flags {
            None => vec![SeccompRule::new(vec![sets])?],
            Some(flags) => {
                let with = |flag| SeccompRule::new(vec![sets.clone(), has(flags, flag as u64)?]);
                vec![with(libc::O_CREAT)?, with(libc::O_TMPFILE)?]
            }
        };
        refused.insert(call, rules);
    }
    Ok(refused)
}

fn filter(mut refused: Calls, error: i32) -> anyhow::Result<BpfProgram> {
    if cfg!(target_arch = "x86_64") {
        // The x32 interface has the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = 514;
        let again = (refused.clone().into_iter()).map(|(call, rules)| (X32 | call, rules));
        let typing = refused.get(&libc::SYS_ioctl).cloned();
        refused.extend(again.chain(typing.map(|rules| (X32 | X32_IOCTL, rules))));
    }
    let (refusal, machine) = (
        SeccompAction::Errno(error as _),
        std::env::consts::ARCH.try_into()?,
    );
    Ok(SeccompFilter::new(refused, SeccompAction::Allow, refusal, machine)?.try_into()?)
}
