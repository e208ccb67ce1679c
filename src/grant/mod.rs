//! One task's authority: the grant format, and the decision that applies it. No I/O.
