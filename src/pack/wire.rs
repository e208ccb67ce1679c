//! The `fetch` command of git's protocol version 2, as gitprotocol-v2(5) defines it.

use std::io::{BufReader, Read};

use bstr::ByteSlice;
use gix_hash::ObjectId;
use gix_packetline::decode::{PacketLineOrWantedSize, hex_prefix};

use super::{
    fault::{forge_failed, unreadable},
    shelf::Shelf,
};
use crate::effect::Refusal;

const LONGEST_ADVERTISEMENT: u64 = 64 << 10;

pub struct Fetch<'a> {
    pub wants: &'a [ObjectId],
    pub haves: &'a [ObjectId],
    /// How many commits to send of each wanted history. `None` sends all down to `haves`.
    pub depth: Option<u32>,
    pub filter: Filter,
}

/// What to send beside commits and the objects that are wanted by id.
#[derive(Clone, Copy)]
pub enum Filter {
    Nothing,
    Trees,
}

#[derive(PartialEq, Eq)]
pub enum Answer {
    Pack,
    /// The forge lacks one of the wanted objects.
    Missing,
}

impl Fetch<'_> {
    pub fn encode(&self, hash: gix_hash::Kind, forge_filters: bool) -> Vec<u8> {
        let line = |text: &str| format!("{:04x}{text}\n", text.len() + 5);
        let mut request = line("command=fetch");
        if hash != gix_hash::Kind::Sha1 {
            request += &line(&format!("object-format={hash}"));
        }
        request += "0001";
        request.extend(["no-progress", "ofs-delta"].map(line));
        request.extend(self.wants.iter().map(|id| line(&format!("want {id}"))));
        request.extend(self.haves.iter().map(|id| line(&format!("have {id}"))));
        request.extend(self.depth.map(|depth| line(&format!("deepen {depth}"))));
        if forge_filters {
            request += &line(match self.filter {
                Filter::Nothing => "filter tree:0",
                Filter::Trees => "filter blob:none",
            });
        }
        (request + &line("done") + "0000").into_bytes()
    }
}

/// Whether a capability advertisement offers filtered fetches.
pub fn offers_filters(advertisement: impl Read) -> Result<bool, Refusal> {
    let mut packets = Packets::new(advertisement, LONGEST_ADVERTISEMENT);
    // Some servers put a `# service=` line and a flush first.
    for _ in 0..2 {
        while let Some(line) = packets.next()? {
            let mut words = line.trim_end().split(|byte| b"= ".contains(byte));
            if words.next() == Some(b"fetch") {
                return Ok(words.any(|feature| feature == b"filter"));
            }
            if line.contains(&0) {
                return Err(forge_failed(
                    "it does not speak version 2 of git's protocol",
                ));
            }
        }
    }
    Err(forge_failed("it offers no fetch command"))
}

/// Copies the pack out of an answer of at most `limit` bytes.
pub fn read_answer(answer: impl Read, limit: u64, pack: &Shelf) -> Result<Answer, Refusal> {
    let mut packets = Packets::new(answer, limit);
    loop {
        let line = packets.next()?.unwrap_or_default();
        match line.strip_prefix(b"ERR ") {
            Some(error) if error.contains_str("not our ref") => return Ok(Answer::Missing),
            // The forge's own words are not passed on: nothing has scrubbed them.
            Some(_) => return Err(forge_failed("it refused a fetch")),
            None if line.trim_end() == b"packfile" => break,
            None => {}
        }
    }
    while let Some(packet) = packets.next()? {
        match packet.split_first() {
            Some((1, bytes)) => pack.append(bytes).map_err(unreadable)?,
            Some((2, _progress)) => {}
            _ => return Err(forge_failed("it broke off a fetch")),
        }
    }
    Ok(Answer::Pack)
}

struct Packets<R> {
    input: std::io::Take<BufReader<R>>,
    limit: u64,
    packet: Vec<u8>,
}

impl<R: Read> Packets<R> {
    fn new(input: R, limit: u64) -> Self {
        let input = BufReader::new(input).take(limit);
        Self {
            input,
            limit,
            packet: Vec::new(),
        }
    }

    /// `None` is the end of a section.
    fn next(&mut self) -> Result<Option<&[u8]>, Refusal> {
        self.fill(4)?;
        match hex_prefix(&self.packet).map_err(|_| forge_failed("its answer is not git's"))? {
            PacketLineOrWantedSize::Line(_) => Ok(None),
            PacketLineOrWantedSize::Wanted(size) => {
                self.fill(size.into())?;
                Ok(Some(&self.packet))
            }
        }
    }

    fn fill(&mut self, size: usize) -> Result<(), Refusal> {
        self.packet.resize(size, 0);
        self.input
            .read_exact(&mut self.packet)
            .map_err(|_| match self.input.limit() {
                0 => Refusal::too_large("A fetch from the forge", self.limit, "push.packed_bytes"),
                _ => forge_failed("its answer ends early"),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::effect::Code;

    #[test]
    fn only_a_whole_answer_within_the_limit_is_a_pack() {
        let scratch = crate::pack::tests::fixture::scratch(u64::MAX);
        let read = |answer: &[u8], limit| {
            let outcome = read_answer(answer, limit, &Shelf::new(&scratch));
            outcome
                .map(|answer| answer == Answer::Pack)
                .map_err(|refusal| refusal.code)
        };
        let whole = b"000dpackfile\n0006\x02.0009\x01PACK0000";
        assert_eq!(read(whole, 99), Ok(true));
        assert_eq!(read(whole, 20), Err(Code::TooLarge));
        assert_eq!(read(b"0013ERR not our ref", 99), Ok(false));
        let cut = (0..whole.len()).map(|end| &whole[..end]);
        for broken in cut.chain([
            &b"<html>"[..],
            b"000aERR no",
            b"000dpackfile\n0006\x03.0000",
        ]) {
            assert_eq!(read(broken, 99), Err(Code::UpstreamFailed));
        }
    }
}
