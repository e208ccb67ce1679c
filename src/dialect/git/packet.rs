//! git's pkt-line framing (gitprotocol-common).

use gix_packetline::{
    PacketLineRef,
    blocking_io::encode,
    decode::{self, Stream},
};

pub const FLUSH: &[u8] = b"0000";
pub const DELIMITER: &[u8] = b"0001";
pub const MOST_DATA: usize = 65_516;

pub enum Packet<'a> {
    Data(&'a [u8]),
    Flush,
    Incomplete,
    Malformed,
}

/// Takes the next packet off the front of `input`.
pub fn take<'a>(input: &mut &'a [u8]) -> Packet<'a> {
    match decode::streaming(input) {
        Ok(Stream::Complete {
            line,
            bytes_consumed,
        }) => {
            *input = &input[bytes_consumed..];
            match line {
                PacketLineRef::Data(data) => Packet::Data(data),
                PacketLineRef::Flush => Packet::Flush,
                _ => Packet::Malformed,
            }
        }
        Ok(Stream::Incomplete { .. }) => Packet::Incomplete,
        Err(_) => Packet::Malformed,
    }
}

/// The packets up to a flush, or `None` if there is none.
pub fn section<'a>(input: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let mut packets = Vec::new();
    loop {
        match take(input) {
            Packet::Data(data) => packets.push(data),
            Packet::Flush => return Some(packets),
            Packet::Incomplete | Packet::Malformed => return None,
        }
    }
}

pub fn text(data: &[u8]) -> Option<&str> {
    str::from_utf8(data.strip_suffix(b"\n").unwrap_or(data)).ok()
}

/// Writes one packet, cut to the most that one can hold.
pub fn put(out: &mut Vec<u8>, data: impl AsRef<[u8]>) {
    let data = data.as_ref();
    // Writing to memory fails only for an empty packet, which git would ignore.
    let _ = encode::data_to_write(&data[..data.len().min(MOST_DATA)], out);
}
