//! Stands where the sandbox would, on systems that have none.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::bail;

use super::{Ending, Program, Wishes};
use crate::ingress::handover::Kind;

pub enum Sandbox {}

pub fn stage(_: &str) -> anyhow::Result<()> {
    bail!("only Linux has a sandbox")
}

impl Sandbox {
    pub fn prepare(_: &Wishes) -> anyhow::Result<Self> {
        bail!(
            "effectgate isolates a command only on Linux. If something else confines it, pass --no-isolation"
        )
    }

    pub fn home(&self) -> &Path {
        match *self {}
    }

    pub fn proxy_port(&self) -> io::Result<u16> {
        match *self {}
    }

    pub fn doors(&self) -> Vec<(Kind, BorrowedFd<'_>)> {
        match *self {}
    }

    pub async fn run(&self, _: Program, _: [OwnedFd; 3]) -> anyhow::Result<Ending> {
        match *self {}
    }
}
