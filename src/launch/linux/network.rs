//! The sandbox's network: a loopback device, and listeners on it that the broker serves.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
};

use nix::libc;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socket};
use serde::{Deserialize, Serialize};

use crate::{effect::OWN_HOST, launch::outline::Address};

/// Where granted names resolve to. RFC 2544 sets it aside, and it leaves 127.0.0.1 to the command.
const GATEWAY: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
const LOOPBACK_DEVICE: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    doors: BTreeSet<SocketAddr>,
}

impl Plan {
    pub fn for_origins(origins: &[Address]) -> Self {
        let granted = (origins.iter()).map(|origin| (address_of(origin), origin.port).into());
        let usual = [80, 443].map(|port| SocketAddr::from((GATEWAY, port)));
        let doors = granted.chain(usual).collect();
        Self { doors }
    }

    /// The last listener is the proxy's.
    pub fn build(&self) -> io::Result<Vec<TcpListener>> {
        let kernel = socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
        let up = (libc::IFF_UP as u32).to_ne_bytes();
        let link = [[0; 4], LOOPBACK_DEVICE.to_ne_bytes(), up, up];
        ask(&kernel, libc::RTM_NEWLINK, link.as_flattened())?;
        let addresses = BTreeSet::from_iter(self.doors.iter().map(SocketAddr::ip));
        for address in addresses.iter().filter(|address| !address.is_loopback()) {
            ask(&kernel, libc::RTM_NEWADDR, &new_address(*address))?;
        }
        let proxy = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let doors = self.doors.iter().chain([&proxy]);
        doors.map(TcpListener::bind).collect()
    }
}

/// The text of `/etc/hosts`. No other name resolves, since there is no server to ask.
pub fn hosts(origins: &[Address]) -> String {
    let own_name = rustix::system::uname();
    let own_name = own_name.nodename().to_string_lossy();
    let mut hosts = format!("127.0.0.1 localhost\n::1 localhost\n{GATEWAY} {OWN_HOST}\n");
    let named = (origins.iter()).filter(|origin| origin.host.parse::<IpAddr>().is_err());
    let lines = named.map(|origin| format!("{} {}\n", address_of(origin), origin.host));
    hosts.extend(BTreeSet::from_iter(lines));
    hosts + &format!("127.0.0.1 {own_name}\n")
}

fn address_of(origin: &Address) -> IpAddr {
    match origin.host.parse() {
        Ok(address) => address,
        Err(_) if origin.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        Err(_) => GATEWAY,
    }
}

/// An `ifaddrmsg` with one attribute, as in rtnetlink(7).
fn new_address(address: IpAddr) -> Vec<u8> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let length = octets.len() as u8;
    let mut body = vec![family as u8, length * 8, libc::IFA_F_NODAD as u8, 0];
    body.extend(LOOPBACK_DEVICE.to_ne_bytes());
    body.extend(u16::from(4 + length).to_ne_bytes());
    body.extend(libc::IFA_LOCAL.to_ne_bytes());
    body.extend(octets);
    body
}

/// One request and its acknowledgement, as in netlink(7).
fn ask(kernel: &OwnedFd, kind: u16, body: &[u8]) -> io::Result<()> {
    const HEAD: usize = 16;
    let flags = libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE;
    let mut request = ((HEAD + body.len()) as u32).to_ne_bytes().to_vec();
    request.extend(kind.to_ne_bytes());
    request.extend((flags as u16).to_ne_bytes());
    request.resize(HEAD, 0);
    request.extend(body);
    send(kernel, &request, SendFlags::empty())?;
    let mut answer = [0; HEAD + 4];
    recv(kernel, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
