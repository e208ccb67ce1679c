//! Passes the signals that `run` gets on to its command.

use std::{
    io::{self, IsTerminal},
    os::fd::OwnedFd,
    task::Poll,
};

use rustix::process::{Signal, getpgrp};
use tokio::signal::unix::{self, SignalKind};

const FROM_KEYBOARD: [Signal; 2] = [Signal::INT, Signal::QUIT];
const REQUESTS: [Signal; 3] = [Signal::TERM, Signal::USR1, Signal::USR2];

pub struct Relay {
    arrivals: Vec<(Signal, unix::Signal)>,
    shares_terminal: bool,
}

/// The command then stays in our process group, as a shell's job control expects.
pub fn shares_terminal(streams: &[OwnedFd]) -> bool {
    streams.iter().any(IsTerminal::is_terminal)
}

impl Relay {
    /// From now on none of these signals ends this process.
    pub fn new(streams: &[OwnedFd]) -> io::Result<Self> {
        let arrivals = Vec::new();
        let shares_terminal = shares_terminal(streams);
        Self {
            arrivals,
            shares_terminal,
        }
        .with(&REQUESTS)
    }

    /// Only once the command's parent has started, so that it ignores what `nohup` has us ignore.
    pub fn with_the_terminals(self) -> io::Result<Self> {
        self.with(&FROM_KEYBOARD)?.with(&[Signal::HUP])
    }

    fn with(mut self, signals: &[Signal]) -> io::Result<Self> {
        for signal in signals {
            let arrivals = unix::signal(SignalKind::from_raw(signal.as_raw()))?;
            self.arrivals.push((*signal, arrivals));
        }
        Ok(self)
    }

    pub async fn during<T>(mut self, work: impl Future<Output = T>, pass_on: impl Fn(i32)) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| {
            for (signal, arrivals) in &mut self.arrivals {
                while let Poll::Ready(Some(())) = arrivals.poll_recv(context) {
                    // The terminal has sent that one to the command as well.
                    if !(self.shares_terminal
                        && FROM_KEYBOARD.contains(signal)
                        && is_in_foreground())
                    {
                        pass_on(signal.as_raw());
                    }
                }
            }
            work.as_mut().poll(context)
        })
        .await
    }
}

fn is_in_foreground() -> bool {
    use rustix::stdio::{stderr, stdin, stdout};
    let streams = [stdin(), stdout(), stderr()];
    (streams.iter()).any(|stream| rustix::termios::tcgetpgrp(stream) == Ok(getpgrp()))
}
