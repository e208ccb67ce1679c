//! Which addresses a host that only a grant names may have.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::LazyLock,
};

use ipnet::IpNet;

/// What IANA's special-purpose registries mark as not globally reachable, with multicast, and
/// Azure's host agent, which sits on a public address.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 \
        172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
        198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 3fff::/20";
    ranges.split_whitespace().flat_map(str::parse).collect()
});

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V6(v6) if let Some(v4) = embedded(v6) => is_public(v4.into()),
        // All global unicast is within 2000::/3.
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        _ => !NOT_PUBLIC.iter().any(|range| range.contains(&address)),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_is_read() {
        assert_eq!(NOT_PUBLIC.len(), 18);
    }

    #[test]
    fn private_addresses_are_found_in_every_wrapping() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.0.1 192.168.0.1 \
            255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: \
            2001::1 fc00::1 fe80::1 ff02::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["1.2.3.4", "172.32.0.1", "64:ff9b::102:304", "2606:2800::1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
