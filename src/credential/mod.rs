//! Secrets: the task's token, the services' credentials, and keeping those out of answers.

mod aws;
mod decode;
mod holder;
mod keyring;
mod known;
mod loan;
mod messages;
pub mod mint;
pub mod oidc;
mod parent;
mod placed;
mod range;
mod renewed;
mod scrub;
pub mod seal;
mod source;
mod token;

use std::sync::atomic::{AtomicU64, Ordering};

pub use aws::{Aws, AwsSettings, BodyHash};
pub use decode::{ask_for_readable_encodings, decoded};
pub use holder::{Holder, Need};
pub use keyring::{Keyring, Provider};
pub use known::Known;
pub use loan::{Loan, Offers};
pub use messages::scrub_messages;
use mint::Mint;
pub use parent::for_parent;
pub use placed::{Credential, Placement};
pub use range::AskedRange;
pub use scrub::{Scrubber, Scrubbing};
pub use source::{Secret, Source};
pub use token::{TokenKey, WHOLE_TOKEN, mask_tokens};

use crate::effect::{Code, Refusal};

fn unavailable(why: impl std::fmt::Display) -> Refusal {
    let message = format!("The service's credential can't be had: {why}.");
    Refusal::new(Code::CredentialUnavailable, message)
        .next("Nothing was sent. Try again; if it lasts, tell the operator.")
}

/// A number that nothing else in this process has.
fn serial() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}
