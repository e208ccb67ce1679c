//! The refusals for a pack that can't be inspected.

use std::{fmt::Display, io};

use crate::effect::{Code, Refusal};

pub fn damaged(cause: impl Display) -> Refusal {
    Refusal::ambiguous(format!("The pack is not valid: {cause}."))
        .next("Run git fsck, repair what it reports, and push again.")
}

/// For a bound that no setting raises.
pub fn too_complex(what: impl Display) -> Refusal {
    Refusal::new(
        Code::TooLarge,
        format!("The push is too large to inspect: {what}."),
    )
    .next("Push fewer commits or files at a time, from a recent base.")
}

pub fn forge_failed(cause: impl Display) -> Refusal {
    let message = format!("The push was not sent, since reading from the forge failed: {cause}.");
    Refusal::new(Code::UpstreamFailed, message).next("Push again.")
}

pub fn invalid(cause: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Tells a failing disk from bad bytes: only the first has an error number.
pub fn unreadable(error: io::Error) -> Refusal {
    if let Some(refusal) = error
        .get_ref()
        .and_then(|cause| cause.downcast_ref::<Refusal>())
    {
        refusal.clone()
    } else if error.raw_os_error().is_some() {
        let message = format!("The push was not sent, since the proxy's disk failed: {error}.");
        Refusal::new(Code::NotRecorded, message)
            .next("Ask the operator to check the free space in state_dir, then push again.")
    } else if error.kind() == io::ErrorKind::UnexpectedEof {
        damaged("it ends early")
    } else {
        damaged(error)
    }
}
